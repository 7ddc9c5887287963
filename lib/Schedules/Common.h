// What the schedules share: their factories and their knobs.

#ifndef KB_LIB_SCHEDULES_COMMON_H
#define KB_LIB_SCHEDULES_COMMON_H

#include "BodyCost.h"

#include "kb/Emit/KernelEmitter.h"
#include "kb/Schedules/Schedule.h"

#include <bit>

namespace kb {

std::unique_ptr<Schedule> pointwiseSchedule(const KernelParts &,
                                            const Target &);
std::unique_ptr<Schedule> siblingsSchedule(const KernelParts &, const Target &);
std::unique_ptr<Schedule> reductionSchedule(const KernelParts &,
                                            const Target &);
std::unique_ptr<Schedule> scanSchedule(const KernelParts &, const Target &);
std::unique_ptr<Schedule> chainSchedule(const KernelParts &, const Target &);
std::unique_ptr<Schedule> sortSchedule(const KernelParts &, const Target &);
std::unique_ptr<Schedule> contractionSchedule(const KernelParts &,
                                              const Target &);

/// On a kernel that shares its launch with others, and so has no clusters.
constexpr llvm::StringLiteral kMemberAttr = "kb.member";

/// The powers of two from `first`, until one reaches `enough` or `last`.
std::vector<int> powersOfTwo(int64_t first, int64_t enough, int64_t last);

Knob sizeKnob(std::string name, std::vector<int> values, std::string help);
/// `values` are the labels that apply, by number.
Knob choiceKnob(std::string name, std::vector<std::string> labels,
                std::vector<int> values, std::string help);

/// A cost model's weights, which are a struct of doubles, from a list of them.
template <typename CostWeights> CostWeights weightsFrom(ArrayRef<double> list) {
  std::array<double, sizeof(CostWeights) / sizeof(double)> all;
  assert(list.size() == all.size());
  llvm::copy(list, all.begin());
  return std::bit_cast<CostWeights>(all);
}

inline double real(int64_t value) { return static_cast<double>(value); }

/// The greatest of `limits`, and more the nearer the others come to it.
double softMax(std::initializer_list<double> limits, double sharpness);

/// Why a block cannot have this many threads, or null.
const char *whyIllegalThreads(int64_t threads);

} // namespace kb

#endif // KB_LIB_SCHEDULES_COMMON_H
