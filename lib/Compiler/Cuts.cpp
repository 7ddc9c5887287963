#include "kb/Compiler/Cuts.h"

#include "kb/Analysis/Places.h"
#include "kb/Compiler/Job.h"

using namespace mlir;
using namespace kb;

Expected<size_t> kb::countOperations(const GraphModule &graph) {
  Job job{Target()};
  KB_TRY(job.load(graph));
  KB_ASSIGN(func::FuncOp function, graphOf(*job.module));
  return function.front().getOperations().size() - 1;
}

static bool mayLeaveUnwritten(Operation *op) {
  return op
      ->walk([](ScatterOp scatter) {
        return scatter.getInit() ? WalkResult::advance()
                                 : WalkResult::interrupt();
      })
      .wasInterrupted();
}

namespace {
/// A function's boundary, by value, while its body changes.
struct Boundary {
  llvm::DenseMap<Value, DictionaryAttr> argumentAttrs;
  struct Result {
    Value value;
    NamedAttrList attrs;
    /// The argument of `kb.replaces`, whose number may change.
    BlockArgument replaced;
  };
  SmallVector<Result> results;

  void writeTo(func::FuncOp function);
};
} // namespace

void Boundary::writeTo(func::FuncOp function) {
  Block &body = function.front();
  Builder builder(function);
  body.back().setOperands(
      llvm::map_to_vector(results, [](Result &each) { return each.value; }));
  body.eraseArguments([&](BlockArgument argument) {
    return argument.use_empty() && llvm::none_of(results, [&](Result &each) {
             return each.replaced == argument;
           });
  });
  function.setType(builder.getFunctionType(body.getArgumentTypes(),
                                           body.back().getOperandTypes()));
  SmallVector<DictionaryAttr> all;
  for (Value argument : body.getArguments())
    all.push_back(argumentAttrs.lookup(argument));
  function.setAllArgAttrs(std::exchange(all, {}));
  for (Result &result : results) {
    if (result.replaced)
      result.attrs.set(kReplacesAttr, builder.getI64IntegerAttr(
                                          result.replaced.getArgNumber()));
    all.push_back(result.attrs.getDictionary(builder.getContext()));
  }
  function.setAllResultAttrs(all);
}

static Error cut(func::FuncOp function, size_t first, size_t count) {
  Block &body = function.front();
  llvm::SetVector<Operation *> gone;
  for (auto [place, op] : llvm::enumerate(body.without_terminator()))
    if (place >= first && place - first < count)
      gone.insert(&op);

  Boundary boundary;
  for (BlockArgument argument : body.getArguments())
    boundary.argumentAttrs[argument] =
        function.getArgAttrDict(argument.getArgNumber());
  KB_ASSIGN(std::vector<ResultPlace> places, placesOf(function));
  for (auto [number, value, place] : llvm::enumerate(yieldedBy(body), places))
    if (!gone.contains(value.getDefiningOp()))
      boundary.results.push_back(
          {value, NamedAttrList(function.getResultAttrDict(number)),
           place.replaces ? body.getArgument(*place.replaces)
                          : BlockArgument()});

  for (Operation *op : llvm::reverse(gone)) {
    for (Value result : op->getResults())
      result.replaceAllUsesWith(
          body.addArgument(result.getType(), result.getLoc()));
    op->erase();
  }
  for (Operation &op : body.without_terminator()) {
    if (!op.use_empty())
      continue;
    if (mayLeaveUnwritten(&op))
      return unsupported("a result would have undefined elements");
    for (Value value : op.getResults()) {
      NamedAttrList attrs;
      if (cast<RankedTensorType>(value.getType()).getEncoding())
        attrs.set(kStridesAttr, Builder(function).getI64ArrayAttr(
                                    specOf(value.getType()).strides));
      boundary.results.push_back({value, attrs});
    }
  }
  boundary.writeTo(function);
  return Error::success();
}

Expected<GraphModule> kb::cutOperations(const GraphModule &graph, size_t first,
                                        size_t count) {
  Job job{Target()};
  KB_TRY(job.load(graph));
  KB_ASSIGN(func::FuncOp function, graphOf(*job.module));
  KB_TRY(cut(function, first, count));
  KB_TRY(job.verify());
  return GraphModule{job.bytecode()};
}
