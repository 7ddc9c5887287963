#include "TraceLayout.h"

#include "TraceTable.h"

#include "kb/Support/Words.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/StringExtras.h"

using namespace kb;
using namespace kb::reader;

static constexpr size_t kMaxOperatorLength = 200;

bool reader::isOperatorName(StringRef word) {
  return (word.starts_with_insensitive("aten.") ||
          word.ends_with(".default")) &&
         llvm::all_of(word, [](char c) {
           return llvm::isAlnum(c) || c == '_' || c == '.';
         });
}

/// Takes "label:" from the front of `line`.
static bool consumeLabel(StringRef &line, StringRef label) {
  auto [head, tail] = line.split(':');
  if (head.size() == line.size() || !head.trim().equals_insensitive(label))
    return false;
  line = tail.trim();
  return true;
}

std::optional<TraceLayout> reader::layoutOf(StringRef line) {
  StringRef rest = line.trim();
  if (isOperatorName(rest))
    return TraceLayout::Page;
  if (consumeLabel(rest, "cnt") || (consumeLabel(rest, "operator") &&
                                    rest.contains('.') && !rest.contains(' ')))
    return TraceLayout::Text;
  if (beginsTable(line))
    return TraceLayout::Table;
  return std::nullopt;
}

static Error visitText(Lines lines, RowVisitor visit) {
  StringRef op;
  // The line of `op`, until a row follows it.
  int64_t waiting = 0;
  do {
    StringRef line = lines.line().trim();
    if (line.empty() || line.starts_with("#"))
      continue;
    if (consumeLabel(line, "operator")) {
      op = line.take_front(kMaxOperatorLength);
      waiting = lines.number();
      continue;
    }
    waiting = 0;
    TraceRow row{.line = lines.number()};
    if (!consumeLabel(line, "cnt")) {
      row.problem = "the line must begin with 'Operator:' or 'cnt:'" +
                    hint(line.split(':').first, {"Operator", "cnt"});
      // If this was meant to name an operator, the rows below are not `op`'s.
      op = line.contains("((") ? op : "";
    } else if (op.empty()) {
      row.problem = "no line 'Operator:' names the operator of this row";
    }
    row.op = op;
    row.calls = line.take_front(line.find('(')).rtrim(" \t,;");
    row.args = line.substr(line.find('('));
    KB_TRY(visit(row));
  } while (lines.next());
  if (waiting == 0)
    return Error::success();
  return visit(
      {.line = waiting,
       .problem = "the file is cut off: no row follows this operator"});
}

/// A row is an operator, a model and arguments. Other lines between rows are
/// the page's own.
static Error visitPage(Lines lines, RowVisitor visit) {
  TraceRow row;
  auto finish = [&] {
    if (row.op.empty() || row.args.empty())
      row.problem = row.op.empty() ? "no operator comes before these arguments"
                                   : "no arguments follow this operator";
    return visit(std::exchange(row, {}));
  };
  do {
    StringRef line = lines.line().trim();
    if (isOperatorName(line)) {
      if (!row.op.empty())
        KB_TRY(finish());
      row = {.line = lines.number(), .op = line.str()};
    } else if (line.starts_with("((") ||
               (!line.empty() && !row.model.empty())) {
      row.line = lines.number();
      row.args = line;
      KB_TRY(finish());
    } else if (!line.empty() && !row.op.empty()) {
      row.model = line;
    }
  } while (lines.next());
  return row.op.empty() ? Error::success() : finish();
}

Error reader::forEachRow(StringRef text, TraceLayout layout, RowVisitor visit,
                         Warner warn) {
  for (Lines lines(text); lines.next();) {
    if (layoutOf(lines.line()) != layout)
      continue;
    if (layout == TraceLayout::Table)
      return visitTable(lines, visit, warn);
    return layout == TraceLayout::Text ? visitText(lines, visit)
                                       : visitPage(lines, visit);
  }
  return Error::success();
}
