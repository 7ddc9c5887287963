// What a Program must compute, as plain data that another process can take.

#ifndef KB_BENCH_TESTPROBLEM_H
#define KB_BENCH_TESTPROBLEM_H

#include "kb/Bench/ProgramCache.h"
#include "kb/BenchIR/Numerics.h"
#include "kb/Workload/Workload.h"

namespace kb::bench {

struct TestProblem {
  /// The graph that references are compiled from, and its plan's figures.
  std::string source;
  std::vector<Traffic> traffic;
  Arithmetic arithmetic;
  Numerics numerics;
  /// What every candidate binds: inputs, outputs, then counts.
  std::vector<ProgramBuffer> buffers;
  /// One for each input.
  std::vector<Fill> fills;
  /// One for each output, or none.
  std::vector<DeclaredOutput> outputs;
  /// Null where the checks do not need them.
  ProgramRef reference;
  ProgramRef magnitudes;

  /// Whether it is one kernel of a graph, whose inputs are what the launches
  /// before it left. `fills` then only seeds the check on integers.
  bool isPartOfGraph = false;

  size_t numInputs() const { return fills.size(); }
  size_t numOutputs() const;
  const ProgramBuffer &output(size_t index) const {
    return buffers[numInputs() + index];
  }
  ArrayRef<ProgramBuffer> writtenBuffers() const {
    return ArrayRef(buffers).drop_front(numInputs());
  }
  /// Null if the case does not declare it.
  const DeclaredOutput *declared(size_t index) const {
    return index < outputs.size() ? &outputs[index] : nullptr;
  }
  /// Gives "outputs.NAME", as messages name it.
  std::string outputField(size_t index) const;

  /// Whether sums are checked a second time, on small integers.
  bool checksOnIntegers() const;
  /// Whether rounding may move a result further than its tolerance, by an
  /// amount that no formula gives for real data or for a chain of roundings.
  bool isNoisy() const {
    return isPartOfGraph || numerics.isComposite || numerics.isDeep() ||
           numerics.roundsIntermediates;
  }
  /// Whether the case gives this output a tolerance, which then holds alone.
  bool hasOwnTolerance(size_t index) const {
    const DeclaredOutput *wanted = declared(index);
    return wanted && (wanted->absoluteTolerance || wanted->relativeTolerance);
  }
  /// Whether this output's tolerance takes its scale from `magnitudes`.
  bool usesMagnitudes(size_t index) const;

  /// The bytes that must move. `shapes` has the true shape of each output; with
  /// none, the declared shapes count, or else the upper bounds.
  int64_t trafficBytes(ArrayRef<Shape> shapes = {}) const;
};

/// Random inputs for a graph that comes with none. An input's own range goes
/// before `suggestRanges`, and that before [-1, 1) or, for integers, [0, 100).
std::vector<Fill> fillsFor(ArrayRef<GraphInput> inputs,
                           const GraphModule &module);

/// A problem with no references yet. It compiles nothing.
Expected<TestProblem> describeProblem(const Plan &plan, std::vector<Fill> fills,
                                      std::vector<DeclaredOutput> outputs = {});
/// Likewise, of a plan from `planAlone`.
Expected<TestProblem> describePart(const Plan &alone);
/// Compiles those references that the checks need.
Error addReferences(TestProblem &problem, ProgramCache &cache);
/// Compiles the services that a harness will ask for; and with `timed`, the
/// Programs of the floor.
Error compileServicesAhead(const TestProblem &problem, ProgramCache &cache,
                           bool timed);

/// `OutOfMemory`, naming the largest tensor, unless a harness fits.
Error checkMemory(const TestProblem &problem, int64_t freeBytes);

/// For another process of the same build.
std::string serialize(const TestProblem &problem);
Expected<TestProblem> deserializeProblem(StringRef bytes);

} // namespace kb::bench

#endif // KB_BENCH_TESTPROBLEM_H
