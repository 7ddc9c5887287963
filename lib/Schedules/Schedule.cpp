// Picks a kernel's schedule, and declares knobs.

#include "SideBySide.h"

#include <cmath>

using namespace mlir;
using namespace kb;

std::unique_ptr<Schedule> kb::scheduleFor(KernelOp kernel) {
  FailureOr<Target> target = targetOf(kernel);
  if (failed(target))
    return nullptr;
  std::optional<KernelParts> parts = KernelParts::match(kernel);
  if (!parts) {
    kernel.emitOpError("holds primitives that no schedule runs as one launch");
    return nullptr;
  }
  if (parts->chain)
    return chainSchedule(*parts, *target);
  if (!parts->products.empty())
    return isa<ContractOp>(kernel.getBody()->front())
               ? contractionSchedule(*parts, *target)
               : sideBySideSchedule(kernel, *parts);
  if (llvm::isa_and_nonnull<SortOp>(parts->lone))
    return sortSchedule(*parts, *target);
  if (parts->lone)
    return pointwiseSchedule(*parts, *target);
  if (!parts->siblings.empty())
    return siblingsSchedule(*parts, *target);
  if (isa<ReduceOp>(parts->anchors[0]))
    return reductionSchedule(*parts, *target);
  if (isa<ScanOp>(parts->anchors[0]))
    return scanSchedule(*parts, *target);
  return contractionSchedule(*parts, *target);
}

std::vector<int> kb::powersOfTwo(int64_t first, int64_t enough, int64_t last) {
  std::vector<int> values = {static_cast<int>(first)};
  while (values.back() < std::min(enough, last))
    values.push_back(values.back() * 2);
  return values;
}

Knob kb::sizeKnob(std::string name, std::vector<int> values, std::string help) {
  llvm::sort(values);
  values.erase(llvm::unique(values), values.end());
  return {std::move(name),
          Knob::Kind::Size,
          std::move(values),
          {},
          std::move(help)};
}

Knob kb::choiceKnob(std::string name, std::vector<std::string> labels,
                    std::vector<int> values, std::string help) {
  return {std::move(name), Knob::Kind::Choice, std::move(values),
          std::move(labels), std::move(help)};
}

double kb::softMax(std::initializer_list<double> limits, double sharpness) {
  double largest = std::max(limits), sum = 0;
  for (double limit : limits)
    sum += std::pow(limit / largest, sharpness);
  return largest * std::pow(sum, 1 / sharpness);
}

const char *kb::whyIllegalThreads(int64_t threads) {
  if (threads < kbt::kWarpSize || threads > 1024 || threads % kbt::kWarpSize)
    return "threads must be a multiple of 32 up to 1024";
  return nullptr;
}
