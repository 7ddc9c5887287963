// The kb_graph functions.

#include "GraphBuilder.h"

#include "../Common.h"
#include "Forks.h"
#include "Text.h"

#include "kb/Compiler/Compiler.h"
#include "kb/Compiler/GraphText.h"
#include "kb/Support/Words.h"

#include "llvm/ADT/StringExtras.h"

using namespace kb;
using namespace kb::capi;

Expected<GraphModule> kb_graph::finish() const {
  if (!parsed.empty())
    return parsed;
  if (draft.results.empty())
    return invalid("the graph has no output");
  Graph graph = draft;
  auto renumber = [&](std::vector<unsigned> &numbers) {
    for (unsigned &number : numbers)
      number = values[number].place +
               (values[number].isInput ? 0 : graph.inputs.size());
  };
  for (Node &node : graph.nodes)
    renumber(node.operands);
  renumber(graph.results);
  for (ResultPlace &place : graph.places)
    place.padded |= padsOutputs;
  return buildModule(graph);
}

static Error checkOpen(const kb_graph &graph) {
  if (graph.parsed.empty())
    return Error::success();
  return unsupported("a graph of primitives or kernels cannot be added to");
}

static Expected<const kb_graph::Value *> valueAt(const kb_graph &graph,
                                                 int64_t number) {
  if (number < 0 || std::cmp_greater_equal(number, graph.values.size()))
    return invalid("the graph has no value {0}", number);
  return &graph.values[number];
}

static Expected<DType> dtypeNamed(StringRef name) {
  if (std::optional<DType> dtype = parseDType(name))
    return *dtype;
  return unsupported("kb has no element type '{0}'", name);
}

static Error addInput(kb_graph &graph, GraphInput input,
                      std::optional<std::string> data) {
  auto place = static_cast<unsigned>(graph.draft.inputs.size());
  ValueType type{input.spec};
  KB_ASSIGN(type.shape, parseFormulas(input.shape, graph.draft.sizes));
  if (!anyVaries(type.shape))
    type.shape.clear();
  graph.values.push_back({type, true, place});
  graph.draft.inputs.push_back(std::move(input));
  graph.held.push_back(std::move(data));
  return Error::success();
}

/// Refuses formulas that do not give `bounds` at the upper bounds.
static Error checkFormulas(const kb_graph &graph, StringRef text,
                           ArrayRef<int64_t> bounds) {
  KB_ASSIGN(Formulas formulas, parseFormulas(text, graph.draft.sizes));
  if (valuesAt(formulas, highestSteps(graph.draft.sizes)) != Shape(bounds))
    return invalid("the formulas {0} must give {1} at the upper bounds",
                   quote(text), toString(bounds));
  return Error::success();
}

static Error addInput(kb_graph &graph, const kb_buffer &given,
                      const double *range, const void *data,
                      StringRef shape = "", StringRef strides = "") {
  KB_TRY(checkOpen(graph));
  if (given.rank < 0 || std::cmp_greater(given.rank, kMaxRank))
    return invalid("its rank is {0}, must be at most {1}", given.rank,
                   kMaxRank);
  KB_ASSIGN(DType dtype, dtypeNamed(given.dtype));
  TensorSpec spec = {dtype, Shape(ArrayRef(given.shape, given.rank)),
                     Shape(given.rank, 0), given.offset};
  // The shape alone first: row-major strides of a huge one would overflow.
  KB_TRY(spec.validate());
  spec.strides = given.strides ? Shape(ArrayRef(given.strides, given.rank))
                               : rowMajorStrides(spec.shape);
  KB_TRY(spec.validate());
  if (range &&
      !(-0x1p53 <= range[0] && range[0] < range[1] && range[1] <= 0x1p53))
    return invalid("its range must have -2^53 <= low < high <= 2^53");
  std::optional<std::string> bytes;
  if (data)
    bytes.emplace(static_cast<const char *>(data), spec.storageBytes());
  GraphInput input{given.name, spec, given.constant != 0 || data};
  if (range)
    input.range = {range[0], range[1]};
  if (!shape.empty()) {
    if (input.constant)
      return invalid("a constant's sizes must not vary");
    KB_TRY(checkFormulas(graph, shape, spec.shape));
    if (!strides.empty())
      KB_TRY(checkFormulas(graph, strides, spec.strides));
    input.shape = shape;
    input.strides = strides;
  }
  return addInput(graph, std::move(input), std::move(bytes));
}

/// `node` has the builder's numbers.
static Error addNode(kb_graph &graph, Node node) {
  Node alone = node;
  std::vector<ValueType> operands;
  for (unsigned &number : alone.operands) {
    const ValueType &type = graph.values[number].type;
    if (type.dynamicAxis >= 0)
      return unsupported("no operand's size may depend on data");
    number = operands.size();
    operands.push_back(type);
  }
  KB_ASSIGN(std::vector<ValueType> types,
            inferResults(alone, operands, graph.draft.sizes));
  node.results.resize(types.size());
  for (const ValueType &type : types)
    graph.values.push_back({type, false,
                            static_cast<unsigned>(graph.values.size() -
                                                  graph.draft.inputs.size())});
  graph.draft.nodes.push_back(std::move(node));
  return Error::success();
}

template <typename T> static ArrayRef<T> itemsOf(const kb_argument &argument) {
  return {static_cast<const T *>(argument.data),
          static_cast<size_t>(argument.count)};
}

static Expected<AttrValue> attributeOf(const kb_argument &argument) {
  if (argument.kind == KB_ARGUMENT_INTEGER && argument.data)
    return *static_cast<const int64_t *>(argument.data);
  if (argument.kind == KB_ARGUMENT_REAL && argument.data)
    return *static_cast<const double *>(argument.data);
  if (argument.kind == KB_ARGUMENT_INTEGERS)
    return itemsOf<int64_t>(argument).vec();
  if (argument.kind == KB_ARGUMENT_REALS)
    return itemsOf<double>(argument).vec();
  if (argument.kind == KB_ARGUMENT_STRING)
    return llvm::toStringRef(itemsOf<char>(argument)).str();
  return invalid("'{0}' has no data, or an unknown kind", argument.name);
}

/// The attribute is the formulas' value at the upper bounds.
static Error bindFormulas(const kb_graph &graph, const kb_argument &argument,
                          Node &node) {
  SizeRanges sizes = graph.draft.sizes;
  StringRef text = llvm::toStringRef(itemsOf<char>(argument));
  KB_ASSIGN(Formulas formulas, parseFormulas(text, sizes));
  Shape highest = valuesAt(formulas, highestSteps(sizes));
  if (argument.kind == KB_ARGUMENT_FORMULAS)
    node.attrs[argument.name] = ArrayRef(highest).vec();
  else if (highest.size() == 1)
    node.attrs[argument.name] = highest[0];
  else
    return invalid("'{0}' must be one formula", argument.name);
  if (anyVaries(formulas))
    node.formulas[argument.name] = toString(formulas, sizes);
  return Error::success();
}

/// `isLast` says that no later parameter is given a tensor.
static Error bindTensors(const kb_graph &graph, const Parameter &parameter,
                         ArrayRef<int64_t> numbers, bool isLast, Node &node) {
  bool isList = parameter.kind == Parameter::Kind::TensorList;
  if (!isList && parameter.kind != Parameter::Kind::Tensor)
    return invalid("'{0}' must be known when compiling, so it takes no tensor",
                   parameter.name);
  if (!isList && numbers.size() != 1)
    return invalid("'{0}' takes one tensor, not a list", parameter.name);
  std::vector<int64_t> present;
  for (int64_t number : numbers) {
    present.push_back(!isList || number != -1);
    if (!present.back())
      continue;
    KB_TRY(valueAt(graph, number).takeError());
    node.operands.push_back(number);
  }
  if (isList && (!isLast || present.empty() || llvm::is_contained(present, 0)))
    node.attrs[parameter.name] = present;
  return Error::success();
}

/// Puts named arguments in the order and the form that `Node` describes.
static Expected<Node> bind(const kb_graph &graph, StringRef op,
                           ArrayRef<kb_argument> arguments) {
  const Signature *signature = signatureOf(op);
  if (!signature)
    return unsupported("kb lacks this operator");
  Node node{op.str()};
  std::map<StringRef, ArrayRef<int64_t>> tensors;
  for (const kb_argument &argument : arguments) {
    if (!argument.name || argument.count < 0 ||
        (argument.count > 0 && !argument.data))
      return invalid("an argument has a null pointer or a negative count");
    if (tensors.contains(argument.name) || node.attrs.contains(argument.name))
      return invalid("'{0}' is given twice", argument.name);
    if (argument.kind == KB_ARGUMENT_VALUES) {
      tensors[argument.name] = itemsOf<int64_t>(argument);
      continue;
    }
    if (argument.kind == KB_ARGUMENT_FORMULA ||
        argument.kind == KB_ARGUMENT_FORMULAS) {
      KB_TRY(bindFormulas(graph, argument, node));
      continue;
    }
    KB_ASSIGN(node.attrs[argument.name], attributeOf(argument));
  }
  for (const Parameter &parameter : signature->parameters) {
    if (auto given = tensors.extract(parameter.name))
      KB_TRY(
          bindTensors(graph, parameter, given.mapped(), tensors.empty(), node));
    else if (!tensors.empty() &&
             (parameter.kind == Parameter::Kind::Tensor ||
              parameter.kind == Parameter::Kind::TensorList))
      node.attrs.try_emplace(parameter.name);
  }
  // The definition refuses these, and lists the parameters that it has.
  for (const auto &[name, numbers] : tensors)
    node.attrs.try_emplace(name.str());
  return node;
}

static Error addCall(kb_graph &graph, StringRef op,
                     ArrayRef<kb_argument> arguments, const char *const *dtypes,
                     int32_t wanted) {
  constexpr int32_t kMaxResults = 1 << 16;
  KB_TRY(checkOpen(graph));
  if (wanted < 0 || wanted > kMaxResults)
    return invalid("{0} results are wanted", wanted);
  KB_ASSIGN(Node node, bind(graph, op, arguments));
  node.location = graph.location;
  node.results.resize(wanted);
  for (int32_t place = 0; dtypes && place < wanted; ++place)
    if (dtypes[place]) {
      KB_ASSIGN(node.results[place], dtypeNamed(dtypes[place]));
    }
  return addNode(graph, std::move(node));
}

static Error addOutput(kb_graph &graph, int32_t number, const int64_t *strides,
                       int32_t replaces) {
  KB_TRY(checkOpen(graph));
  KB_ASSIGN(const kb_graph::Value *value, valueAt(graph, number));
  ResultPlace place;
  if (strides)
    place.strides.assign(strides, strides + value->type.spec.shape.size());
  if (replaces != -1) {
    KB_ASSIGN(const kb_graph::Value *input, valueAt(graph, replaces));
    if (!input->isInput || graph.held[input->place])
      return invalid("an output can replace only an input that callers bind");
    place.replaces = input->place;
  }
  graph.draft.results.push_back(number);
  graph.draft.places.push_back(std::move(place));
  return Error::success();
}

static Error parse(StringRef text, StringRef fileName, kb_graph &graph) {
  KB_ASSIGN(std::vector<GraphFunction> functions, parseGraphs(text, fileName));
  if (functions.size() != 1)
    return invalid("{0}: has {1} public functions, must have one", fileName,
                   functions.size());
  GraphFunction &function = functions.front();
  if (function.failure)
    return withContext(fileName, makeError(*function.failure));
  Graph &read = function.graph;
  graph.draft.sizes = read.sizes;
  for (auto [input, bytes] : llvm::zip_equal(read.inputs, function.values))
    KB_TRY(addInput(graph, input, std::move(bytes)));
  if (read.results.empty())
    graph.parsed = std::move(function.module);
  for (Node &node : read.nodes)
    KB_TRY(addNode(graph, node));
  graph.draft.results = read.results;
  graph.draft.places = read.places;
  graph.draft.allowTf32 = read.allowTf32;
  return Error::success();
}

kb_status kb_graph_create(int32_t tf32, kb_graph **graph) {
  if (!graph)
    return reportNull(__func__);
  *graph = new kb_graph{.draft = {.allowTf32 = tf32 != 0}};
  return KB_OK;
}

kb_status kb_graph_parse(const char *text, const char *file_name,
                         kb_graph **graph) {
  KB_ENTER();
  if (!text || !file_name || !graph)
    return reportNull(__func__);
  auto parsed = std::make_unique<kb_graph>();
  kb_status status = report(parse(text, file_name, *parsed));
  *graph = status == KB_OK ? parsed.release() : nullptr;
  return status;
}

void kb_graph_destroy(kb_graph *graph) { delete graph; }

kb_status kb_graph_add_input(kb_graph *graph, const kb_buffer *input,
                             const double *range, const void *data,
                             int32_t *value) {
  if (!graph || !input || !input->name || !input->dtype || !value ||
      (input->rank > 0 && !input->shape))
    return reportNull(__func__);
  *value = static_cast<int32_t>(graph->values.size());
  return report(withContext("input '" + StringRef(input->name) + "'",
                            addInput(*graph, *input, range, data)));
}

static Error addSize(kb_graph &graph, SizeRange size) {
  KB_TRY(checkOpen(graph));
  std::vector<SizeRange> sizes = graph.draft.sizes;
  sizes.push_back(std::move(size));
  KB_TRY(validate(sizes));
  graph.draft.sizes = std::move(sizes);
  return Error::success();
}

kb_status kb_graph_add_size(kb_graph *graph, const char *name, int64_t low,
                            int64_t high, int64_t multiple) {
  if (!graph || !name)
    return reportNull(__func__);
  return report(addSize(*graph, {name, low, high, multiple}));
}

kb_status kb_graph_add_ranged_input(kb_graph *graph, const kb_buffer *input,
                                    const char *shape, const char *strides,
                                    const double *range, int32_t *value) {
  if (!graph || !input || !input->name || !input->dtype || !value || !shape ||
      (input->rank > 0 && !input->shape))
    return reportNull(__func__);
  *value = static_cast<int32_t>(graph->values.size());
  return report(
      withContext("input '" + StringRef(input->name) + "'",
                  addInput(*graph, *input, range, nullptr, shape, strides)));
}

kb_status kb_graph_pad_outputs(kb_graph *graph) {
  if (!graph)
    return reportNull(__func__);
  graph->padsOutputs = true;
  return KB_OK;
}

kb_status kb_graph_add_call(kb_graph *graph, const char *op,
                            const kb_argument *arguments, int32_t num_arguments,
                            const char *const *dtypes, int32_t *num_results,
                            int32_t *first) {
  KB_ENTER();
  if (!graph || !op || !num_results || !first ||
      (num_arguments > 0 && !arguments))
    return reportNull(__func__);
  *first = static_cast<int32_t>(graph->values.size());
  ArrayRef given(arguments, std::max(num_arguments, 0));
  if (Error error = addCall(*graph, op, given, dtypes, *num_results))
    return report(withContext(op, std::move(error)));
  *num_results = static_cast<int32_t>(graph->values.size()) - *first;
  return KB_OK;
}

kb_status kb_graph_set_location(kb_graph *graph, const char *name,
                                const char *file, uint32_t line) {
  if (!graph || !name || !file)
    return reportNull(__func__);
  graph->location = {name, file, line};
  return KB_OK;
}

kb_status kb_graph_value(const kb_graph *graph, int32_t value,
                         kb_buffer *buffer) {
  if (!graph || !buffer)
    return reportNull(__func__);
  Expected<const kb_graph::Value *> found = valueAt(*graph, value);
  if (!found)
    return report(found.takeError());
  *buffer = describe((*found)->type.spec);
  buffer->role = (*found)->isInput ? KB_ROLE_INPUT : KB_ROLE_OUTPUT;
  buffer->count_axis = (*found)->type.dynamicAxis;
  return KB_OK;
}

kb_status kb_graph_value_shape(const kb_graph *graph, int32_t value,
                               const char **text) {
  if (!graph || !text)
    return reportNull(__func__);
  Expected<const kb_graph::Value *> found = valueAt(*graph, value);
  if (!found)
    return report(found.takeError());
  *text = keepText(toString((*found)->type.formulas(), graph->draft.sizes));
  return KB_OK;
}

kb_status kb_graph_add_output(kb_graph *graph, int32_t value,
                              const int64_t *strides, int32_t replaces) {
  if (!graph)
    return reportNull(__func__);
  return report(addOutput(*graph, value, strides, replaces));
}

static Error print(const kb_graph &graph, const char *&text) {
  KB_ASSIGN(GraphModule module, graph.finish());
  KB_ASSIGN(std::string printed, printModule(module));
  text = keepText(std::move(printed));
  return Error::success();
}

kb_status kb_graph_text(const kb_graph *graph, const char **text) {
  KB_ENTER();
  if (!graph || !text)
    return reportNull(__func__);
  return report(print(*graph, *text));
}
