#include "kb/Support/Error.h"

using namespace kb;

namespace {
class KindedError : public llvm::ErrorInfo<KindedError> {
public:
  static char ID; // NOLINT(readability-identifier-naming): LLVM's name.
  explicit KindedError(Failure failure) : failure(std::move(failure)) {}
  void log(llvm::raw_ostream &os) const override { os << failure.message; }
  std::error_code convertToErrorCode() const override {
    return llvm::inconvertibleErrorCode();
  }
  Failure failure;
};
char KindedError::ID = 0;
} // namespace

Error kb::makeError(Failure failure) {
  return llvm::make_error<KindedError>(std::move(failure));
}

Failure kb::takeFailure(Error error) {
  Failure failure;
  llvm::handleAllErrors(
      std::move(error), [&](const KindedError &own) { failure = own.failure; },
      [&](const llvm::ErrorInfoBase &other) {
        failure = {ErrorKind::Internal, other.message()};
      });
  return failure;
}

Error kb::withContext(const llvm::Twine &context, Error error) {
  if (!error)
    return Error::success();
  Failure failure = takeFailure(std::move(error));
  failure.message = (context + ": " + failure.message).str();
  return makeError(std::move(failure));
}
