// Walks a graph whose sizes vary, and joins its arguments and results, which
// are dense at each size, to tensors of the upper bounds.
//
// Before:  func(%x: tensor<4x512xf32> {kb.shape = "4, n"})
// After:   func(%flat: tensor<2048xf32> {kb.shape = "4, n", ...})
//            %x = kb.map [4, 512] { yield flat[i * n + j] if j < n }

#include "Padding.h"

#include "kb/Analysis/Locations.h"
#include "kb/Analysis/Places.h"
#include "kb/Emit/Primitives.h"
#include "kb/Ops/Registry.h"
#include "kb/Support/Strides.h"

#include "mlir/IR/TypeUtilities.h"

#include <map>

using namespace mlir;
using namespace kb;
using namespace kb::ranged;

namespace {
class RangedExpander {
public:
  RangedExpander(func::FuncOp graph, SizeRanges sizes, const FormChooser &forms)
      : graph(graph), sizes(sizes), forms(forms), highest(highestSteps(sizes)),
        builder(OpBuilder::atBlockBegin(&graph.front())) {}

  Error addArgument(BlockArgument argument);
  Error addCall(CallOp call, size_t number);
  Error addResult(OpOperand &use, const ResultPlace &place);

private:
  StringAttr textOf(ArrayRef<Formula> formulas) {
    return builder.getStringAttr(toString(formulas, sizes));
  }
  /// Where a point lies in a dense buffer, and whether it is live.
  std::pair<Index, Value> addressOf(Emitter &out, ArrayRef<Index> point,
                                    const PaddedTensor &tensor,
                                    ArrayRef<Formula> strides) const;
  Error anyVariesIn(ArrayRef<Formula> formulas) const;

  func::FuncOp graph;
  SizeRanges sizes;
  const FormChooser &forms;
  Shape highest;
  OpBuilder builder;
  llvm::DenseMap<Value, PaddedTensor> tensors;
  /// Layers repeat their calls.
  std::map<std::string, Generalized> known;
};
} // namespace

/// Refuses the first size in them.
Error RangedExpander::anyVariesIn(ArrayRef<Formula> formulas) const {
  for (const Formula &formula : formulas)
    if (formula.varies())
      return needsNumber(sizes[formula.terms[0].sizes[0]]);
  return Error::success();
}

std::pair<Index, Value>
RangedExpander::addressOf(Emitter &out, ArrayRef<Index> point,
                          const PaddedTensor &tensor,
                          ArrayRef<Formula> strides) const {
  LiveIndices indices(out, sizes);
  LiveIndex address;
  Value live;
  for (auto [place, digits, stride] :
       llvm::zip_equal(point, tensor.axes, strides))
    address = address + indices.indexAt(place, digits, live) * stride;
  return {indices.lower(address), live};
}

Error RangedExpander::addArgument(BlockArgument argument) {
  unsigned number = argument.getArgNumber();
  TensorSpec spec = specOf(argument.getType());
  KB_ASSIGN(Formulas shape,
            formulasOf(graph.getArgAttr(number, kShapeAttr), sizes));
  KB_ASSIGN(Formulas strides,
            formulasOf(graph.getArgAttr(number, kLiveStridesAttr), sizes));
  bool isConstant = graph.getArgAttr(number, kConstantAttr) != nullptr;
  if (shape.empty())
    shape.assign(spec.shape.begin(), spec.shape.end());
  if (valuesAt(shape, highest) != spec.shape)
    return invalid("its '{0}' must be {1} at the upper bounds", kShapeAttr,
                   toString(spec.shape));
  if (!anyVaries(shape) && !anyVaries(strides)) {
    graph.removeArgAttr(number, builder.getStringAttr(kShapeAttr));
    (tensors[argument] = PaddedTensor::of(argument, shape)).isFixed =
        isConstant;
    return Error::success();
  }
  if (strides.empty())
    strides = denseStrides(shape, {});
  TensorSpec atBounds{spec.dtype, valuesAt(shape, highest),
                      valuesAt(strides, highest), spec.offset};
  if (isConstant || strides.size() != shape.size() ||
      tensorTypeFor(atBounds, graph.getContext()) != argument.getType())
    return invalid("its formulas must give its type at the upper bounds, and "
                   "it must not be constant");
  for (const Formula &formula : llvm::concat<Formula>(shape, strides))
    if (!formula.neverFalls(sizes) || formula.bounds(sizes).first < 0)
      return anyVariesIn(formula);

  graph.setArgAttr(number, kShapeAttr, textOf(shape));
  graph.setArgAttr(number, kLiveStridesAttr, textOf(strides));
  PaddedTensor tensor = PaddedTensor::of({}, shape);
  Type type = RankedTensorType::get(spec.shape, getElementTypeOrSelf(argument));
  int64_t span = std::max<int64_t>(spec.storageElements() - spec.offset, 0);
  argument.setType(
      tensorTypeFor({spec.dtype, {span}, {1}, spec.offset}, type.getContext()));
  SmallVector<OpOperand *> uses(llvm::make_pointer_range(argument.getUses()));
  tensor.value =
      buildMap(builder, argument.getLoc(), noted(type, tensor.digits(), sizes),
               spec.shape, [&](Emitter &out, const Indices &point) {
                 auto [address, live] = addressOf(out, point, tensor, strides);
                 return readAt(out, argument, {address}, live);
               });
  for (OpOperand *use : uses)
    use->set(tensor.value);
  tensors[tensor.value] = tensor;
  return Error::success();
}

Error RangedExpander::addCall(CallOp call, size_t number) {
  builder.setInsertionPoint(call);
  Location loc = operatorLocation(call, number);
  std::vector<PaddedTensor> operands, results;
  std::vector<Formulas> shapes;
  Formulas all;
  std::string key;
  llvm::raw_string_ostream stream(key);
  stream << call->getAttrDictionary().getAsOpaquePointer();
  for (Value operand : call.getInputs()) {
    if (!tensors.contains(operand))
      return unsupported("no operand's size may depend on data");
    shapes.push_back(operands.emplace_back(tensors.at(operand)).shape());
    llvm::append_range(all, shapes.back());
    stream << ' ' << operand.getType().getAsOpaquePointer()
           << toString(shapes.back(), sizes);
  }
  for (Type type : call.getResultTypes())
    stream << ' ' << type.getAsOpaquePointer();

  if (!anyVaries(all) && !call->hasAttr(kFormulasAttr)) {
    KB_ASSIGN(Values values, expandCall(builder, loc, call, forms));
    for (Value value : values) {
      ArrayRef<int64_t> shape = shapeOf(value);
      results.push_back(
          PaddedTensor::of(value, Formulas(shape.begin(), shape.end())));
      results.back().isFixed =
          llvm::all_of(operands, std::mem_fn(&PaddedTensor::isFixed));
    }
  } else {
    if (!known.contains(key)) {
      KB_ASSIGN(Generalized general,
                generalize(call, shapes, sizes, forms, Effort::Thorough));
      known[key] = std::move(general);
    }
    auto built = buildPadded(builder, loc, known[key], operands, sizes);
    if (!built) {
      KB_TRY(anyVariesIn(all));
      return needsNumber(sizes[0]);
    }
    results = std::move(*built);
  }
  for (auto [own, result] : llvm::zip_equal(call.getResults(), results)) {
    if (withLiveNote(result.value.getType(), {}) != own.getType())
      return invalid("it gives {0}, not {1}", result.value.getType(),
                     own.getType());
    own.replaceAllUsesWith(result.value);
    if (!result.value.getDefiningOp<TrimOp>())
      tensors[result.value] = result;
  }
  call.erase();
  return Error::success();
}

Error RangedExpander::addResult(OpOperand &use, const ResultPlace &place) {
  unsigned number = use.getOperandNumber();
  PaddedTensor tensor = tensors.lookup(use.get());
  Formulas shape = tensor.shape(), strides = denseStrides(shape, place.strides);
  Attribute mayPad =
      graph.removeResultAttr(number, builder.getStringAttr(kPaddedAttr));
  if (place.replaces && graph.getArgAttr(*place.replaces, kShapeAttr)) {
    KB_ASSIGN(Formulas theirs,
              formulasOf(graph.getArgAttr(*place.replaces, kShapeAttr), sizes));
    KB_TRY(anyVariesIn(theirs));
  }
  if (!anyVaries(shape))
    return Error::success();
  if (place.replaces)
    return anyVariesIn(shape);
  graph.setResultAttr(number, kShapeAttr, textOf(shape));
  graph.setResultAttr(number, kLiveStridesAttr, textOf(strides));
  if (mayPad &&
      llvm::all_of(llvm::zip_equal(tensor.axes, strides), [](auto axis) {
        auto [digits, stride] = axis;
        return digits.size() == 1 && (!stride.varies() || digits[0] == 1);
      })) {
    graph.setResultAttr(number, kPaddedAttr, mayPad);
    return Error::success();
  }

  graph.removeResultAttr(number, builder.getStringAttr(kStridesAttr));
  builder.setInsertionPoint(use.getOwner());
  ArrayRef<int64_t> domain = shapeOf(tensor.value);
  auto scatter = ScatterOp::create(
      builder, tensor.value.getLoc(),
      RankedTensorType::get(product(domain),
                            getElementTypeOrSelf(tensor.value)),
      domain);
  scatter->setAttr(kShapeAttr, textOf(tensor.digits()));
  fillBody(scatter, [&](Emitter &out, const Indices &point) {
    auto [address, live] = addressOf(out, point, tensor, strides);
    return Values{out.both(live, {}), readAt(out, tensor.value, point),
                  out.value(address)};
  });
  use.set(scatter);
  return Error::success();
}

LogicalResult kb::expandRanged(func::FuncOp graph, SizeRanges sizes,
                               const FormChooser &forms) {
  auto fails = [](Location loc, const Twine &what, Error error) {
    if (!error)
      return false;
    emitError(loc, llvm::toString(withContext(what, std::move(error))));
    return true;
  };
  std::vector<ResultPlace> places;
  if (fails(graph.getLoc(), "the graph", placesOf(graph).moveInto(places)))
    return failure();
  Block &block = graph.front();
  SmallVector<CallOp> calls(block.getOps<CallOp>());
  RangedExpander expander(graph, sizes, forms);
  for (BlockArgument argument : graph.getArguments())
    if (fails(argument.getLoc(), "argument " + Twine(argument.getArgNumber()),
              expander.addArgument(argument)))
      return failure();
  for (auto [number, call] : llvm::enumerate(calls))
    if (Location loc = call.getLoc(); fails(loc, std::string(call.getCallee()),
                                            expander.addCall(call, number)))
      return failure();
  for (auto [use, place] :
       llvm::zip_equal(block.back().getOpOperands(), places))
    if (fails(graph.getLoc(), "result " + Twine(use.getOperandNumber()),
              expander.addResult(use, place)))
      return failure();
  graph.setType(FunctionType::get(graph.getContext(), block.getArgumentTypes(),
                                  yieldedBy(block).getTypes()));
  return success();
}
