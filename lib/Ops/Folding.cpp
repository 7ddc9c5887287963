// Finds the batch norms that fold, and rewrites the layers before them.

#include "kb/Ops/Folding.h"
#include "kb/Ops/Registry.h"

#include <array>

using namespace mlir;
using namespace kb;

namespace {
/// An operator whose axis 1 is linear in a weight and a bias.
struct Layer {
  StringRef op, weight, bias;
  /// The axis of the weight that gives the channels, unless `flip` is set.
  int64_t axis;
  StringRef flip;
};

constexpr std::array<Layer, 5> kLayers = {{
    {"onnx.Conv", "W", "B", 0, ""},
    {"onnx.ConvTranspose", "W", "B", 1, ""},
    {"onnx.Gemm", "B", "C", 1, "transB"},
    {"aten.convolution", "weight", "bias", 0, "transposed"},
    {"aten.addmm", "mat2", "self", 1, ""},
}};

/// A call with its tensors by parameter. A tensor that is absent is null.
struct NamedCall {
  StringRef op;
  NamedAttrList params;
  llvm::StringMap<Value> tensors;
};
} // namespace

static NamedCall bindByName(CallOp call) {
  NamedCall named{call.getCallee(), NamedAttrList(call.getParamsAttr())};
  size_t next = 0;
  for (const Parameter &parameter : findSignature(named.op)->parameters)
    if (parameter.kind == Parameter::Kind::Tensor &&
        !named.params.get(parameter.name) && next < call.getNumOperands())
      named.tensors[parameter.name] = call.getOperand(next++);
  return named;
}

static Expected<CallOp> build(OpBuilder &builder, Location loc,
                              NamedCall call) {
  Values operands;
  for (const Parameter &parameter : findSignature(call.op)->parameters) {
    if (Value tensor = call.tensors.lookup(parameter.name)) {
      operands.push_back(tensor);
      call.params.erase(parameter.name);
    } else if (parameter.kind == Parameter::Kind::Tensor) {
      call.params.set(parameter.name, builder.getUnitAttr());
    }
  }
  return buildCall(builder, loc, call.op, operands, call.params,
                   std::optional<DType>());
}

/// A list of one number stands for that number.
static double numberOf(Attribute attr, double otherwise) {
  if (auto list = dyn_cast_or_null<ArrayAttr>(attr); list && !list.empty())
    attr = list[0];
  if (auto real = dyn_cast_or_null<FloatAttr>(attr))
    return real.getValueAsDouble();
  auto integer = dyn_cast_or_null<IntegerAttr>(attr);
  return integer ? integer.getValue().roundToDouble(
                       !integer.getType().isInteger(1) &&
                       !integer.getType().isUnsignedInteger())
                 : otherwise;
}

static bool isNormInInference(CallOp call) {
  DictionaryAttr params = call.getParamsAttr();
  auto is = [&](StringRef op, StringRef training) {
    return call.getCallee() == op &&
           (!params || numberOf(params.get(training), 0) == 0);
  };
  return is("onnx.BatchNormalization", "training_mode") ||
         is("aten.native_batch_norm", "training");
}

/// In a spelling that has a bias.
static NamedCall withBias(CallOp call) {
  if (call.getCallee() == "aten.mm")
    return {"aten.addmm",
            {},
            {{"mat1", call.getOperand(0)}, {"mat2", call.getOperand(1)}}};
  if (call.getCallee() == "onnx.MatMul")
    return {"onnx.Gemm",
            {},
            {{"A", call.getOperand(0)}, {"B", call.getOperand(1)}}};
  return bindByName(call);
}

/// The statistics, under the names that the two helpers have for them.
static NamedCall helperFor(CallOp norm) {
  NamedCall given = bindByName(norm), helper;
  // Both spellings have their tensors in this order.
  for (auto [parameter, name] :
       llvm::zip(llvm::drop_begin(findSignature(given.op)->parameters),
                 std::array{"scale", "shift", "mean", "variance"}))
    helper.tensors[name] = given.tensors.lookup(parameter.name);
  double epsilon = numberOf(given.params.get("eps"),
                            numberOf(given.params.get("epsilon"), 1e-5));
  helper.params.set("epsilon", Builder(norm).getF64FloatAttr(epsilon));
  return helper;
}

static Expected<Value> buildFolded(OpBuilder &builder, Location loc,
                                   const Layer &layer, NamedCall call,
                                   NamedCall helper) {
  helper.tensors["weight"] = call.tensors.lookup(layer.weight);
  helper.tensors["bias"] = call.tensors.lookup(layer.bias);
  NamedCall weight = helper, bias = helper;
  bool flips = numberOf(call.params.get(layer.flip), 0) != 0;
  weight.op = "kb.folded_weight";
  weight.params.set(
      "axis", builder.getI64IntegerAttr(flips ? 1 - layer.axis : layer.axis));
  bias.op = "kb.folded_bias";
  bias.params.set(
      "beta", builder.getF64FloatAttr(numberOf(call.params.erase("beta"), 1)));
  KB_ASSIGN(CallOp newWeight, build(builder, loc, std::move(weight)));
  KB_ASSIGN(CallOp newBias, build(builder, loc, std::move(bias)));
  call.tensors[layer.weight] = newWeight.getResult(0);
  call.tensors[layer.bias] = newBias.getResult(0);
  KB_ASSIGN(CallOp folded, build(builder, loc, std::move(call)));
  return folded.getResult(0);
}

static void tryToFold(CallOp norm, const llvm::DenseSet<Value> &constants) {
  if (norm.getNumOperands() == 0 || norm.getNumResults() == 0 ||
      !norm.getResults().drop_front().use_empty())
    return;
  Value x = norm.getOperand(0);
  auto before = x.getDefiningOp<CallOp>();
  auto isConstant = [&](Value value) { return constants.contains(value); };
  if (!before || !x.hasOneUse() ||
      !llvm::all_of(norm.getInputs().drop_front(), isConstant) ||
      llvm::errorToBool(checkCall(before)))
    return;

  NamedCall call = withBias(before);
  const Layer *layer = llvm::find_if(
      kLayers, [&](const Layer &each) { return each.op == call.op; });
  if (layer == kLayers.end())
    return;
  Value weight = call.tensors.lookup(layer->weight);
  Value bias = call.tensors.lookup(layer->bias);
  // A product's features are its last axis, and a norm's channels axis 1.
  size_t rank = shapeOf(x).size();
  bool isProduct = !layer->op.contains_insensitive("conv");
  if (!isConstant(weight) || (bias && !isConstant(bias)) ||
      byteWidth(weight.getType()) < 4 || shapeOf(weight).size() != rank ||
      (isProduct && rank != 2) || llvm::errorToBool(checkCall(norm)))
    return;

  Block folded;
  OpBuilder builder(norm.getContext());
  builder.setInsertionPointToEnd(&folded);
  std::optional<Value> result = llvm::expectedToOptional(buildFolded(
      builder, builder.getFusedLoc({before.getLoc(), norm.getLoc()}), *layer,
      std::move(call), helperFor(norm)));
  if (!result || result->getType() != norm.getType(0))
    return;
  // The layer moves to the norm's place, where all that it needs is known.
  norm->getBlock()->getOperations().splice(norm->getIterator(),
                                           folded.getOperations());
  norm.getResult(0).replaceAllUsesWith(*result);
  norm.erase();
  before.erase();
}

void kb::foldNorms(func::FuncOp graph) {
  llvm::DenseSet<Value> constants;
  for (BlockArgument input : graph.getArguments())
    if (graph.getArgAttr(input.getArgNumber(), kConstantAttr))
      constants.insert(input);
  for (CallOp call : llvm::make_early_inc_range(graph.getOps<CallOp>())) {
    // Work on constants alone is done once as it stands.
    if (llvm::all_of(call.getInputs(),
                     [&](Value value) { return constants.contains(value); }))
      constants.insert_range(call.getResults());
    else if (isNormInInference(call))
      tryToFold(call, constants);
  }
}
