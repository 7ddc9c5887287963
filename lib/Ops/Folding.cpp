// Finds the batch norms that fold, and writes the graph without them.

#include "kb/Ops/Folding.h"
#include "kb/Ops/Signature.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/Sequence.h"

#include <array>
#include <numeric>

using namespace kb;

namespace {
/// Value numbers by parameter.
using Operands = std::map<std::string, unsigned, std::less<>>;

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

struct NormFold {
  const Layer *layer;
  size_t layerNode;
  /// The layer's call, in a spelling that has a bias.
  Node call;
  Operands operands;
  /// Under the names that the two helpers have for them.
  Operands statistics;
  double epsilon;
};

class Folder {
public:
  Folder(const Graph &graph, ArrayRef<TensorSpec> specs);
  std::optional<Graph> run();

private:
  std::optional<NormFold> match(size_t norm) const;
  unsigned add(Node node, const Operands &operands);
  unsigned addFolded(NormFold fold);
  size_t rankOf(unsigned value) const { return specs[value].shape.size(); }
  /// Where a node's results end.
  unsigned endOf(size_t node) const { return firstResults[node + 1]; }

  const Graph &graph;
  ArrayRef<TensorSpec> specs;
  std::vector<unsigned> results, firstResults;
  // By value.
  std::vector<unsigned> readers;
  std::vector<bool> isConstant;

  Graph folded;
  std::vector<unsigned> renumbered;
  unsigned numFolded;
};
} // namespace

static ArrayRef<Parameter> parametersOf(StringRef op) {
  for (const Signature &signature : allSignatures())
    if (signature.name == op)
      return signature.parameters;
  return {};
}

static Operands operandsOf(const Node &node) {
  Operands named;
  for (const Parameter &parameter : parametersOf(node.op))
    if (size_t next = named.size(); parameter.kind == Parameter::Kind::Tensor &&
                                    !node.attrs.contains(parameter.name) &&
                                    next < node.operands.size())
      named[parameter.name] = node.operands[next];
  return named;
}

/// A list of one number stands for that number.
static double numberOf(const Node &node, StringRef name, double otherwise) {
  auto found = node.attrs.find(name.str());
  if (found == node.attrs.end())
    return otherwise;
  return std::visit(
      [&]<typename T>(const T &value) {
        if constexpr (std::is_arithmetic_v<T>)
          return static_cast<double>(value);
        else if constexpr (std::is_same_v<T, std::vector<int64_t>> ||
                           std::is_same_v<T, std::vector<double>>)
          return value.empty() ? otherwise : static_cast<double>(value.front());
        else
          return otherwise;
      },
      found->second);
}

static bool isNormInInference(const Node &node) {
  return (node.op == "onnx.BatchNormalization" &&
          numberOf(node, "training_mode", 0) == 0) ||
         (node.op == "aten.native_batch_norm" &&
          numberOf(node, "training", 0) == 0);
}

Folder::Folder(const Graph &graph, ArrayRef<TensorSpec> specs)
    : graph(graph), specs(specs), results(graph.results), readers(specs.size()),
      renumbered(specs.size()), numFolded(graph.inputs.size()) {
  for (const GraphInput &input : graph.inputs)
    isConstant.push_back(input.constant);
  for (const Node &node : graph.nodes) {
    firstResults.push_back(isConstant.size());
    for (unsigned value : node.operands)
      ++readers[value];
    isConstant.resize(
        node.results.empty() ? specs.size()
                             : isConstant.size() + node.results.size(),
        llvm::all_of(node.operands, [&](unsigned v) { return isConstant[v]; }));
  }
  firstResults.push_back(specs.size());
  if (results.empty())
    llvm::append_range(results,
                       llvm::seq(firstResults.end()[-2], firstResults.back()));
  for (unsigned value : results)
    ++readers[value];
  std::iota(renumbered.begin(), renumbered.end(), 0);
}

std::optional<NormFold> Folder::match(size_t norm) const {
  const Node &node = graph.nodes[norm];
  if (!isNormInInference(node) ||
      llvm::any_of(llvm::seq(firstResults[norm] + 1, endOf(norm)),
                   [&](unsigned value) { return readers[value] > 0; }))
    return std::nullopt;
  unsigned x = node.operands.front();
  if (x < graph.inputs.size() || readers[x] != 1)
    return std::nullopt;

  NormFold fold{};
  fold.layerNode =
      llvm::upper_bound(firstResults, x) - firstResults.begin() - 1;
  fold.call = graph.nodes[fold.layerNode];
  ArrayRef<unsigned> factors = fold.call.operands;
  if (fold.call.op == "aten.mm") {
    fold.call.op = "aten.addmm";
    fold.operands = {{"mat1", factors[0]}, {"mat2", factors[1]}};
  } else {
    if (fold.call.op == "onnx.MatMul")
      fold.call.op = "onnx.Gemm";
    fold.operands = operandsOf(fold.call);
  }
  fold.layer = llvm::find_if(
      kLayers, [&](const Layer &layer) { return layer.op == fold.call.op; });
  if (fold.layer == kLayers.end())
    return std::nullopt;
  // A product's features are its last axis, and a norm's channels axis 1.
  unsigned weight = fold.operands.at(fold.layer->weight.str());
  bool isProduct = !fold.layer->op.contains_insensitive("conv");
  if (rankOf(x) != rankOf(weight) || (isProduct && rankOf(x) != 2))
    return std::nullopt;
  if (fold.call.op == "onnx.Gemm" && rankOf(factors[0]) != 2)
    return std::nullopt;
  auto bias = fold.operands.find(fold.layer->bias);
  if (!isConstant[weight] || byteWidth(specs[weight].dtype) < 4 ||
      (bias != fold.operands.end() && !isConstant[bias->second]) ||
      !llvm::all_of(llvm::drop_begin(node.operands),
                    [&](unsigned value) { return isConstant[value]; }))
    return std::nullopt;

  // Both spellings have their tensors in this order.
  Operands given = operandsOf(node);
  for (auto [parameter, name] :
       llvm::zip(parametersOf(node.op).drop_front(),
                 std::array{"scale", "shift", "mean", "variance"}))
    if (auto found = given.find(parameter.name); found != given.end())
      fold.statistics[name] = found->second;
  fold.epsilon = numberOf(node, "eps", numberOf(node, "epsilon", 1e-5));
  return fold;
}

/// Takes the new numbers of the operands, and gives that of the first result.
unsigned Folder::add(Node node, const Operands &operands) {
  node.operands.clear();
  for (const Parameter &parameter : parametersOf(node.op)) {
    if (auto found = operands.find(parameter.name); found != operands.end()) {
      node.operands.push_back(found->second);
      node.attrs.erase(parameter.name);
    }
  }
  node.results = {std::nullopt};
  folded.nodes.push_back(std::move(node));
  return numFolded++;
}

unsigned Folder::addFolded(NormFold fold) {
  for (Operands *operands : {&fold.operands, &fold.statistics})
    for (auto &[name, value] : *operands)
      value = renumbered[value];
  std::string weight = fold.layer->weight.str(), bias = fold.layer->bias.str();
  fold.statistics["weight"] = fold.operands[weight];
  if (fold.operands.contains(bias))
    fold.statistics["bias"] = fold.operands[bias];

  auto helper = [&](StringRef op, ArrayRef<StringRef> tensors, StringRef key,
                    const AttrValue &value) {
    Node node{.op = op.str(),
              .attrs = {{"epsilon", fold.epsilon}, {key.str(), value}},
              .results = {std::nullopt}};
    for (StringRef name : tensors) {
      if (auto at = fold.statistics.find(name); at != fold.statistics.end())
        node.operands.push_back(at->second);
      else
        node.attrs[name.str()] = std::monostate();
    }
    folded.nodes.push_back(std::move(node));
    return numFolded++;
  };
  int64_t axis = numberOf(fold.call, fold.layer->flip, 0) != 0
                     ? 1 - fold.layer->axis
                     : fold.layer->axis;
  fold.operands[weight] =
      helper("kb.folded_weight", {"weight", "variance", "scale"}, "axis", axis);
  fold.operands[bias] =
      helper("kb.folded_bias",
             {"weight", "variance", "scale", "mean", "shift", "bias"}, "beta",
             numberOf(fold.call, "beta", 1));
  fold.call.attrs.erase("beta");
  return add(std::move(fold.call), fold.operands);
}

std::optional<Graph> Folder::run() {
  std::map<size_t, NormFold> folds;
  std::vector<bool> isMoved(graph.nodes.size());
  for (size_t node = 0; node < graph.nodes.size(); ++node) {
    if (std::optional<NormFold> fold = match(node)) {
      isMoved[fold->layerNode] = true;
      folds.emplace(node, std::move(*fold));
    }
  }
  if (folds.empty())
    return std::nullopt;

  // The layer moves to the norm's place, where all that it needs is known.
  folded = graph;
  folded.nodes.clear();
  for (auto [place, node] : llvm::enumerate(graph.nodes)) {
    if (auto fold = folds.find(place); fold != folds.end()) {
      renumbered[firstResults[place]] = addFolded(std::move(fold->second));
    } else if (!isMoved[place]) {
      for (unsigned &value : folded.nodes.emplace_back(node).operands)
        value = renumbered[value];
      for (unsigned value : llvm::seq(firstResults[place], endOf(place)))
        renumbered[value] = numFolded++;
    }
  }
  folded.results.clear();
  for (unsigned value : results)
    folded.results.push_back(renumbered[value]);
  return std::move(folded);
}

std::optional<Graph> kb::foldNorms(const Graph &graph,
                                   ArrayRef<TensorSpec> specs) {
  if (llvm::none_of(graph.nodes, isNormInInference))
    return std::nullopt;
  return Folder(graph, specs).run();
}
