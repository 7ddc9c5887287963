// No formula says how much one operator magnifies another's rounding, and it
// differs from element to element. So it is measured: the reference runs with a
// random error wherever a kernel would round, and each element's *noise* is the
// RMS of how far it then moves. A candidate has no say in what it is allowed.
//
// Take y = a / b in f16, for two sums a and b. Where b is 1e-4, y is large and
// its noise a hundredth of it. The other elements keep a noise of 1e-3 of their
// own size, so setting them to 0 is off by a thousand times the noise.

#ifndef KB_LIB_BENCH_ROUNDINGNOISE_H
#define KB_LIB_BENCH_ROUNDINGNOISE_H

#include "TestData.h"

namespace kb::bench {

class RoundingNoise {
public:
  struct Finding {
    /// The message follows the output's name.
    Verdict verdict;
    /// The address of the first element that is wrong by itself.
    std::optional<int64_t> first;
  };

  /// It must not outlive its arguments.
  static Expected<std::unique_ptr<RoundingNoise>>
  create(DeviceHarness &deviceHarness, const TestProblem &problem,
         const TestData &data);

  /// Whether rounding explains how `got` differs from the answer for the output
  /// `index`. It takes only as many samples as the candidate needs.
  Expected<Finding> judge(size_t index, Span got);

  RoundingNoise(DeviceHarness &deviceHarness, const TestProblem &problem,
                const TestData &data)
      : deviceHarness(deviceHarness), device(deviceHarness.device()),
        problem(problem), data(data) {}

private:
  struct Output {
    /// An f64 for each element: the sum of its squared moves.
    std::unique_ptr<Allocation> squares;
    SpreadResult spread;
    /// What the later samples scored, each judged by those before it: the root
    /// of `CompareResult::sumOfSquares`, and the elements that jumped.
    std::vector<double> scores;
    uint64_t jumps = 0;
  };

  Error setUp();
  Error runPerturbed(uint64_t seed);
  Error addSample();
  template <typename Result>
  Expected<Result> run(Service service, size_t index,
                       const CompareParams &params, ArrayRef<Span> buffers);
  Expected<CompareResult> compare(size_t index, Span got, Span want,
                                  double bound);
  Expected<Finding> findExcess(size_t index, Span got);
  Expected<bool> isNear(size_t index, Span got, Span want, double share);
  Expected<bool> isNearEither(size_t index, Span got, double share);

  DeviceHarness &deviceHarness;
  Device &device;
  const TestProblem &problem;
  const TestData &data;
  std::unique_ptr<Instance> perturbed;
  /// The seed, then a service's result.
  std::unique_ptr<Allocation> slots;
  /// The reference's results, which `data` lacks if the case has its own.
  OutputArena ownCentre;
  std::vector<Span> centre;
  OutputArena sample;
  uint64_t sampleSeed = 1;
  std::vector<Output> outputs;
  int samples = 0;
};

} // namespace kb::bench

#endif // KB_LIB_BENCH_ROUNDINGNOISE_H
