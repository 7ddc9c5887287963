// Real cases on the simulator, and a way to break their kernels on purpose.

#ifndef KB_UNITTESTS_BENCH_FIXTURE_H
#define KB_UNITTESTS_BENCH_FIXTURE_H

#include "kb/Bench/Harness.h"
#include "kb/Workload/Reader.h"

#include <gtest/gtest.h>

namespace kb::bench::fixture {

inline void must(Error error) {
  if (error)
    throw std::runtime_error(takeFailure(std::move(error)).message);
}

template <typename T> T must(Expected<T> value) {
  must(value.takeError());
  return std::move(*value);
}

/// Folds 2x2 blocks into a 12x12 image. `input` and `output` are JSON members.
inline std::string foldCase(StringRef input = R"("dist": "normal")",
                            StringRef output = "") {
  return (R"({"op": "onnx.Col2Im", "cases": [{"name": "fold", "inputs": {
    "input": {"dtype": "float32", "shape": [1, 4, 121], )" +
          input + R"(},
    "image_shape": {"dtype": "int64", "shape": [2],
                    "data": {"kind": "values", "values": [12, 12]}},
    "block_shape": {"dtype": "int64", "shape": [2],
                    "data": {"kind": "values", "values": [2, 2]}}},
    "outputs": {"output": {)" +
          output + R"("dtype": "float32", "shape": [1, 1, 12, 12]}}}]})")
      .str();
}

/// Keeps the columns 1 and 3 of a 2x5 matrix. `input` is a JSON member.
inline std::string compressCase(StringRef input = R"("dist": "normal")") {
  return (R"({"op": "onnx.Compress", "cases": [{"name": "keep",
    "attrs": {"axis": 1}, "inputs": {
    "input": {"dtype": "float32", "shape": [2, 5], )" +
          input + R"(},
    "condition": {"dtype": "bool", "shape": [5], "dist": "linearMod", "mod": 2}},
    "outputs": {"output": {"dtype": "float32", "shape": [2, 2]}}}]})")
      .str();
}

/// Gives `run` the bound buffers, and the real run to call.
class Tampered final : public Instance {
public:
  using Run =
      std::function<void(ArrayRef<Span>, const std::function<void()> &)>;

  Tampered(Instance &real, Run tamper)
      : real(real), tamper(std::move(tamper)) {}

  const Program &program() const override { return real.program(); }
  Error prepare(ArrayRef<Span> buffers) override {
    return real.prepare(buffers);
  }
  Error run(ArrayRef<Span> buffers) override {
    tamper(buffers, [&] { must(real.run(buffers)); });
    return Error::success();
  }
  Error finish() override { return real.finish(); }
  std::vector<KernelResources> resources() const override { return {}; }
  Expected<std::vector<KernelCounts>> count(ArrayRef<Span> buffers) override {
    return real.count(buffers);
  }

private:
  Instance &real;
  Run tamper;
};

/// One cache for all tests, so that each service is compiled once.
inline ProgramCache &sharedPrograms() {
  static ProgramCache programs(must(openSimulator())->info().target);
  return programs;
}

using Attrs = std::map<std::string, AttrValue>;

/// Takes all inputs first, since values are numbered in that order.
struct Net {
  Net(DType dtype, const std::vector<Shape> &shapes) {
    for (const Shape &shape : shapes)
      graph.inputs.push_back({"x" + std::to_string(graph.inputs.size()),
                              TensorSpec::rowMajor(dtype, shape)});
  }

  unsigned operator()(const std::string &op, std::vector<unsigned> operands,
                      Attrs attrs = {}) {
    graph.nodes.push_back(
        {"onnx." + op, std::move(operands), std::move(attrs), {std::nullopt}});
    return graph.inputs.size() + graph.nodes.size() - 1;
  }

  std::vector<Fill> fills() const {
    return fillsFor(graph.inputs, must(buildModule(graph)));
  }

  Plan plan() const {
    return must(planGraph(graph, sharedPrograms().target()));
  }
  Numerics numerics() const {
    return must(analyzeNumerics(plan().source, sharedPrograms().target()));
  }

  Graph graph;
};

struct Compiled {
  TestProblem problem;
  ProgramRef program;
};

inline ProgramRef compileDefaults(const Plan &plan) {
  std::vector<Kernel> kernels;
  kernels.reserve(plan.kernels.size());
  for (const KernelPlan &kernel : plan.kernels)
    kernels.push_back(must(compileKernel(
        kernel, must(kernel.space->defaultConfig()), plan.target)));
  return std::make_shared<const Program>(linkProgram(plan, kernels));
}

inline Compiled compilePlan(const Plan &plan, std::vector<Fill> fills,
                            std::vector<DeclaredOutput> outputs) {
  TestProblem problem =
      must(describeProblem(plan, std::move(fills), std::move(outputs)));
  must(addReferences(problem, sharedPrograms()));
  return {problem, compileDefaults(plan)};
}

inline Compiled compileCase(StringRef json) {
  Workload workload = must(parseWorkloads(json, "test.json", allSignatures()))
                          .workloads.front();
  if (workload.failure)
    must(makeError(*workload.failure));
  return compilePlan(must(planGraph(workload.graph, sharedPrograms().target())),
                     workload.fills, workload.outputs);
}

} // namespace kb::bench::fixture

#endif // KB_UNITTESTS_BENCH_FIXTURE_H
