// Turns the rows of a trace into workloads.

#include "Binding.h"
#include "Domains.h"
#include "Readers.h"
#include "TraceCall.h"
#include "kb/Support/Words.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/Path.h"

#include <cmath>

using namespace kb;
using namespace kb::reader;

using Kind = Parameter::Kind;

/// With `kMaxCases` rows of these, a sum of calls still fits 64 bits.
static constexpr double kMaxCalls = 1e12;
static constexpr size_t kMaxTensors = 2000000;
static constexpr size_t kMaxListedBytes = size_t(512) << 20;

static Expected<AttrValue> toAttr(const Argument &argument, StringRef name) {
  if (argument.kind == Argument::Kind::Value)
    return argument.value;
  std::vector<int64_t> integers;
  std::vector<double> numbers;
  for (const Argument &item : argument.items) {
    if (const auto *integer = std::get_if<int64_t>(&item.value)) {
      integers.push_back(*integer);
      numbers.push_back(static_cast<double>(*integer));
    } else if (const auto *real = std::get_if<double>(&item.value)) {
      numbers.push_back(*real);
    }
  }
  if (argument.kind == Argument::Kind::Tensor ||
      numbers.size() != argument.items.size())
    return invalid("the argument {0} must be a value or a list of numbers",
                   quote(name));
  if (integers.size() == numbers.size())
    return AttrValue(std::move(integers));
  return AttrValue(std::move(numbers));
}

static Error bind(const Parameter &parameter, const Argument &argument,
                  Binding &binding) {
  bool isTensor = argument.kind == Argument::Kind::Tensor;
  bool isList = argument.kind == Argument::Kind::List;
  if (parameter.kind == Kind::Tensor && isTensor) {
    binding.tensors.push_back({argument.spec, {}});
  } else if (parameter.kind == Kind::TensorList && isList) {
    for (const Argument &item : argument.items) {
      binding.present.push_back(item.kind == Argument::Kind::Tensor ? 1 : 0);
      if (item.kind == Argument::Kind::Value &&
          std::holds_alternative<std::monostate>(item.value))
        continue;
      if (item.kind != Argument::Kind::Tensor)
        return unsupported("the list {0} holds something besides tensors",
                           quote(parameter.name));
      binding.tensors.push_back({item.spec, {}});
    }
  } else if (parameter.kind == Kind::Constant && isTensor) {
    return unsupported("the argument {0} decides a shape, and a trace does not "
                       "give a tensor's values",
                       quote(parameter.name));
  } else {
    KB_ASSIGN(binding.value, toAttr(argument, parameter.name));
  }
  return Error::success();
}

static Error bindCall(const Signature &signature, const TraceCall &call,
                      Workload &workload) {
  ArrayRef<Parameter> parameters = signature.parameters;
  if (call.positional.size() > parameters.size())
    return invalid("'args' has {0} arguments, but {1} takes at most {2}",
                   call.positional.size(), signature.name, parameters.size());
  std::vector<Binding> bindings(parameters.size());
  for (auto [place, argument] : llvm::enumerate(call.positional))
    KB_TRY(bind(parameters[place], argument, bindings[place]));
  std::map<std::string, AttrValue> others;
  for (const auto &[name, argument] : call.keywords) {
    size_t place =
        llvm::find_if(parameters,
                      [&](const Parameter &p) { return p.name == name; }) -
        parameters.begin();
    if (place < call.positional.size())
      return invalid("'args' gives {0} both by position and by name",
                     quote(name));
    if (place < parameters.size()) {
      KB_TRY(bind(parameters[place], argument, bindings[place]));
    } else {
      KB_ASSIGN(others[name], toAttr(argument, name));
    }
  }
  return buildCall(signature, std::move(bindings), std::move(others), workload);
}

/// Whether `--op wanted` selects the rows of `op`.
static bool selects(StringRef wanted, StringRef op) {
  StringRef bare = withoutDomain(wanted);
  if (bare.size() != wanted.size() && !wanted.contains_insensitive("aten"))
    return op.equals_insensitive(wanted);
  op = withoutDomain(op);
  if (!bare.contains('.'))
    return op.split('.').first.equals_insensitive(bare);
  op.consume_back(".default");
  bare.consume_back_insensitive(".default");
  return op.equals_insensitive(bare);
}

/// Gives "1200" for "1,200", "1 200" and "1'200".
static std::string withoutGrouping(StringRef text) {
  std::string digits = text.str();
  for (size_t end = digits.size();
       end > 4 && StringRef(", '").contains(digits[end - 4]) &&
       llvm::all_of(text.substr(end - 3, 3), llvm::isDigit);
       end -= 4)
    digits.erase(end - 4, 1);
  return digits;
}

Expected<int64_t> reader::parseCalls(StringRef text) {
  if (auto [whole, rest] = text.split('.'); whole.size() <= 3 &&
                                            rest.size() == 3 &&
                                            llvm::all_of(rest, llvm::isDigit))
    return invalid("the count of calls is {0}, whose point may mark thousands "
                   "or decimals; leave it out",
                   quote(text));
  double calls = 0;
  if (text.size() > 64 || StringRef(withoutGrouping(text)).getAsDouble(calls) ||
      calls != std::trunc(calls) || calls < 0 || calls > kMaxCalls)
    return invalid(
        "the count of calls is {0}, must be an integer in [0, 10^12]",
        quote(text));
  return static_cast<int64_t>(calls);
}

namespace {
class TraceReader {
public:
  explicit TraceReader(const Source &source) : source(source) {
    if (source.path != "-")
      defaultModel = llvm::sys::path::stem(source.path);
    defaultModel.consume_back("_training");
  }

  Expected<WorkloadFile> read(TraceLayout layout) {
    KB_TRY(forEachRow(
        source.text, layout, [&](const TraceRow &row) { return add(row); },
        [&](const std::string &message) {
          file.warnings.push_back(fileLabel(source.path) + ": " + message);
        }));
    if (rows == 0)
      return invalid("the trace has no rows");
    mergeEqualRows(file.workloads);
    KB_TRY(chooseFills());
    return std::move(file);
  }

private:
  /// After equal rows have merged, since some fills list a plane of values.
  Error chooseFills() {
    size_t listedBytes = 0;
    for (Workload &workload : file.workloads) {
      if (workload.failure)
        continue;
      workload.fills = fillsForTrace(workload.graph);
      for (const Fill &fill : workload.fills)
        listedBytes += fill.values.size();
      if (listedBytes > kMaxListedBytes)
        return invalid("line {0}: the indices of a trace's pools must take at "
                       "most {1} MiB",
                       workload.line, kMaxListedBytes >> 20);
    }
    return Error::success();
  }

  Error add(const TraceRow &row) {
    if (++rows > kMaxCases || tensors > kMaxTensors)
      return invalid("line {0}: a trace must have at most {1} rows and {2} "
                     "tensors",
                     row.line, kMaxCases, kMaxTensors);
    // A row too broken to show its operator may be one of those selected.
    if (!source.op.empty() && !row.op.empty() && !selects(source.op, row.op))
      return Error::success();
    Workload &workload = file.workloads.emplace_back();
    workload.file = source.path;
    workload.line = row.line;
    workload.name = "line-" + std::to_string(row.line);
    if (Error error = readRow(row, workload))
      workload.failure = takeFailure(std::move(error));
    tensors += workload.fills.size();
    return Error::success();
  }

  Error readRow(const TraceRow &row, Workload &workload) {
    OperatorChoice choice = source.operators.choose(row.op);
    workload.op = choice.name;
    if (!row.problem.empty())
      return makeError({ErrorKind::Invalid, row.problem});
    KB_ASSIGN(int64_t calls, parseCalls(row.calls));
    KB_ASSIGN(TraceCall call, parseCall(row.args));
    workload.name = nameCall(row.op, call);
    workload.models = {
        {row.model.empty() ? defaultModel.str() : row.model, calls}};
    if (!choice.signature)
      return makeError(choice.failure);
    Error error = bindCall(*choice.signature, call, workload);
    StringRef asked = withoutDomain(row.op);
    asked.consume_back(".default");
    if (!error || asked.equals_insensitive(withoutDomain(choice.name)))
      return error;
    // The row may be right for its own overload, whose schema kb does not have.
    return unsupported("the overload {0} is unknown: {1}{2}", quote(row.op),
                       takeFailure(std::move(error)).message,
                       source.operators.overloadHint(row.op));
  }

  const Source &source;
  StringRef defaultModel;
  WorkloadFile file;
  size_t rows = 0;
  size_t tensors = 0;
};
} // namespace

Expected<WorkloadFile> reader::readTrace(const Source &source,
                                         TraceLayout layout) {
  return TraceReader(source).read(layout);
}
