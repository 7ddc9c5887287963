// Runs a candidate once and judges all that it left behind.

#ifndef KB_LIB_BENCH_JUDGE_H
#define KB_LIB_BENCH_JUDGE_H

#include "RoundingNoise.h"

namespace kb::bench {

/// The evidence is gathered on the device and comes back in one download.
class Judge {
public:
  /// It must not outlive its arguments.
  Judge(DeviceHarness &deviceHarness, const TestProblem &problem,
        const OutputArena &outputs);
  Error allocate();

  /// Outputs and guard bands hold `poison` before the run. One that `resumes`
  /// follows a run of the same test data, as in a model's loop: it does not
  /// prepare, and outputs have the memory of the inputs that they replace.
  Expected<Verdict> run(Instance &instance, const TestData &data,
                        uint8_t poison, bool resumes = false);
  /// For when a candidate may have overwritten what was measured.
  void forgetNoise() { noise.reset(); }

private:
  /// Where each piece of evidence lies.
  struct Layout {
    std::vector<int64_t> checksums, values, tails, counts, guards;
    int64_t bytes = 0;
  };

  Error gather(const TestData &data, uint8_t poison);
  Error gatherOutput(const TestData &data, size_t index, uint8_t poison);
  template <typename T> T read(int64_t offset) const;

  std::optional<Verdict> judgeInputs(const TestData &data) const;
  std::optional<Verdict> judgeGuards(uint8_t poison) const;
  std::optional<Verdict> judgeCount(const TestData &data, size_t index) const;
  Expected<std::string> listValues(const TestData &data, size_t index,
                                   int64_t first, int most, uint8_t poison);
  Expected<Verdict> judgeValues(const TestData &data, size_t index,
                                uint8_t poison);

  DeviceHarness &deviceHarness;
  Device &device;
  const TestProblem &problem;
  const OutputArena &outputs;
  Layout layout;
  std::unique_ptr<Allocation> onDevice;
  std::string evidence;
  /// Of the one set of test data that is not of integers.
  std::unique_ptr<RoundingNoise> noise;
};

} // namespace kb::bench

#endif // KB_LIB_BENCH_JUDGE_H
