#include "kb/Analysis/Overwrites.h"
#include "kb/Analysis/Bundles.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"

using namespace mlir;
using namespace kb;

OpOperand *kb::overwrittenBy(Value result) {
  if (auto scatter = result.getDefiningOp<ScatterOp>())
    return scatter.getInit() ? &scatter->getOpOperand(0) : nullptr;
  auto kernel = result.getDefiningOp<KernelOp>();
  if (!kernel)
    return nullptr;
  Value first = firstInMemoryOf(innerOf(result));
  auto input = dyn_cast<BlockArgument>(first);
  return input ? &kernel->getOpOperand(input.getArgNumber()) : nullptr;
}

Value kb::firstInMemoryOf(Value tensor) {
  while (OpOperand *earlier = overwrittenBy(tensor))
    tensor = earlier->get();
  return tensor;
}

Value kb::overwriterOf(Value tensor) {
  for (OpOperand &use : tensor.getUses())
    for (Value result : use.getOwner()->getResults())
      if (overwrittenBy(result) == &use)
        return result;
  return {};
}

static Value inputReplacedAt(func::FuncOp graph, unsigned result) {
  auto number = graph.getResultAttrOfType<IntegerAttr>(result, kReplacesAttr);
  uint64_t place = number ? number.getValue().getLimitedValue() : UINT64_MAX;
  return place < graph.getNumArguments() ? graph.getArgument(place) : Value();
}

Value kb::inputReplacedBy(Value tensor) {
  Value first = firstInMemoryOf(tensor), found;
  for (; tensor; tensor = overwriterOf(tensor))
    for (OpOperand &use : tensor.getUses())
      if (auto end = dyn_cast<func::ReturnOp>(use.getOwner()))
        if (Value input =
                inputReplacedAt(end.getParentOp(), use.getOperandNumber());
            input && found != first)
          found = input;
  return found;
}

static bool areBundled(MapOp a, MapOp b) {
  return llvm::any_of(
      bundlesOf(llvm::to_vector(a->getBlock()->getOps<MapOp>())),
      [&](const Bundle &bundle) {
        return llvm::is_contained(bundle, a) && llvm::is_contained(bundle, b);
      });
}

bool kb::readsBeforeWriting(Value result, OpOperand &input) {
  Block &body = *cast<KernelOp>(input.getOwner()).getBody();
  auto map = innerOf(result).getDefiningOp<MapOp>();
  auto isHarmless = [&](Operation *user) {
    // Another primitive that reads the map may compute its elements again.
    auto read = dyn_cast<ReadOp>(user);
    if (!map || !map->hasOneUse() || !read || !readsOwnElement(read))
      return false;
    return user->getParentOp() == map ||
           (llvm::is_contained(inputsOf(map), read.getSource()) &&
            areBundled(map, cast<MapOp>(user->getParentOp())));
  };
  return llvm::all_of(body.getArgument(input.getOperandNumber()).getUsers(),
                      isHarmless);
}

Values kb::clobberedBy(KernelOp kernel) {
  Values gone;
  for (Value result : kernel.getResults()) {
    if (OpOperand *old = overwrittenBy(result))
      gone.push_back(old->get());
    else if (Value input = inputReplacedBy(result))
      gone.push_back(input);
  }
  return gone;
}

ReadOp kb::readOfView(Value tensor) {
  auto map = tensor.getDefiningOp<MapOp>();
  if (!map || !map.getOps<CheckOp>().empty())
    return {};
  auto read = yieldedBy(*map.getBody())[0].getDefiningOp<ReadOp>();
  return read && !read.getGuard() && isAffine(read) &&
                 read.getSource().getType().getElementType() ==
                     map.getType().getElementType()
             ? read
             : ReadOp();
}

bool kb::isFromReplacedInput(Value tensor) {
  tensor = firstInMemoryOf(tensor);
  while (ReadOp read = readOfView(tensor))
    tensor = firstInMemoryOf(read.getSource());
  auto graph = dyn_cast_or_null<func::FuncOp>(
      isa<BlockArgument>(tensor) ? tensor.getParentBlock()->getParentOp()
                                 : nullptr);
  return graph &&
         llvm::any_of(llvm::seq(graph.getNumResults()), [&](unsigned result) {
           return inputReplacedAt(graph, result) == tensor;
         });
}
