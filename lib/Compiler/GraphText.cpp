// Turns functions of kb.op into Graphs: the reverse of Import.cpp. As plain
// data they can be shrunk, tuned and recorded like any other case.

#include "kb/Compiler/GraphText.h"

#include "kb/Compiler/Job.h"

#include "kb/Analysis/Places.h"
#include "kb/Compiler/MlirText.h"
#include "kb/Ops/Registry.h"
#include "kb/Support/Limits.h"
#include "kb/Support/Words.h"

#include "mlir/IR/TypeUtilities.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringSet.h"

using namespace mlir;
using namespace kb;

static constexpr llvm::StringLiteral kWeightsAttr = "kb.weights";

static std::string placeOf(Location loc) {
  auto file = loc->findInstanceOf<FileLineColLoc>();
  return file ? llvm::formatv("line {0}", file.getLine()).str() : "a line";
}

static std::optional<int64_t> integerOf(Attribute attr) {
  auto integer = dyn_cast<IntegerAttr>(attr);
  if (!integer)
    return std::nullopt;
  if (integer.getType().isInteger(1) || integer.getType().isUnsignedInteger())
    return integer.getValue().tryZExtValue();
  return integer.getValue().trySExtValue();
}

static std::optional<double> realOf(Attribute attr) {
  if (auto real = dyn_cast<FloatAttr>(attr))
    return real.getValueAsDouble();
  std::optional<int64_t> integer = integerOf(attr);
  return integer ? std::optional(static_cast<double>(*integer)) : std::nullopt;
}

static std::optional<AttrValue> valueOf(Attribute attr) {
  if (isa<UnitAttr>(attr))
    return AttrValue();
  if (auto text = dyn_cast<StringAttr>(attr))
    return text.str();
  if (std::optional<int64_t> integer = integerOf(attr))
    return *integer;
  if (std::optional<double> real = realOf(attr))
    return *real;
  auto list = dyn_cast<ArrayAttr>(attr);
  if (!list)
    return std::nullopt;
  std::vector<int64_t> integers;
  std::vector<double> reals;
  for (Attribute item : list) {
    std::optional<double> real = realOf(item);
    if (!real)
      return std::nullopt;
    reals.push_back(*real);
    if (std::optional<int64_t> integer = integerOf(item))
      integers.push_back(*integer);
  }
  return integers.size() == list.size() ? AttrValue(integers)
                                        : AttrValue(reals);
}

static std::optional<TensorSpec> staticSpecOf(Type type) {
  auto tensor = dyn_cast<RankedTensorType>(type);
  if (!tensor || !tensor.hasStaticShape() || !dtypeOf(tensor.getElementType()))
    return std::nullopt;
  return specOf(tensor);
}

/// Attributes of other dialects are no concern of kb's, unless they are slips.
static Error checkAttrNames(DictionaryAttr attrs, ArrayRef<StringRef> known) {
  for (NamedAttribute attr :
       attrs ? attrs.getValue() : ArrayRef<NamedAttribute>()) {
    StringRef name = attr.getName();
    std::string meant = hint(name, known);
    if (!llvm::is_contained(known, name) &&
        (name.starts_with("kb.") || !meant.empty()))
      return invalid("the attribute {0} must be one of {1}{2}", quote(name),
                     llvm::join(known, ", "), meant);
  }
  return Error::success();
}

namespace {
class FunctionReader {
public:
  FunctionReader(func::FuncOp function, ArrayRef<StringRef> lines,
                 GraphFunction &out)
      : function(function), lines(lines), out(out) {}
  Error read();

private:
  std::string uniqueName(Attribute given, StringRef otherwise);
  StringRef spellingOf(BlockArgument argument) const;
  Error readInput(BlockArgument argument);
  Error readNode(Operation &op);
  Error checkResultTypes(CallOp call, const Node &node);

  func::FuncOp function;
  ArrayRef<StringRef> lines;
  GraphFunction &out;
  llvm::DenseMap<Value, unsigned> numbers;
  llvm::StringSet<> names;
};
} // namespace

std::string FunctionReader::uniqueName(Attribute given, StringRef otherwise) {
  auto text = dyn_cast_or_null<StringAttr>(given);
  std::string name = text ? text.str() : otherwise.str();
  if (name.empty() || names.contains(name))
    name += "_" + std::to_string(names.size());
  names.insert(name);
  return name;
}

/// Gives "x" for `%x`. The parser keeps only the place of a name.
StringRef FunctionReader::spellingOf(BlockArgument argument) const {
  auto file = dyn_cast<FileLineColLoc>(argument.getLoc());
  if (!file || file.getLine() - 1 >= lines.size())
    return "input";
  StringRef rest = lines[file.getLine() - 1].substr(file.getColumn() - 1);
  if (!rest.consume_front("%"))
    return "input";
  return rest.take_while([](char c) { return llvm::isAlnum(c) || c == '_'; });
}

Error FunctionReader::readInput(BlockArgument argument) {
  unsigned place = argument.getArgNumber();
  std::string name =
      uniqueName(function.getArgAttr(place, kNameAttr), spellingOf(argument));
  std::optional<TensorSpec> spec = staticSpecOf(argument.getType());
  if (!spec)
    return unsupported("the argument '{0}' must be a tensor with a static "
                       "shape and one of kb's element types",
                       name);
  KB_TRY(withContext("the argument '" + name + "'", spec->validate()));
  numbers.try_emplace(argument, place);
  Attribute constant = function.getArgAttr(place, kConstantAttr);
  if (constant && !isa<UnitAttr>(constant))
    return invalid("{0} of '{1}' must have no value", kConstantAttr, name);
  out.graph.inputs.push_back({name, *spec, constant != nullptr});
  auto &range = out.ranges.emplace_back();
  Attribute attr = function.getArgAttr(place, kRangeAttr);
  if (!attr)
    return Error::success();
  if (auto list = dyn_cast<ArrayAttr>(attr); list && list.size() == 2)
    range = {realOf(list[0]).value_or(NAN), realOf(list[1]).value_or(NAN)};
  if (!range || !(-0x1p53 <= range->first && range->first < range->second &&
                  range->second <= 0x1p53))
    return invalid("{0} of '{1}' must be [low, high], with -2^53 <= low < high "
                   "<= 2^53",
                   kRangeAttr, name);
  return Error::success();
}

Error FunctionReader::checkResultTypes(CallOp call, const Node &node) {
  Block scratch;
  OpBuilder aside(call.getContext());
  aside.setInsertionPointToEnd(&scratch);
  KB_ASSIGN(Values results,
            expandCall(aside, call.getLoc(), node.op, call.getInputs(),
                       call.getParamsAttr(), node.results));
  for (auto [given, written] : llvm::zip(results, call.getResults()))
    if (given.getType() != written.getType())
      return invalid("{0} gives {1}, not {2}", node.op, given.getType(),
                     written.getType());
  return Error::success();
}

Error FunctionReader::readNode(Operation &op) {
  auto call = dyn_cast<CallOp>(op);
  if (!call)
    return unsupported("a graph may hold only kb.op, not {0}",
                       op.getName().getStringRef());
  if (call.getNumResults() == 0)
    return invalid("a kb.op must have a result");
  Node &node = out.graph.nodes.emplace_back();
  node.op = call.getCallee();
  for (Value operand : call.getInputs())
    node.operands.push_back(numbers.at(operand));
  if (DictionaryAttr params = call.getParamsAttr())
    for (NamedAttribute param : params) {
      std::optional<AttrValue> value = valueOf(param.getValue());
      if (!value)
        return invalid("'{0}' must be a number, a string or a list of numbers",
                       param.getName().getValue());
      node.attrs[param.getName().str()] = *value;
    }
  for (Value result : call.getResults()) {
    node.results.push_back(dtypeOf(getElementTypeOrSelf(result.getType())));
    numbers.try_emplace(result, numbers.size());
  }
  return checkResultTypes(call, node);
}

Error FunctionReader::read() {
  if (!function.getBody().hasOneBlock() || function.getNumResults() == 0 ||
      !isa<func::ReturnOp>(function.front().back()))
    return invalid("the function must have one block, and return a tensor");
  if (function.getNumArguments() > kMaxNodes ||
      llvm::hasNItemsOrMore(function.front(), kMaxNodes + 2))
    return invalid("a graph must have at most {0} nodes, and as many inputs",
                   kMaxNodes);
  for (unsigned place = 0; place < function.getNumArguments(); ++place)
    KB_TRY(checkAttrNames(function.getArgAttrDict(place),
                          {kNameAttr, kRangeAttr, kConstantAttr}));
  for (unsigned place = 0; place < function.getNumResults(); ++place)
    KB_TRY(checkAttrNames(function.getResultAttrDict(place),
                          {kNameAttr, kStridesAttr, kReplacesAttr}));
  for (BlockArgument argument : function.getArguments())
    KB_TRY(readInput(argument));
  for (Operation &op : function.front().without_terminator())
    KB_TRY(withContext(placeOf(op.getLoc()), readNode(op)));
  for (auto [place, result] : llvm::enumerate(yieldedBy(function.front()))) {
    out.graph.results.push_back(numbers.at(result));
    if (std::optional<TensorSpec> spec = staticSpecOf(result.getType()))
      out.results.push_back(
          {uniqueName(function.getResultAttr(place, kNameAttr),
                      "output" + std::to_string(place)),
           *spec});
  }
  if (out.results.size() != out.graph.results.size())
    out.results.clear();
  KB_ASSIGN(std::vector<ResultPlace> places, placesOf(function));
  if (llvm::any_of(places, [](const ResultPlace &place) {
        return !place.strides.empty() || place.replaces;
      }))
    out.graph.places = std::move(places);
  return Error::success();
}

Expected<std::vector<GraphFunction>> kb::parseGraphs(StringRef bytes,
                                                     StringRef fileName) {
  KB_ASSIGN(std::string text, mlirText(bytes, fileName));
  Job job{Target()};
  job.isTraced = true;
  KB_TRY(job.parse(text, fileName));
  SmallVector<StringRef> lines;
  StringRef(text).split(lines, '\n');
  Attribute weights = job.module.get()->getAttr(kWeightsAttr);
  if (weights && !isa<StringAttr>(weights))
    return invalid("{0}: {1} must be a file's name", fileName, kWeightsAttr);
  std::vector<GraphFunction> graphs;
  for (auto function : job.module->getOps<func::FuncOp>()) {
    if (!function.isPublic())
      continue;
    GraphFunction &out = graphs.emplace_back();
    out.name = function.getName();
    if (weights)
      out.weights = cast<StringAttr>(weights).str();
    out.graph.allowTf32 = job.module.get()->hasAttr(kTf32Attr);
    if (Error error = FunctionReader(function, lines, out).read())
      out.failure = takeFailure(std::move(error));
  }
  if (graphs.empty())
    return invalid("{0}: has no public function", fileName);
  return graphs;
}
