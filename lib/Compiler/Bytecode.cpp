// MLIR's bytecode reader trusts its input, and a damaged file can make it write
// outside its memory. So a child process reads the file and writes it anew, and
// this process reads only what MLIR's writer gave.

#include "kb/Compiler/Job.h"
#include "kb/Compiler/MlirText.h"

#include "llvm/Support/Errno.h"
#include "llvm/Support/FileSystem.h"

#include <csignal>
#include <fcntl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

using namespace kb;

/// Writes the new bytecode, or else the reader's message.
[[noreturn]] static void rewriteAndExit(StringRef bytes, int pipe) {
  constexpr rlim_t kSeconds = 20;
  for (int signal : {SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGTRAP})
    std::signal(signal, SIG_DFL);
  rlimit noCore = {0, 0}, time = {kSeconds, kSeconds};
  setrlimit(RLIMIT_CORE, &noCore);
  setrlimit(RLIMIT_CPU, &time);
  close(STDERR_FILENO);
  Job job{Target()};
  job.isUsers = true;
  Error error = job.parse(bytes, "");
  std::string reply =
      error ? takeFailure(std::move(error)).message : job.bytecode();
  llvm::raw_fd_ostream(pipe, /*shouldClose=*/true) << reply;
  _exit(0);
}

Expected<std::string> kb::soundBytecode(StringRef bytes) {
  int ends[2];
  if (pipe2(ends, O_CLOEXEC) != 0)
    return llvm::errorCodeToError(llvm::errnoAsErrorCode());
  pid_t child = fork();
  if (child == 0)
    rewriteAndExit(bytes, ends[1]);
  std::error_code failure =
      child < 0 ? llvm::errnoAsErrorCode() : std::error_code();
  close(ends[1]);
  llvm::SmallString<0> answer;
  Error error = llvm::sys::fs::readNativeFileToEOF(ends[0], answer);
  close(ends[0]);
  int status = 0;
  if (!failure)
    llvm::sys::RetryAfterSignal(-1, waitpid, child, &status, 0);
  KB_TRY(llvm::joinErrors(llvm::errorCodeToError(failure), std::move(error)));
  if (status == 0 && isMlirBytecode(answer))
    return std::string(answer);
  return invalid("cannot read the bytecode: {0}",
                 status == 0 ? answer.str() : "it is damaged");
}
