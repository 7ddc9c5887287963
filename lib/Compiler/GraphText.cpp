// Turns functions of kb.op into Graphs: the reverse of Import.cpp. As plain
// data they can be shrunk, tuned and recorded like any other case.

#include "kb/Compiler/GraphText.h"

#include "Job.h"

#include "kb/Ops/Registry.h"

#include "mlir/IR/TypeUtilities.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringSet.h"
#include "llvm/Support/Regex.h"

using namespace mlir;
using namespace kb;

static constexpr llvm::StringLiteral kRangeAttr = "kb.range";

bool kb::looksLikeMlir(StringRef text) {
  text.consume_front("\xEF\xBB\xBF");
  for (text = text.ltrim(); text.starts_with("//");)
    text = text.split('\n').second.ltrim();
  llvm::Regex opening(
      R"(^(func\.func|(builtin\.)?module *([{@]|attributes))"
      R"(|"builtin\.module"|"func\.func"|[#!][[:alnum:]_]+ *=))");
  return opening.match(text.take_front(200));
}

/// MLIR's parser recurses with no limit of its own, on brackets and on signs.
static bool nestsTooDeeply(StringRef text) {
  constexpr int kMaxDepth = 200;
  int depth = 0, signs = 0;
  for (size_t at = 0; at < text.size() && depth + signs <= kMaxDepth; ++at) {
    StringRef rest = text.drop_front(at);
    if (rest.starts_with("//")) {
      at += std::min(rest.find_first_of("\r\n"), rest.size());
    } else if (rest[0] == '"') {
      for (++at; at < text.size() && text[at] != '"'; ++at)
        at += text[at] == '\\';
    } else if (rest.starts_with("->")) {
      ++at;
    } else if (!llvm::isSpace(rest[0])) {
      signs = rest[0] == '-' ? signs + 1 : 0;
      depth += StringRef("([{<").contains(rest[0]);
      depth -= depth > 0 && StringRef(")]}>").contains(rest[0]);
    }
  }
  return depth + signs > kMaxDepth;
}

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
  out.graph.inputs.push_back({name, *spec});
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
  return Error::success();
}

Expected<std::vector<GraphFunction>> kb::parseGraphs(StringRef text,
                                                     StringRef fileName) {
  text.consume_front("\xEF\xBB\xBF");
  if (nestsTooDeeply(text))
    return invalid("{0}: is nested too deeply", fileName);
  Job job{Target()};
  job.isTraced = true;
  KB_TRY(job.parse(text, fileName));
  SmallVector<StringRef> lines;
  text.split(lines, '\n');
  std::vector<GraphFunction> graphs;
  for (auto function : job.module->getOps<func::FuncOp>()) {
    if (!function.isPublic())
      continue;
    GraphFunction &out = graphs.emplace_back();
    out.name = function.getName();
    out.graph.allowTf32 = job.module.get()->hasAttr(kTf32Attr);
    if (Error error = FunctionReader(function, lines, out).read())
      out.failure = takeFailure(std::move(error));
  }
  if (graphs.empty())
    return invalid("{0}: has no public function", fileName);
  return graphs;
}
