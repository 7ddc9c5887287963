// The types of a call and the text of a graph, with nothing compiled.

#include "kb/Compiler/GraphTypes.h"

#include "kb/Compiler/Job.h"

#include "kb/Ops/Registry.h"
#include "kb/Transforms/Ranged.h"

using namespace mlir;
using namespace kb;

const Signature *kb::signatureOf(StringRef op) { return findSignature(op); }

Expected<std::vector<ValueType>> kb::inferResults(const Node &node,
                                                  ArrayRef<ValueType> operands,
                                                  SizeRanges sizes) {
  Graph graph{.nodes = {node}};
  std::vector<Formulas> shapes;
  for (const ValueType &type : operands) {
    graph.inputs.push_back({"operand", type.spec});
    shapes.push_back(type.formulas());
  }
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
    KB_ASSIGN(results, expandCall(builder, call.getLoc(), call));
  }
  std::vector<ValueType> types;
  for (Value result : results) {
    if (auto trim = result.getDefiningOp<TrimOp>())
      types.push_back({specOf(trim.getSource().getType()),
                       static_cast<int>(trim.getAxis())});
    else
      types.push_back({specOf(result.getType())});
  }
  if (node.formulas.empty() && llvm::none_of(shapes, anyVaries))
    return types;
  KB_ASSIGN(shapes, inferRangedShapes(call, shapes, sizes));
  for (auto [type, shape] : llvm::zip_equal(types, shapes))
    if (anyVaries(shape))
      type.shape = shape;
  return types;
}

Expected<std::string> kb::printModule(const GraphModule &module) {
  Job job{Target()};
  KB_TRY(job.load(module));
  job.forgetTarget();
  // MLIR prints all locations or none. Each call has a line of its own.
  std::vector<CallOp> calls;
  job.module->walk([&](CallOp call) {
    if (call.getNumResults() > 0)
      calls.push_back(call);
  });
  std::string plain = job.print(), text;
  llvm::raw_string_ostream stream(text);
  auto call = calls.begin();
  for (StringRef line : llvm::split(StringRef(plain).rtrim(), '\n')) {
    stream << line;
    if (call != calls.end() && line.split(" = ").second.starts_with("kb.op "))
      if (auto named = dyn_cast<NameLoc>((call++)->getLoc());
          named && isa<UnknownLoc>(named.getChildLoc()))
        stream << " loc(" << named.getName() << ")";
    stream << '\n';
  }
  return text;
}
