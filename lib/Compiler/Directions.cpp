// Chooses the kernels that walk their tensors backward. When a launch ends, the
// L2 holds what it touched last. A reader that starts there finds some of its
// input, where one that starts at the other end evicts it all before it
// arrives.

#include "kb/Compiler/Job.h"

using namespace kb;

/// About what a stream of loads and stores leaves in the L2.
static constexpr double kKeptBytes = 25e6;

namespace {
/// The last launch that read or wrote a buffer.
struct Visit {
  bool isBackward;
  /// What the run had moved when that launch began, and when it ended.
  double begin, end;

  /// How many more of a buffer's `bytes` the other direction would find, once
  /// the run has moved `now`. If all are still there, none.
  double gainAt(double now, double bytes) const {
    if (now - begin <= kKeptBytes || end == begin)
      return 0;
    return std::max(0.0, kKeptBytes - (now - end)) *
           std::min(1.0, bytes / (end - begin));
  }
};
} // namespace

// Equal kernels share their code, so the first launch decides for them all.
void kb::chooseDirections(Plan &plan, ArrayRef<bool> isReversible) {
  constexpr double kLeastGain = 1e6;
  const Program &program = plan.skeleton;
  std::vector<bool> isOpen(isReversible.begin(), isReversible.end());
  llvm::DenseMap<unsigned, Visit> visits;
  double moved = 0;
  for (const Launch &launch : program.launches) {
    if (launch.setUp)
      continue;
    KernelPlan &kernel = plan.kernels[launch.kernel];
    double gain = 0;
    for (unsigned buffer : launch.operands)
      if (auto last = visits.find(buffer); last != visits.end())
        gain += (last->second.isBackward ? -1 : 1) *
                last->second.gainAt(
                    moved, static_cast<double>(
                               program.buffers[buffer].spec.storageBytes()));
    if (isOpen[launch.kernel])
      kernel.backward = gain > kLeastGain;
    isOpen[launch.kernel] = false;
    Visit visit{kernel.backward, moved,
                moved + static_cast<double>(kernel.bytes)};
    for (unsigned buffer : launch.operands)
      visits.insert_or_assign(buffer, visit);
    moved = visit.end;
  }
}
