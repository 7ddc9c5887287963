#include "TraceRows.h"

#include "Text.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/SmallVectorExtras.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringSwitch.h"

#include <array>

using namespace kb;
using namespace kb::reader;

using Visitor = llvm::function_ref<Error(const TraceRow &)>;
using Cells = SmallVector<std::string, 4>;

static constexpr size_t kMaxColumns = 1024;
static constexpr size_t kMaxOperatorLength = 200;
static constexpr int kMaxLinesOfRow = 32;

static bool isOperatorName(StringRef word) {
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

/// Takes a cell in double quotes from `rest`; false if it does not end.
static bool consumeQuoted(StringRef &rest, std::string &cell) {
  do {
    size_t end = rest.find('"', 1);
    if (end == StringRef::npos)
      return false;
    cell += rest.slice(1, end);
    rest = rest.drop_front(end + 1);
    if (rest.starts_with("\""))
      cell += '"';
  } while (rest.starts_with("\""));
  return true;
}

/// Arguments that lack their quotes still end with their last parenthesis.
static size_t bareCellLength(StringRef rest, char separator) {
  if (!rest.starts_with("(("))
    return std::min(rest.find(separator), rest.size());
  int64_t depth = 0;
  for (auto [at, c] : llvm::enumerate(rest)) {
    if (c == separator && depth <= 0)
      return at;
    depth += (c == '(') - (c == ')');
  }
  return rest.size();
}

/// Gives nothing where the quotes do not pair up.
static std::optional<Cells> splitCells(StringRef rest, char separator) {
  Cells cells;
  do {
    std::string cell;
    rest = rest.ltrim(' ');
    if (!rest.starts_with("\"")) {
      cell = rest.take_front(bareCellLength(rest, separator));
      rest = rest.drop_front(cell.size());
    } else if (!consumeQuoted(rest, cell)) {
      return std::nullopt;
    }
    rest = rest.ltrim(' ');
    if (!rest.empty() && rest.front() != separator)
      return std::nullopt;
    cells.push_back(StringRef(cell).trim().trim('`').str());
  } while (cells.size() < kMaxColumns &&
           rest.consume_front(StringRef(&separator, 1)));
  return cells;
}

namespace {
enum class Column : uint8_t { Op, Model, Calls, Args, Other };

struct Table {
  char separator = ',';
  SmallVector<Column> columns;
  /// Empty for a table that begins with a row.
  Cells header;
};
} // namespace

static Column columnCalled(StringRef title) {
  std::string name = title.take_front(64).lower();
  llvm::erase_if(name, [](char c) { return !llvm::isAlnum(c); });
  return llvm::StringSwitch<Column>(name)
      .Cases({"operatorname", "operator", "opname", "op"}, Column::Op)
      .Cases({"usedinmodel", "model", "modelname"}, Column::Model)
      .Cases({"cnt", "count", "calls"}, Column::Calls)
      .Cases({"args", "arguments"}, Column::Args)
      .Default(Column::Other);
}

static std::optional<Table> tableBeginningWith(StringRef line) {
  for (char separator : {',', ';', '\t', '|'}) {
    std::optional<Cells> cells;
    if (line.contains(separator))
      cells = splitCells(line, separator);
    if (!cells)
      continue;
    Table table{separator, llvm::map_to_vector(*cells, columnCalled), *cells};
    if (llvm::is_contained(table.columns, Column::Op) &&
        llvm::is_contained(table.columns, Column::Args))
      return table;
    if (!isOperatorName(cells->front()) || !cells->back().starts_with("(("))
      continue;
    if (cells->size() == 2)
      return Table{separator, {Column::Op, Column::Args}};
    if (cells->size() == 3)
      return Table{separator, {Column::Op, Column::Model, Column::Args}};
  }
  return std::nullopt;
}

std::optional<TraceLayout> reader::layoutOf(StringRef line) {
  StringRef rest = line.trim();
  if (isOperatorName(rest))
    return TraceLayout::Page;
  if (consumeLabel(rest, "cnt") || (consumeLabel(rest, "operator") &&
                                    rest.contains('.') && !rest.contains(' ')))
    return TraceLayout::Text;
  if (tableBeginningWith(line))
    return TraceLayout::Table;
  return std::nullopt;
}

static Error visitText(Lines lines, Visitor visit) {
  StringRef op;
  do {
    StringRef line = lines.line().trim();
    if (line.empty() || line.starts_with("#"))
      continue;
    if (consumeLabel(line, "operator")) {
      op = line.take_front(kMaxOperatorLength);
      continue;
    }
    TraceRow row{.line = lines.number()};
    if (!consumeLabel(line, "cnt")) {
      row.problem = "the line must begin with 'Operator:' or 'cnt:'";
      // If this was meant to name an operator, the rows below are not `op`'s.
      op = line.contains("((") ? op : "";
    } else if (op.empty()) {
      row.problem = "no line 'Operator:' names the operator of this row";
    }
    row.op = op;
    row.calls = line.split(',').first.trim();
    row.args = line.split(',').second.trim();
    KB_TRY(visit(row));
  } while (lines.next());
  return Error::success();
}

/// Splits the row at `lines`, and moves on if a quoted cell holds line breaks.
static std::optional<Cells> takeRow(Lines &lines, char separator) {
  Lines last = lines;
  for (int taken = 0; taken < kMaxLinesOfRow; ++taken) {
    const char *start = lines.line().begin();
    StringRef row(start, last.line().end() - start);
    if (std::optional<Cells> cells = splitCells(row, separator)) {
      lines = last;
      return cells;
    }
    if (row.count('"') % 2 == 0 || !last.next())
      break;
  }
  return std::nullopt;
}

static void fillRow(const Table &table, const Cells &cells, TraceRow &row) {
  std::array<std::string *, 4> fields = {&row.op, &row.model, &row.calls,
                                         &row.args};
  for (auto [column, cell] : llvm::zip(table.columns, cells))
    if (column != Column::Other && !cell.empty())
      *fields[static_cast<size_t>(column)] = cell;
  if (row.op.empty() || row.args.empty())
    row.problem = llvm::formatv("the column {0} is empty or missing",
                                row.op.empty() ? "'operator name'" : "'args'");
}

static Error visitTable(Lines lines, const Table &table, Visitor visit) {
  for (auto [at, column] : llvm::enumerate(table.columns))
    if (column != Column::Other && llvm::count(table.columns, column) > 1)
      return invalid("line {0}: two columns have the meaning of {1}",
                     lines.number(), quote(table.header[at]));
  do {
    TraceRow row{.line = lines.number()};
    StringRef line = lines.line().trim();
    if (line.find_first_not_of(" \t,;|:-\"") == StringRef::npos ||
        line.starts_with("# "))
      continue;
    std::optional<Cells> cells = takeRow(lines, table.separator);
    if (cells == table.header)
      continue;
    if (cells)
      fillRow(table, *cells, row);
    else
      row.problem = "a cell in double quotes does not end where it should";
    KB_TRY(visit(row));
  } while (lines.next());
  return Error::success();
}

/// A row is an operator, a model and arguments. Other lines between rows are
/// the page's own.
static Error visitPage(Lines lines, Visitor visit) {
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

Error reader::forEachRow(StringRef text, TraceLayout layout, Visitor visit) {
  for (Lines lines(text); lines.next();) {
    if (layoutOf(lines.line()) != layout)
      continue;
    if (std::optional<Table> table = tableBeginningWith(lines.line()))
      return visitTable(lines, *table, visit);
    return layout == TraceLayout::Text ? visitText(lines, visit)
                                       : visitPage(lines, visit);
  }
  return Error::success();
}
