// Writes a Graph as a function of kb.op.

#include "kb/Compiler/Job.h"

#include "kb/Analysis/Extents.h"
#include "kb/Analysis/Places.h"
#include "kb/Compiler/GraphText.h"
#include "kb/Ops/Registry.h"
#include "kb/Support/Limits.h"

using namespace mlir;
using namespace kb;

namespace {
struct ToAttribute {
  Builder &builder;
  Attribute operator()(std::monostate) const { return builder.getUnitAttr(); }
  Attribute operator()(int64_t value) const {
    return builder.getI64IntegerAttr(value);
  }
  Attribute operator()(double value) const {
    return builder.getF64FloatAttr(value);
  }
  Attribute operator()(const std::string &value) const {
    return builder.getStringAttr(value);
  }
  Attribute operator()(const std::vector<int64_t> &list) const {
    return builder.getI64ArrayAttr(list);
  }
  Attribute operator()(const std::vector<double> &list) const {
    return builder.getF64ArrayAttr(list);
  }
};
} // namespace

static Expected<Values> lookUp(ArrayRef<unsigned> numbers,
                               ArrayRef<Value> values) {
  Values found;
  for (unsigned number : numbers) {
    if (number >= values.size())
      return invalid("the graph uses value {0} before it has one", number);
    found.push_back(values[number]);
  }
  return found;
}

static Location locationOf(const SourceLocation &source, Builder &builder) {
  Location loc = builder.getUnknownLoc();
  if (!source.file.empty())
    loc =
        FileLineColLoc::get(builder.getStringAttr(source.file), source.line, 0);
  return source.name.empty()
             ? loc
             : NameLoc::get(builder.getStringAttr(source.name), loc);
}

static Expected<CallOp> importNode(OpBuilder &builder, const Node &node,
                                   ArrayRef<Value> values) {
  KB_ASSIGN(Values operands, lookUp(node.operands, values));
  NamedAttrList list;
  for (const auto &[name, value] : node.attrs) {
    if (name.empty())
      return invalid("an attribute has an empty name");
    list.set(name, std::visit(ToAttribute{builder}, value));
  }
  KB_ASSIGN(CallOp call, buildCall(builder, locationOf(node.location, builder),
                                   node.op, operands, list, node.results));
  NamedAttrList formulas;
  for (const auto &[name, text] : node.formulas)
    formulas.set(name, builder.getStringAttr(text));
  if (!formulas.empty())
    call->setAttr(kFormulasAttr, formulas.getDictionary(builder.getContext()));
  return call;
}

StringAttr kb::resultNameOf(Value result) {
  auto call = result.getDefiningOp<CallOp>();
  if (!call)
    return {};
  return StringAttr::get(
      call.getContext(),
      findSignature(call.getCallee())
          ->resultName(cast<OpResult>(result).getResultNumber()));
}

/// Sets all at once, since setting one attribute copies the whole list.
static Error annotate(const Graph &graph, func::FuncOp function,
                      ValueRange results) {
  if (!graph.places.empty() && graph.places.size() != results.size())
    return invalid("the graph has {0} results, and places for {1}",
                   results.size(), graph.places.size());
  Builder builder(function);
  SmallVector<DictionaryAttr> all;
  for (const GraphInput &input : graph.inputs) {
    NamedAttrList attrs;
    attrs.set(kNameAttr, builder.getStringAttr(input.name));
    if (input.constant)
      attrs.set(kConstantAttr, builder.getUnitAttr());
    if (input.range)
      attrs.set(kRangeAttr, builder.getF64ArrayAttr(
                                {input.range->first, input.range->second}));
    if (!input.shape.empty())
      attrs.set(kShapeAttr, builder.getStringAttr(input.shape));
    if (!input.strides.empty())
      attrs.set(kLiveStridesAttr, builder.getStringAttr(input.strides));
    all.push_back(attrs.getDictionary(builder.getContext()));
  }
  function.setAllArgAttrs(std::exchange(all, {}));
  for (auto [i, result] : llvm::enumerate(results)) {
    NamedAttrList attrs;
    if (StringAttr name = resultNameOf(result))
      attrs.set(kNameAttr, name);
    ResultPlace place = graph.places.empty() ? ResultPlace() : graph.places[i];
    if (!place.strides.empty())
      attrs.set(kStridesAttr, builder.getI64ArrayAttr(place.strides));
    if (place.padded)
      attrs.set(kPaddedAttr, builder.getUnitAttr());
    if (place.replaces)
      attrs.set(kReplacesAttr, builder.getI64IntegerAttr(*place.replaces));
    all.push_back(attrs.getDictionary(builder.getContext()));
  }
  function.setAllResultAttrs(all);
  return placesOf(function).takeError();
}

Error kb::importGraph(const Graph &graph, ModuleOp module) {
  if (graph.nodes.size() > kMaxNodes || graph.inputs.size() > kMaxNodes)
    return invalid("a graph must have at most {0} nodes, and as many inputs",
                   kMaxNodes);
  OpBuilder builder = OpBuilder::atBlockEnd(module.getBody());
  if (graph.allowTf32)
    module->setAttr(kTf32Attr, builder.getUnitAttr());
  KB_TRY(validate(graph.sizes));
  setSizeRanges(module, graph.sizes);
  SmallVector<Type> inputs;
  for (const GraphInput &input : graph.inputs) {
    KB_TRY(withContext("input '" + input.name + "'", input.spec.validate()));
    inputs.push_back(tensorTypeFor(input.spec, builder.getContext()));
  }
  auto function = func::FuncOp::create(builder, builder.getUnknownLoc(), "main",
                                       builder.getFunctionType(inputs, {}));
  builder.setInsertionPointToEnd(function.addEntryBlock());
  Values values(function.getArguments()), results;
  for (const Node &node : graph.nodes) {
    KB_ASSIGN(CallOp call, importNode(builder, node, values));
    results = call.getResults();
    values.append(results);
  }
  if (!graph.results.empty()) {
    KB_ASSIGN(results, lookUp(graph.results, values));
  }
  func::ReturnOp::create(builder, builder.getUnknownLoc(), results);
  function.setType(
      builder.getFunctionType(inputs, ValueRange(results).getTypes()));
  return annotate(graph, function, results);
}

Expected<GraphModule> kb::buildModule(const Graph &graph) {
  return guarded([&]() -> Expected<GraphModule> {
    Job job{Target()};
    KB_TRY(importGraph(graph, *job.module));
    return GraphModule{job.bytecode()};
  });
}
