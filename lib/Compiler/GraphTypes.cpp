// Imports graphs without compiling them, for their types or their text.

#include "kb/Compiler/GraphTypes.h"

#include "kb/Compiler/Job.h"

#include "kb/Compiler/GraphText.h"
#include "kb/Ops/Registry.h"

using namespace mlir;
using namespace kb;

const Signature *kb::signatureOf(StringRef op) { return findSignature(op); }

Expected<std::vector<ValueType>>
kb::inferResults(const Node &node, ArrayRef<TensorSpec> operands) {
  Graph graph{.nodes = {node}};
  for (const TensorSpec &spec : operands)
    graph.inputs.push_back({"operand", spec});
  Job job{Target()};
  KB_TRY(importGraph(graph, *job.module));
  KB_ASSIGN(func::FuncOp function, graphOf(*job.module));
  CallOp call = *function.getOps<CallOp>().begin();
  Values results = call.getResults();
  if (llvm::any_of(results, [](Value result) {
        return !cast<ShapedType>(result.getType()).hasStaticShape();
      })) {
    // Only the definition's primitives show an upper bound.
    OpBuilder builder(call);
    KB_ASSIGN(results,
              expandCall(builder, call.getLoc(), node.op, call.getInputs(),
                         call.getParamsAttr(), node.results));
  }
  std::vector<ValueType> types;
  for (Value result : results) {
    if (auto trim = result.getDefiningOp<TrimOp>())
      types.push_back({specOf(trim.getSource().getType()),
                       static_cast<int>(trim.getAxis())});
    else
      types.push_back({specOf(result.getType())});
  }
  return types;
}

Expected<std::string>
kb::printGraph(const Graph &graph,
               ArrayRef<std::optional<std::pair<double, double>>> ranges) {
  Job job{Target()};
  job.module.get()->removeAttr(kTargetAttr);
  job.module.get()->removeAttr(kSmsAttr);
  KB_TRY(importGraph(graph, *job.module));
  KB_ASSIGN(func::FuncOp function, graphOf(*job.module));
  Builder builder(function);
  for (auto [place, range] : llvm::enumerate(ranges))
    if (range)
      function.setArgAttr(
          place, kRangeAttr,
          builder.getF64ArrayAttr({range->first, range->second}));
  return job.print();
}
