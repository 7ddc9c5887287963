// One set of inputs with its right answer, both on the device.

#ifndef KB_LIB_BENCH_TESTDATA_H
#define KB_LIB_BENCH_TESTDATA_H

#include "DeviceTensors.h"

#include "kb/Bench/Harness.h"
#include "kb/Bench/Tolerance.h"

namespace kb::bench {

struct TestData {
  /// With the problem's own fills, or else copies of `sources`.
  static Expected<TestData> allocate(Device &device, const TestProblem &problem,
                                     ArrayRef<Span> sources = {});
  /// With small integers for floats; it shares the other inputs of `given`.
  static Expected<TestData> allocateOnIntegers(Device &device,
                                               const TestProblem &problem,
                                               const TestData &given);

  /// Fills the inputs and works out the answer. It overwrites `scratch`.
  Error prepare(DeviceHarness &deviceHarness, const TestProblem &problem,
                const OutputArena &scratch);
  std::vector<Span> bind(const OutputArena &outputs) const;

  bool onIntegers = false;
  std::vector<std::shared_ptr<const DeviceInput>> inputs;
  std::vector<uint64_t> checksums;

  /// Laid out as the outputs are, with poison past each count.
  OutputArena want;
  /// One for each output.
  std::vector<Shape> shapes;
  std::vector<Tolerance> tolerances;
  /// Whether many of the answer's values are smaller than the tolerance, so
  /// that a match says nothing of them.
  std::vector<bool> hasHiddenValues;

  /// Why the reference refused the inputs, if it did; there is then no answer.
  std::optional<std::string> refusal;
  /// Why no candidate can be judged by this answer.
  std::optional<Verdict> flaw;
};

/// Selects the elements of `output` that lie within `shape`.
CompareParams withinShape(const ProgramBuffer &output, const Shape &shape);

/// For a result whose shape is not the declared one.
Verdict wrongShape(const TestProblem &problem, size_t output, const Shape &got);

} // namespace kb::bench

#endif // KB_LIB_BENCH_TESTDATA_H
