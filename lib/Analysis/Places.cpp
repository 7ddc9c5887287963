#include "kb/Analysis/Places.h"
#include "kb/Analysis/Extents.h"

using namespace mlir;
using namespace kb;

static std::optional<int64_t> integerOf(Attribute attr) {
  auto integer = dyn_cast<IntegerAttr>(attr);
  return integer ? integer.getValue().trySExtValue() : std::nullopt;
}

static Error readStrides(Attribute attr, TensorSpec &spec) {
  spec.strides.clear();
  auto list = dyn_cast<ArrayAttr>(attr);
  if (!list)
    return invalid("'{0}' must be a list of integers", kStridesAttr);
  for (Attribute item : list)
    spec.strides.push_back(integerOf(item).value_or(-1));
  if (llvm::errorToBool(spec.validate()) || !spec.isDense())
    return invalid("'{0}' is {1}, must lay out the shape {2} with no gaps",
                   kStridesAttr, attr, toString(spec.shape));
  return Error::success();
}

static Error readReplaced(Attribute attr, func::FuncOp graph,
                          const TensorSpec &spec, ResultPlace &place) {
  int64_t number = integerOf(attr).value_or(-1);
  if (number < 0 || number >= graph.getNumArguments() ||
      !isa<RankedTensorType>(graph.getArgumentTypes()[number]))
    return invalid("'{0}' is {1}, must be the number of an input, below {2}",
                   kReplacesAttr, attr, graph.getNumArguments());
  Type type = graph.getArgumentTypes()[number];
  TensorSpec input = specOf(type);
  if (input.dtype != spec.dtype || input.shape != spec.shape)
    return invalid("it is {0} {1}, so it cannot replace input {2}, which is "
                   "{3} {4}",
                   toString(spec.dtype), toString(spec.shape), number,
                   toString(input.dtype), toString(input.shape));
  if (input.offset != 0 || !input.isDense())
    return invalid("it replaces input {0}, which must then have no gaps and no "
                   "offset",
                   number);
  if (graph.getArgAttr(number, kConstantAttr))
    return invalid("it replaces input {0}, which is constant", number);
  for (auto [size, own, given] :
       llvm::zip(spec.shape, place.strides, input.strides))
    if (size > 1 && own != given && spec.numElements() > 0)
      return invalid("'{0}' is {1}, but the input that it replaces has {2}",
                     kStridesAttr, toString(place.strides),
                     toString(input.strides));
  place = {input.strides, static_cast<unsigned>(number)};
  return Error::success();
}

static Error readPlace(func::FuncOp graph, unsigned result,
                       ResultPlace &place) {
  place.padded = graph.getResultAttr(result, kPaddedAttr) != nullptr;
  Attribute strides = graph.getResultAttr(result, kStridesAttr);
  Attribute replaced = graph.getResultAttr(result, kReplacesAttr);
  if (!strides && !replaced)
    return Error::success();
  auto type = dyn_cast<RankedTensorType>(graph.getResultTypes()[result]);
  if (!type || !type.hasStaticShape())
    return invalid("its size depends on data, so it must be row-major and "
                   "replace no input");
  TensorSpec spec = specOf(type);
  if (strides) {
    KB_TRY(readStrides(strides, spec));
    place.strides = spec.strides;
  }
  return replaced ? readReplaced(replaced, graph, spec, place)
                  : Error::success();
}

Expected<std::vector<ResultPlace>> kb::placesOf(func::FuncOp graph) {
  std::vector<ResultPlace> places(graph.getNumResults());
  llvm::SmallDenseSet<unsigned> replaced;
  for (auto [i, place] : llvm::enumerate(places)) {
    KB_TRY(withContext("result " + Twine(i), readPlace(graph, i, place)));
    if (place.replaces && !replaced.insert(*place.replaces).second)
      return invalid("result {0}: it replaces input {1}, as an earlier result "
                     "does",
                     i, place.replaces.value_or(0));
  }
  return places;
}

Type kb::typeIn(const ResultPlace &place, Value tensor) {
  auto spec =
      TensorSpec::rowMajor(specOf(tensor.getType()).dtype, shapeOf(tensor));
  if (!place.strides.empty())
    spec.strides = place.strides;
  return tensorTypeFor(spec, tensor.getContext());
}

void kb::updateResultTypes(func::FuncOp graph) {
  graph.setType(FunctionType::get(graph.getContext(), graph.getArgumentTypes(),
                                  yieldedBy(graph.front()).getTypes()));
}
