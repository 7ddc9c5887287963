#include "SizeCheck.h"

#include "kb/Workload/Ranges.h"

#include "llvm/ADT/STLExtras.h"

#include <random>
#include <set>

using namespace kb;
using namespace kb::driver;

namespace {
/// A Program whose sizes vary, as one that has fixed ones.
class FixedInstance final : public Instance {
public:
  FixedInstance(Instance &ranged, ArrayRef<int64_t> values)
      : ranged(ranged), fixed(ranged.program()), values(values) {
    Shape steps = stepsOf(std::exchange(fixed.sizes, {}), values);
    for (ProgramBuffer &buffer : fixed.buffers) {
      buffer.spec = buffer.specAt(steps);
      buffer.shape = buffer.strides = {};
    }
  }

  const Program &program() const override { return fixed; }
  Error prepare(ArrayRef<Span> buffers) override {
    return ranged.prepare(bind(buffers));
  }
  Error run(ArrayRef<Span> buffers) override {
    return ranged.run(bind(buffers));
  }
  Error finish() override { return ranged.finish(); }
  std::vector<KernelResources> resources() const override {
    return ranged.resources();
  }
  Expected<std::vector<KernelCounts>> count(ArrayRef<Span> buffers) override {
    return ranged.count(bind(buffers));
  }

private:
  SmallVector<Span> bind(ArrayRef<Span> buffers) const {
    SmallVector<Span> all(buffers);
    for (int64_t value : values)
      all.push_back({static_cast<uint64_t>(value)});
    return all;
  }

  Instance &ranged;
  Program fixed;
  Shape values;
};
} // namespace

/// Both ends, and one seeded odd size in each part of the way between.
static std::set<Shape> sizesToCheck(SizeRanges sizes, int64_t parts,
                                    uint64_t seed) {
  std::mt19937_64 random(seed);
  std::set<Shape> all;
  for (int64_t part = -1; part <= parts; ++part) {
    Shape values;
    for (const SizeRange &size : sizes) {
      int64_t low = size.low / size.multiple, high = size.high / size.multiple;
      int64_t within = static_cast<int64_t>(random() % (high - low + 1));
      int64_t steps = (low + (part * (high - low) + within) / parts) | 1;
      values.push_back((part < 0 ? low : std::min(steps, high)) *
                       size.multiple);
    }
    all.insert(values);
  }
  return all;
}

/// Leaves NaN in the temporaries, by a run on NaN at the upper bounds.
static Error poison(Device &device, Instance &instance) {
  const Program &program = instance.program();
  std::vector<std::unique_ptr<Allocation>> memory;
  SmallVector<Span> spans;
  for (const ProgramBuffer &buffer :
       ArrayRef(program.buffers).take_front(program.numBound())) {
    KB_ASSIGN(memory.emplace_back(),
              device.allocate(buffer.spec.storageBytes()));
    spans.push_back(memory.back()->span());
    KB_TRY(
        device.setBytes(spans.back(), isFloat(buffer.spec.dtype) ? 0xff : 0));
  }
  KB_TRY(instance.run(spans));
  // Such inputs may well fail a check.
  llvm::consumeError(instance.finish());
  return device.synchronize();
}

void driver::refillIntegers(std::vector<Fill> &fills, const Graph &graph,
                            const GraphModule &module) {
  for (auto [fill, fresh, input] : llvm::zip_equal(
           fills, bench::fillsFor(graph.inputs, module), graph.inputs))
    if (fill.isRandom() && !isFloat(input.spec.dtype))
      fill = fresh;
}

static Expected<bench::TestProblem> problemAt(const CaseRun &run,
                                              ArrayRef<int64_t> values,
                                              bench::ProgramCache &programs) {
  KB_ASSIGN(Graph graph, graphAt(run.workload.graph, values));
  KB_ASSIGN(Plan plan, planGraph(graph, run.plan->target));
  std::vector<Fill> fills = run.workload.fills;
  refillIntegers(fills, graph, plan.module);
  KB_ASSIGN(bench::TestProblem problem,
            bench::describeProblem(plan, std::move(fills)));
  KB_TRY(bench::addReferences(problem, programs));
  return problem;
}

static Expected<bench::Verdict> checkAt(CaseRun &run, SizeResult &result,
                                        Instance &ranged,
                                        bench::DeviceHarness &deviceHarness,
                                        const bench::TimerSettings *timer) {
  KB_ASSIGN(bench::TestProblem problem,
            problemAt(run, result.values, deviceHarness.cache()));
  KB_TRY(poison(deviceHarness.device(), ranged));
  FixedInstance instance(ranged, result.values);
  KB_ASSIGN(std::unique_ptr<bench::Harness> harness,
            bench::Harness::create(deviceHarness, std::move(problem)));
  KB_ASSIGN(bench::Verdict verdict, harness->check(instance));
  result.isConfirmed = verdict.passed();
  if (timer && verdict.showsNoFault() && harness->trafficBytes() > 0) {
    KB_ASSIGN(bench::Timing timing, harness->time(instance, *timer));
    result.latencyUs = timing.latencyUs();
  }
  return verdict;
}

static std::string describe(SizeRanges sizes, ArrayRef<int64_t> values) {
  std::string text;
  for (auto [size, value] : llvm::zip_equal(sizes, values))
    text += llvm::formatv("{0}{1} = {2}", text.empty() ? "at " : ", ",
                          size.name, value);
  return text;
}

Error driver::checkSizes(CaseRun &run, bench::DeviceHarness &deviceHarness,
                         const Options &options) {
  SizeRanges sizes = run.chosen.program->sizes;
  if (sizes.empty() || run.settled)
    return Error::success();
  const Graph &graph = run.workload.graph;
  if (graph.nodes.empty() ||
      llvm::any_of(graph.places, [](const ResultPlace &place) {
        return place.padded || !place.strides.empty();
      })) {
    run.workload.notes.emplace_back(
        "checked at the upper bounds alone: other sizes need a graph of "
        "operators with row-major results");
    return Error::success();
  }
  KB_ASSIGN(std::unique_ptr<Instance> instance,
            deviceHarness.device().instantiate(run.chosen.program));
  bool isTimed = !options.checkOnly && !deviceHarness.device().isSimulator();
  for (const Shape &values :
       sizesToCheck(sizes, isTimed ? 8 : 3, options.seed)) {
    std::string where = describe(sizes, values);
    bench::Verdict verdict;
    KB_TRY(withContext(where,
                       checkAt(run, run.sizes.emplace_back(SizeResult{values}),
                               *instance, deviceHarness,
                               isTimed ? &options.timer : nullptr)
                           .moveInto(verdict)));
    verdict.message = where + ": " + verdict.message;
    if (verdict.kind == bench::Verdict::Kind::Inconclusive ||
        verdict.kind == bench::Verdict::Kind::BadReference) {
      run.workload.notes.push_back(verdict.message);
    } else if (!verdict.passed()) {
      run.settle(verdict);
      break;
    }
  }
  return Error::success();
}
