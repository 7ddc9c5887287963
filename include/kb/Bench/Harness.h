// Checks and times any number of candidates for one problem. The inputs are
// filled and the reference is run once, and all stays on the device.
//
//   KB_ASSIGN(auto harness, Harness::create(deviceHarness, problem));
//   KB_ASSIGN(auto instance, device.instantiate(program));
//   KB_ASSIGN(Verdict verdict, harness->check(*instance));
//   if (verdict.passed())
//     KB_ASSIGN(Timing timing, harness->time(*instance));

#ifndef KB_BENCH_HARNESS_H
#define KB_BENCH_HARNESS_H

#include "kb/Bench/DeviceHarness.h"
#include "kb/Bench/TestProblem.h"

namespace kb::bench {

struct Verdict {
  enum class Kind : uint8_t {
    Passed,
    WrongShape,
    WrongDType,
    WrongValues,
    StrayWrite, ///< To a guard band, an input, or past an output's count.
    /// Rounding explains the result, but would explain a wrong one too.
    Inconclusive,
    BadReference, ///< It is mostly not finite, or nothing but rounding.
  };
  Kind kind = Kind::Passed;
  /// Names the field, and for wrong values their indices and both values.
  std::string message;
  /// The largest absolute error, if values were compared.
  std::optional<double> maxError;
  /// Whether it took the measured noise of rounding to judge the values.
  bool isByNoise = false;

  bool passed() const { return kind == Kind::Passed; }
  bool showsNoFault() const { return passed() || kind == Kind::Inconclusive; }
};

class Harness {
public:
  /// Allocates nothing unless all fits. It must not outlive the device harness,
  /// nor `sources`, which hold the inputs of a problem that is part of a graph.
  static Expected<std::unique_ptr<Harness>> create(DeviceHarness &deviceHarness,
                                                   TestProblem problem,
                                                   ArrayRef<Span> sources = {});
  virtual ~Harness() = default;

  /// Runs `instance` twice; on the simulator, a small one whose threads
  /// cooperate also runs in the reverse order. A wrong result is a verdict, and
  /// the harness stays fit for the next candidate. An error is `Invalid` where
  /// a `kb.check` refuses the inputs, and `Fault` for a fault or a hang.
  virtual Expected<Verdict> check(Instance &instance) = 0;

  /// The true shape of each output, and the bytes that must then move.
  virtual ArrayRef<Shape> outputShapes() const = 0;
  virtual int64_t trafficBytes() const = 0;

  /// Needs a GPU. The rotating copies are made once and kept.
  virtual Expected<Timer> createTimer(Instance &instance,
                                      const TimerSettings &settings = {}) = 0;
  Expected<Timing> time(Instance &instance, const TimerSettings &settings = {});

  /// Needs the simulator: its counts for each launch.
  virtual Expected<std::vector<KernelCounts>> count(Instance &instance) = 0;

  /// After `check(instance)`: writes the inputs, outputs and expected outputs
  /// as .npy files; those of the run that failed, if one did.
  virtual Error saveTensors(Instance &instance, StringRef directory) = 0;
};

/// Runs `program` `runs` times on each of two device harnesses at once, and so
/// on two streams. Every run must give the same bits.
Expected<Verdict> checkRepeats(DeviceHarness &first, DeviceHarness &second,
                               const TestProblem &problem,
                               const ProgramRef &program, int runs);

/// The simulator's counts with no harness. Float inputs stay unfilled, so this
/// is cheap for a problem of any size.
Expected<std::vector<KernelCounts>>
countWithoutChecking(DeviceHarness &deviceHarness, const TestProblem &problem,
                     Instance &instance);

} // namespace kb::bench

#endif // KB_BENCH_HARNESS_H
