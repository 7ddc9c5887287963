// The one error type of kb. Its kind decides a case's status.

#ifndef KB_SUPPORT_ERROR_H
#define KB_SUPPORT_ERROR_H

#include "llvm/Support/Error.h"
#include "llvm/Support/FormatVariadic.h"

#include <string>

namespace kb {

using llvm::Error;
using llvm::Expected;

enum class ErrorKind : uint8_t {
  Invalid,     ///< The input is wrong, and kb refuses it.
  Unsupported, ///< The input is fine, but kb has not built what it needs.
  OutOfMemory,
  Fault,    ///< A kernel faulted or hung.
  Internal, ///< A bug in kb, or a failure of the system under it.
};

/// An error taken apart, for code that reports it and goes on.
struct Failure {
  ErrorKind kind = ErrorKind::Internal;
  std::string message;
};

Error makeError(Failure failure);

template <typename... Args>
Error makeError(ErrorKind kind, const char *format, Args &&...args) {
  return makeError(
      {kind, llvm::formatv(format, std::forward<Args>(args)...).str()});
}

template <typename... Args> Error invalid(const char *format, Args &&...args) {
  return makeError(ErrorKind::Invalid, format, std::forward<Args>(args)...);
}

template <typename... Args>
Error unsupported(const char *format, Args &&...args) {
  return makeError(ErrorKind::Unsupported, format, std::forward<Args>(args)...);
}

template <typename... Args>
Error internalError(const char *format, Args &&...args) {
  return makeError(ErrorKind::Internal, format, std::forward<Args>(args)...);
}

/// Consumes `error`. One that kb did not make counts as internal.
Failure takeFailure(Error error);

/// Gives "`context`: message", of the same kind. Success stays success.
Error withContext(const llvm::Twine &context, Error error);

} // namespace kb

#define KB_CONCAT_IMPL(a, b) a##b
#define KB_CONCAT(a, b) KB_CONCAT_IMPL(a, b)

/// Returns the `llvm::Error` that `call` gives, if it is a failure.
#define KB_TRY(call)                                                           \
  do {                                                                         \
    if (::llvm::Error kbError = (call))                                        \
      return kbError;                                                          \
  } while (false)

/// `KB_ASSIGN(int x, parse())` unwraps an `llvm::Expected` or returns its
/// error.
#define KB_ASSIGN(target, call)                                                \
  auto KB_CONCAT(kbValue, __LINE__) = (call);                                  \
  if (!KB_CONCAT(kbValue, __LINE__))                                           \
    return KB_CONCAT(kbValue, __LINE__).takeError();                           \
  target = std::move(*KB_CONCAT(kbValue, __LINE__))

#endif // KB_SUPPORT_ERROR_H
