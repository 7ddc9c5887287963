// A trace's rows as they stand, for callers that hand them to PyTorch.

#include "Json.h"
#include "TraceCall.h"
#include "TraceLayout.h"
#include "kb/Support/Text.h"
#include "kb/Support/Words.h"
#include "kb/Workload/FillJson.h"
#include "kb/Workload/Pasted.h"
#include "kb/Workload/Reader.h"

using namespace kb;
using namespace kb::reader;

static Json toJson(const Argument &argument) {
  if (const TensorSpec &spec = argument.spec;
      argument.kind == Argument::Kind::Tensor)
    return {{"shape", ArrayRef(spec.shape).vec()},
            {"dtype", toString(spec.dtype).str()}};
  if (argument.kind == Argument::Kind::List) {
    Json items = Json::array();
    for (const Argument &item : argument.items)
      items.push_back(toJson(item));
    return items;
  }
  if (const auto *integer = std::get_if<int64_t>(&argument.value))
    return argument.isWord ? Json(*integer != 0) : Json(*integer);
  if (const auto *text = std::get_if<std::string>(&argument.value))
    return argument.isWord ? Json{{"symbol", *text}} : Json(*text);
  const auto *real = std::get_if<double>(&argument.value);
  return real ? Json{{"real", numberToJson(*real)}} : Json();
}

static Error addRow(const TraceRow &row, Json &rows) {
  if (!row.problem.empty())
    return makeError({ErrorKind::Invalid, row.problem});
  KB_ASSIGN(int64_t calls, parseCalls(row.calls));
  Json &json = rows.emplace_back(Json{{"line", row.line},
                                      {"op", row.op},
                                      {"calls", calls},
                                      {"args", row.args}});
  Expected<TraceCall> call = parseCall(row.args);
  if (!call) {
    json["problem"] = takeFailure(call.takeError()).message;
    return Error::success();
  }
  json["positional"] =
      toJson({.kind = Argument::Kind::List, .items = call->positional});
  Json &keywords = json["keywords"] = Json::object();
  for (const auto &[name, argument] : call->keywords)
    keywords[name] = toJson(argument);
  return Error::success();
}

Expected<std::string> kb::traceRowsAsJson(StringRef bytes) {
  KB_ASSIGN(std::string text, recoverPasted(bytes));
  std::optional<TraceLayout> layout;
  for (Lines lines(text); !layout && lines.next();)
    layout = layoutOf(lines.line());
  if (!layout)
    return invalid("is no trace, which has the columns 'operator name' and "
                   "'args', or lines of 'Operator:' and 'cnt:'");
  Json rows = Json::array();
  auto add = [&](const TraceRow &row) {
    return withContext("line " + llvm::Twine(row.line), addRow(row, rows));
  };
  KB_TRY(forEachRow(text, *layout, add, [](const std::string &) {}));
  return rows.dump(-1, ' ', false, Json::error_handler_t::replace);
}
