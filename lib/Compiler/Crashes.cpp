// A crash of the compiler costs only the call that it happens in. No lock of
// kb's is taken inside such a call, so none stays held.

#include "kb/Compiler/Job.h"
#include "kb/Compiler/Plugins.h"

#include "llvm/Support/CrashRecoveryContext.h"
#include "llvm/Support/PrettyStackTrace.h"

#include <cstring>
#include <mutex>

using namespace kb;

static thread_local std::string fatalReason;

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

Error kb::runGuarded(function_ref<Error()> work) {
  std::optional<Failure> failure;
  const void *notes = llvm::SavePrettyStackState();
  llvm::CrashRecoveryContext recovery;
  if (recovery.RunSafely([&] {
        if (Error error = work())
          failure = takeFailure(std::move(error));
      }))
    return failure ? makeError(*failure) : Error::success();
  llvm::RestorePrettyStackState(notes);
  dropThreadContext();
  std::string reason = std::exchange(fatalReason, "");
  // The code is a shell's for the signal.
  return internalError("the compiler crashed, which is a bug in kb{0}: {1}",
                       pluginsDigest().empty() ? "" : " or in a plugin",
                       reason.empty() ? strsignal(recovery.RetCode - 128)
                                      : reason.c_str());
}
