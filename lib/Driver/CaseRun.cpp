// How errors and verdicts become a case's status.

#include "CaseRun.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/StringExtras.h"

#include <array>

using namespace kb;
using namespace kb::driver;

StringRef driver::toString(Status status) {
  static constexpr std::array<StringRef, kNumStatuses> kNames = {
      "passed", "failed", "unsupported", "skipped", "error"};
  return kNames[static_cast<size_t>(status)];
}

std::optional<double> Explanation::sectorEfficiency() const {
  if (!counts || counts->globalSectors == 0)
    return std::nullopt;
  return counts->globalBytes / (32 * counts->globalSectors);
}

void CaseRun::settle(Status newStatus, const std::string &cause,
                     std::optional<record::Status> forRecord) {
  settled = true;
  status = newStatus;
  recordStatus = forRecord;
  message = status == Status::Passed
                ? cause
                : workload.describe({ErrorKind::Invalid, cause});
}

void CaseRun::settle(Error error, record::Status stage) {
  if (!error)
    return;
  Failure failure = takeFailure(std::move(error));
  if (workload.expects(failure))
    return settle(Status::Passed, "refused as expected: " + failure.message);
  if (!workload.expectError.empty())
    failure.message += "; field 'expectError' asks for a refusal that names '" +
                       workload.expectError + "'";
  switch (failure.kind) {
  case ErrorKind::Unsupported:
    return settle(Status::Unsupported, failure.message);
  case ErrorKind::OutOfMemory:
    return settle(Status::Error, failure.message,
                  record::Status::ResourceExceeded);
  case ErrorKind::Fault:
    faulted = true;
    return settle(Status::Failed, failure.message,
                  record::Status::RuntimeError);
  case ErrorKind::Invalid:
  case ErrorKind::Internal:
    return settle(Status::Error, failure.message, stage);
  }
}

void CaseRun::settle(const bench::Verdict &verdict) {
  using Kind = bench::Verdict::Kind;
  maxError = verdict.maxError;
  switch (verdict.kind) {
  case Kind::Passed:
    return;
  case Kind::WrongShape:
    return settle(Status::Failed, verdict.message,
                  record::Status::IncorrectShape);
  case Kind::WrongDType:
    return settle(Status::Failed, verdict.message,
                  record::Status::IncorrectDType);
  case Kind::WrongValues:
    return settle(Status::Failed, verdict.message,
                  record::Status::IncorrectNumerical);
  case Kind::StrayWrite:
    return settle(Status::Failed, verdict.message,
                  record::Status::RuntimeError);
  case Kind::Inconclusive:
  case Kind::BadReference:
    return settle(Status::Error, verdict.message,
                  record::Status::InvalidReference);
  }
}

static std::string
joinOverKernels(const Chosen &chosen,
                llvm::function_ref<StringRef(size_t)> textOf) {
  SmallVector<StringRef> texts;
  for (size_t i = 0; chosen.program && i < chosen.program->kernels.size(); ++i)
    texts.push_back(textOf(i));
  if (!texts.empty() && llvm::all_equal(texts))
    return texts.front().str();
  return llvm::join(texts, "; ");
}

std::string CaseRun::configText() const {
  return joinOverKernels(chosen, [&](size_t kernel) -> StringRef {
    return chosen.program->kernels[kernel].config;
  });
}

std::string CaseRun::scheduleText() const {
  return joinOverKernels(chosen, [&](size_t kernel) -> StringRef {
    return chosen.program->kernels[kernel].schedule;
  });
}

StringRef CaseRun::configSource(size_t kernel) const {
  return kernel < chosen.kernels.size()
             ? kb::toString(chosen.kernels[kernel].source)
             : "edited";
}

std::string CaseRun::configSourceText() const {
  return joinOverKernels(chosen,
                         [&](size_t kernel) { return configSource(kernel); });
}
