#include "TraceTable.h"

#include "kb/Support/Words.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/SmallVectorExtras.h"
#include "llvm/ADT/StringExtras.h"

#include <array>

using namespace kb;
using namespace kb::reader;

using Cells = SmallVector<std::string, 4>;

static constexpr size_t kMaxColumns = 1024;
static constexpr int kMaxLinesOfRow = 32;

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

/// For each column. The first is the one that messages use.
static constexpr std::array<std::array<StringRef, 4>, 4> kTitles = {{
    {"operator name", "operator", "op name", "op"},
    {"used in model", "model", "model name", "models"},
    {"count", "calls", "cnt", "counts"},
    {"args", "arguments", "arg", "argument"},
}};

static ArrayRef<StringRef> titlesOf(Column column) {
  return kTitles[static_cast<size_t>(column)];
}

static Column columnCalled(StringRef title) {
  std::string name = title.take_front(64).str();
  llvm::erase_if(name, [](char c) { return !llvm::isAlnum(c); });
  for (auto [column, titles] : llvm::enumerate(kTitles))
    for (StringRef known : titles)
      if (sameName(name, known))
        return static_cast<Column>(column);
  return Column::Other;
}

/// The place of an unknown column whose title is close to one of a `column`
/// that the table lacks.
static std::optional<size_t> findMisspelt(const Table &table, Column column) {
  if (llvm::is_contained(table.columns, column))
    return std::nullopt;
  for (auto [place, title] : llvm::enumerate(table.header))
    if (table.columns[place] == Column::Other && title.size() > 2 &&
        nearest(title, titlesOf(column).take_front(2)))
      return place;
  return std::nullopt;
}

static bool hasHeader(const Table &table) {
  bool hasOp = llvm::is_contained(table.columns, Column::Op);
  bool hasArgs = llvm::is_contained(table.columns, Column::Args);
  return (hasOp && (hasArgs || findMisspelt(table, Column::Args))) ||
         (hasArgs && findMisspelt(table, Column::Op));
}

static std::optional<Table> tableBeginningWith(StringRef line) {
  for (char separator : {',', ';', '\t', '|'}) {
    std::optional<Cells> cells;
    if (line.contains(separator))
      cells = splitCells(line, separator);
    if (!cells)
      continue;
    Table table{separator, llvm::map_to_vector(*cells, columnCalled), *cells};
    if (hasHeader(table))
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

bool reader::beginsTable(StringRef line) {
  return tableBeginningWith(line).has_value();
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
  // A count such as 1,200 that lacks its quotes would otherwise be read as 1.
  else if (llvm::is_contained(table.columns, Column::Calls) &&
           cells.size() > table.columns.size() &&
           !cells[table.columns.size()].empty())
    row.problem = llvm::formatv("the row has {0} cells, and the header {1}",
                                cells.size(), table.columns.size());
}

/// A column that a table needs is taken by its near miss. Another is not, since
/// "mode" and "cost" are titles too.
static Error checkHeader(Table &table, int64_t line, Warner warn) {
  for (auto [at, column] : llvm::enumerate(table.columns))
    if (column != Column::Other && llvm::count(table.columns, column) > 1)
      return invalid("line {0}: two columns have the meaning of {1}", line,
                     quote(table.header[at]));
  for (Column column :
       {Column::Op, Column::Args, Column::Model, Column::Calls}) {
    std::optional<size_t> place = findMisspelt(table, column);
    if (!place)
      continue;
    bool isNeeded = column == Column::Op || column == Column::Args;
    if (isNeeded)
      table.columns[*place] = column;
    StringRef title = table.header[*place];
    warn(llvm::formatv("line {0}: the column {1} is {2}{3}", line, quote(title),
                       isNeeded ? "misspelt" : "ignored",
                       hint(title, titlesOf(column).take_front(2))));
  }
  return Error::success();
}

Error reader::visitTable(Lines lines, RowVisitor visit, Warner warn) {
  Table table = tableBeginningWith(lines.line()).value_or(Table());
  KB_TRY(checkHeader(table, lines.number(), warn));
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
