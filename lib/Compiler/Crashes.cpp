// A crash of the compiler costs only the call that it happens in. No lock of
// kb's is taken inside such a call, so none stays held.

#include "Crashes.h"

#include "kb/Compiler/Plugins.h"

#include "mlir/Pass/PassInstrumentation.h"
#include "llvm/Support/CrashRecoveryContext.h"
#include "llvm/Support/PrettyStackTrace.h"

#include <cstring>
#include <mutex>

using namespace kb;

static thread_local std::string fatalReason, runningPass;

/// LLVM would end the process for some of its fatal errors.
static void onFatalError(void *, const char *reason, bool) {
  if (llvm::CrashRecoveryContext::GetCurrent())
    fatalReason = reason;
  else
    llvm::errs() << "LLVM ERROR: " << reason << "\n";
  std::abort();
}

void kb::surviveCompilerCrashes() {
  static std::once_flag once;
  std::call_once(once, [] { llvm::install_fatal_error_handler(onFatalError); });
  llvm::CrashRecoveryContext::Enable();
}

std::optional<std::string> kb::crashOf(function_ref<void()> work) {
  const void *notes = llvm::SavePrettyStackState();
  llvm::CrashRecoveryContext recovery;
  if (recovery.RunSafely(work))
    return std::nullopt;
  llvm::RestorePrettyStackState(notes);
  dropThreadContext();
  std::string reason = std::exchange(fatalReason, "");
  // The code is a shell's for the signal.
  return reason.empty() ? strsignal(recovery.RetCode - 128) : reason;
}

namespace {
struct PassTracker : mlir::PassInstrumentation {
  void runBeforePass(mlir::Pass *pass, mlir::Operation *) override {
    runningPass = pass->getArgument();
  }
  void runAfterPass(mlir::Pass *, mlir::Operation *) override {
    runningPass.clear();
  }
};
} // namespace

void kb::trackPasses(mlir::PassManager &passes) {
  passes.addInstrumentation(std::make_unique<PassTracker>());
}

std::string kb::takeUnfinishedPass() { return std::exchange(runningPass, ""); }

Error kb::runGuarded(function_ref<Error()> work) {
  std::optional<Failure> failure;
  std::optional<std::string> crash = crashOf([&] {
    if (Error error = work())
      failure = takeFailure(std::move(error));
  });
  if (!crash)
    return failure ? makeError(*failure) : Error::success();
  std::string pass = takeUnfinishedPass();
  return internalError("the compiler crashed, which is a bug in kb{0}: {1}{2}",
                       pluginsDigest().empty() ? "" : " or in a plugin", *crash,
                       pass.empty() ? "" : ", in the pass '" + pass + "'");
}
