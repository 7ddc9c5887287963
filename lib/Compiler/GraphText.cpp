// Checks each function of a file, and gives it a module of its own.

#include "kb/Compiler/GraphText.h"

#include "kb/Analysis/Extents.h"
#include "kb/Compiler/Job.h"

#include "kb/Analysis/Locations.h"
#include "kb/Analysis/Lowerable.h"
#include "kb/Analysis/Places.h"
#include "kb/Compiler/MlirText.h"
#include "kb/Ops/Registry.h"
#include "kb/Support/Limits.h"
#include "kb/Support/Words.h"
#include "kb/Transforms/GraphKnobs.h"
#include "kb/Transforms/ImportLinalg.h"

#include "mlir/IR/TypeUtilities.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringSet.h"

using namespace mlir;
using namespace kb;

static constexpr llvm::StringLiteral kWeightsAttr = "kb.weights";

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

static SourceLocation sourceOf(Location loc) {
  SourceLocation source;
  if (auto named = dyn_cast<NameLoc>(loc))
    source.name = named.getName().str();
  if (auto file = loc->findInstanceOf<FileLineColLoc>()) {
    source.file = file.getFilename().str();
    source.line = file.getLine();
  }
  return source;
}

namespace {
class FunctionReader {
public:
  FunctionReader(func::FuncOp function, StringRef fileName,
                 ArrayRef<StringRef> lines, GraphFunction &out)
      : function(function), fileName(fileName), lines(lines), out(out) {}
  Error read();

private:
  Error at(Location loc, Error error) const;
  std::string uniqueName(Attribute given, StringRef otherwise);
  StringRef spellingOf(BlockArgument argument) const;
  Error readValue(BlockArgument argument, Attribute value);
  Error nameArguments();
  Expected<std::string> readFormulas(Attribute attr) const;
  Error readInput(BlockArgument argument);
  Error readCall(CallOp call);
  Error readResults();

  func::FuncOp function;
  StringRef fileName;
  /// None for bytecode.
  ArrayRef<StringRef> lines;
  GraphFunction &out;
  llvm::DenseMap<Value, unsigned> numbers;
  llvm::StringSet<> names;
};
} // namespace

/// A case's message names its file already.
Error FunctionReader::at(Location loc, Error error) const {
  if (!error)
    return error;
  auto file = dyn_cast<FileLineColLoc>(loc);
  std::string place = file && file.getFilename() == fileName
                          ? "line " + std::to_string(file.getLine())
                          : describeLocation(loc);
  return place.empty() ? std::move(error)
                       : withContext(place, std::move(error));
}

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
  if (!file || file.getFilename() != fileName ||
      file.getLine() - 1 >= lines.size())
    return "input";
  StringRef rest = lines[file.getLine() - 1].substr(file.getColumn() - 1);
  if (!rest.consume_front("%"))
    return "input";
  return rest.take_while([](char c) { return llvm::isAlnum(c) || c == '_'; });
}

Error FunctionReader::readValue(BlockArgument argument, Attribute value) {
  std::optional<std::string> &bytes = out.values.emplace_back();
  if (!value)
    return Error::success();
  auto elements = dyn_cast<ElementsAttr>(value);
  if (!elements || elements.getType() != argument.getType() ||
      !function.getArgAttr(argument.getArgNumber(), kConstantAttr))
    return invalid("{0} must be a tensor of the type of a constant argument",
                   kValueAttr);
  TensorSpec spec = specOf(argument.getType());
  KB_TRY(spec.validate());
  if (std::cmp_greater(spec.storageBytes(), kMaxFileBytes))
    return invalid("a constant must have at most {0} MiB", kMaxFileBytes >> 20);
  bytes = bytesOfValue(value);
  if (bytes && std::ssize(*bytes) != spec.storageBytes())
    return invalid("the constant has {0} bytes, must have {1}", bytes->size(),
                   spec.storageBytes());
  return Error::success();
}

/// Sets all at once, since setting one attribute copies the whole list.
Error FunctionReader::nameArguments() {
  Builder builder(function);
  SmallVector<DictionaryAttr> all;
  for (BlockArgument argument : function.getArguments()) {
    DictionaryAttr given = function.getArgAttrDict(argument.getArgNumber());
    KB_TRY(checkAttrNames(given, {kNameAttr, kRangeAttr, kConstantAttr,
                                  kValueAttr, kShapeAttr, kLiveStridesAttr}));
    NamedAttrList attrs(given);
    KB_TRY(at(argument.getLoc(), readValue(argument, attrs.erase(kValueAttr))));
    attrs.set(kNameAttr, builder.getStringAttr(uniqueName(
                             attrs.get(kNameAttr), spellingOf(argument))));
    all.push_back(attrs.getDictionary(builder.getContext()));
  }
  function.setAllArgAttrs(all);
  return Error::success();
}

Expected<std::string> FunctionReader::readFormulas(Attribute attr) const {
  KB_ASSIGN(Formulas formulas, formulasOf(attr, out.graph.sizes));
  return toString(formulas, out.graph.sizes);
}

Error FunctionReader::readInput(BlockArgument argument) {
  DictionaryAttr attrs = function.getArgAttrDict(argument.getArgNumber());
  numbers.try_emplace(argument, numbers.size());
  GraphInput &input = out.graph.inputs.emplace_back();
  input = {attrs.getAs<StringAttr>(kNameAttr).str(), specOf(argument.getType()),
           attrs.contains(kConstantAttr)};
  if (input.constant && !attrs.getAs<UnitAttr>(kConstantAttr))
    return invalid("{0} of '{1}' must have no value", kConstantAttr,
                   input.name);
  KB_ASSIGN(input.shape, readFormulas(attrs.get(kShapeAttr)));
  KB_ASSIGN(input.strides, readFormulas(attrs.get(kLiveStridesAttr)));
  if (!attrs.contains(kRangeAttr))
    return Error::success();
  double low = NAN, high = NAN;
  if (auto list = attrs.getAs<ArrayAttr>(kRangeAttr);
      list && list.size() == 2) {
    low = realOf(list[0]).value_or(NAN);
    high = realOf(list[1]).value_or(NAN);
  }
  if (!(-0x1p53 <= low && low < high && high <= 0x1p53))
    return invalid("{0} of '{1}' must be [low, high], with -2^53 <= low < high "
                   "<= 2^53",
                   kRangeAttr, input.name);
  input.range = {low, high};
  return Error::success();
}

Error FunctionReader::readCall(CallOp call) {
  Node &node = out.graph.nodes.emplace_back();
  node.op = call.getCallee();
  node.location = sourceOf(call.getLoc());
  for (Value operand : call.getInputs())
    node.operands.push_back(numbers.lookup(operand));
  for (NamedAttribute param : NamedAttrList(call.getParamsAttr())) {
    std::optional<AttrValue> value = valueOf(param.getValue());
    if (!value)
      return invalid("'{0}' must be a number, a string or a list of numbers",
                     param.getName().getValue());
    node.attrs[param.getName().str()] = *value;
  }
  for (NamedAttribute param :
       NamedAttrList(call->getAttrOfType<DictionaryAttr>(kFormulasAttr))) {
    KB_ASSIGN(node.formulas[param.getName().str()],
              readFormulas(param.getValue()));
  }
  for (Value result : call.getResults()) {
    node.results.push_back(dtypeOf(getElementTypeOrSelf(result.getType())));
    numbers.try_emplace(result, numbers.size());
  }
  return checkCall(call);
}

Error FunctionReader::readResults() {
  SmallVector<DictionaryAttr> all;
  for (auto [place, result] : llvm::enumerate(yieldedBy(function.front()))) {
    DictionaryAttr given = function.getResultAttrDict(place);
    KB_TRY(checkAttrNames(given, {kNameAttr, kStridesAttr, kReplacesAttr,
                                  kShapeAttr, kLiveStridesAttr, kPaddedAttr}));
    NamedAttrList attrs(given);
    if (cast<ShapedType>(result.getType()).hasStaticShape())
      out.results.push_back(
          {uniqueName(attrs.get(kNameAttr), "output" + std::to_string(place)),
           specOf(result.getType())});
    if (StringAttr name = resultNameOf(result); name && !attrs.get(kNameAttr))
      attrs.set(kNameAttr, name);
    all.push_back(attrs.getDictionary(function.getContext()));
    out.graph.results.push_back(numbers.lookup(result));
  }
  function.setAllResultAttrs(all);
  if (out.results.size() != all.size())
    out.results.clear();
  return placesOf(function).moveInto(out.graph.places);
}

Error FunctionReader::read() {
  if (!function.getBody().hasOneBlock() || function.getNumResults() == 0)
    return invalid("the function must have one block, and return a tensor");
  if (function.getNumArguments() > kMaxNodes ||
      llvm::hasNItemsOrMore(function.front(), kMaxNodes + 2))
    return invalid("a graph must have at most {0} nodes, and as many inputs",
                   kMaxNodes);
  for (auto launch : function.getOps<kbt::LaunchOp>())
    return at(launch.getLoc(),
              unsupported("a scheduled kernel has no reference; give this file "
                          "to --from, beside the case that it came from"));
  if (std::optional<Refusal> refusal = importLinalg(function))
    return at(refusal->location, makeError(refusal->failure));
  KB_ASSIGN(out.graph.sizes, sizeRangesOf(function));
  KB_TRY(nameArguments());
  if (std::optional<Refusal> refusal = whyNotLowerable(function))
    return at(refusal->location, makeError(refusal->failure));
  for (BlockArgument argument : function.getArguments())
    KB_TRY(readInput(argument));
  for (CallOp call : function.getOps<CallOp>())
    KB_TRY(at(call.getLoc(), readCall(call)));
  KB_TRY(readResults());
  if (!llvm::all_of(function.front().without_terminator(),
                    llvm::IsaPred<CallOp>))
    out.graph = {.inputs = std::move(out.graph.inputs),
                 .sizes = std::move(out.graph.sizes)};
  return Error::success();
}

/// Moves `function` out of its file's module.
static GraphModule isolate(const Job &file, func::FuncOp function,
                           bool allowTf32) {
  Job job = file.sibling();
  if (allowTf32)
    job.module.get()->setAttr(kTf32Attr, UnitAttr::get(function.getContext()));
  if (Attribute sizes = function->getParentOp()->getAttr(kSizesAttr))
    job.module.get()->setAttr(kSizesAttr, sizes);
  if (Attribute knobs = file.module.get()->getAttr(kKnobsAttr))
    job.module.get()->setAttr(kKnobsAttr, knobs);
  function->remove();
  function.setName("main");
  job.module->push_back(function);
  return {job.bytecode()};
}

static Expected<std::vector<GraphFunction>>
readGraphs(StringRef text, StringRef fileName, bool allowTf32) {
  Job job{Target()};
  job.isUsers = true;
  KB_TRY(job.parse(text, fileName));
  SmallVector<StringRef> lines;
  if (!isMlirBytecode(text))
    text.split(lines, '\n');
  Attribute weights = job.module.get()->getAttr(kWeightsAttr);
  if (weights && !isa<StringAttr>(weights))
    return invalid("{0}: {1} must be a file's name", fileName, kWeightsAttr);
  if (Attribute given = job.module.get()->getAttr(kKnobsAttr)) {
    auto knobs = dyn_cast<DictionaryAttr>(given);
    if (!knobs || !llvm::all_of(knobs, [](NamedAttribute knob) {
          return isa<BoolAttr>(knob.getValue());
        }))
      return invalid("{0}: {1} must be a dictionary of true and false",
                     fileName, kKnobsAttr);
  }
  allowTf32 |= job.module.get()->hasAttr(kTf32Attr);
  std::vector<GraphFunction> graphs;
  for (auto function : llvm::to_vector(job.module->getOps<func::FuncOp>())) {
    if (!function.isPublic() || kbt::gridOf(function))
      continue;
    GraphFunction &out = graphs.emplace_back();
    out.name = function.getName();
    if (weights)
      out.weights = cast<StringAttr>(weights).str();
    if (Error error = FunctionReader(function, fileName, lines, out).read())
      out.failure = takeFailure(std::move(error));
    else
      out.module = isolate(job, function, allowTf32);
    out.graph.allowTf32 = allowTf32;
  }
  if (graphs.empty())
    return invalid("{0}: has no public function", fileName);
  return graphs;
}

Expected<std::vector<GraphFunction>>
kb::parseGraphs(StringRef bytes, StringRef fileName, bool allowTf32) {
  KB_ASSIGN(std::string text, mlirText(bytes, fileName));
  if (isMlirBytecode(text))
    KB_TRY(withContext(fileName, soundBytecode(bytes).moveInto(text)));
  return guarded([&] { return readGraphs(text, fileName, allowTf32); });
}
