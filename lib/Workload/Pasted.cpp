// Recovers a file that was pasted from a web page or from Markdown.

#include "kb/Workload/Pasted.h"

#include "kb/Support/Text.h"

#include "llvm/ADT/STLExtras.h"

using namespace kb;

/// `part` lies in `text`. Spaces keep the columns of what follows.
static void blank(std::string &text, StringRef part) {
  std::fill_n(text.begin() + (part.data() - text.data()), part.size(), ' ');
}

static bool isFence(StringRef line) {
  return line.ltrim().starts_with("```") || line.ltrim().starts_with("~~~");
}

/// A file is often shown beside the command that runs it.
static bool opensCommands(StringRef fence) {
  return llvm::is_contained({"sh", "bash", "shell", "console"},
                            fence.trim(" \t`~"));
}

static void keepOnlyFenced(std::string &text) {
  if (!StringRef(text).contains("```") && !StringRef(text).contains("~~~"))
    return;
  int64_t fences = 0;
  bool endsInFence = false;
  for (Lines lines(text); lines.next();) {
    fences += isFence(lines.line());
    if (!lines.line().trim().empty())
      endsInFence = isFence(lines.line());
  }
  // A copy may have missed the opening fence.
  bool inside = fences == 0 || (fences == 1 && endsInFence);
  bool keeps = inside;
  for (Lines lines(text); lines.next();) {
    bool fence = isFence(lines.line());
    if (fence) {
      inside = !inside;
      keeps = inside && !opensCommands(lines.line());
    }
    if (fence || !keeps)
      blank(text, lines.line());
  }
}

/// What lies between the outer bars, if `line` is a row of a table.
static std::optional<StringRef> cellsOf(StringRef line) {
  line = line.trim();
  if (!line.consume_front("|"))
    return std::nullopt;
  line.consume_back("|");
  return line;
}

static bool isRule(StringRef cells) {
  return cells.find_first_not_of("|-: ") == StringRef::npos;
}

/// Whether each row begins with a cell that is empty or a line number, as when
/// a page shows a file's lines as a table. Two such columns may have headings.
static bool hasGutter(StringRef text) {
  bool found = false;
  for (Lines lines(text); lines.next();) {
    std::optional<StringRef> cells = cellsOf(lines.line());
    if (!cells || isRule(*cells))
      continue;
    if (cells->ltrim(" 0123456789").starts_with("|")) {
      found = true;
      continue;
    }
    Lines below = lines;
    StringRef rule = below.next() ? cellsOf(below.line()).value_or("") : "";
    if (!isRule(rule) || !rule.contains('-') || rule.count('|') != 1)
      return false;
  }
  return found;
}

static void appendUnescaped(std::string &text, StringRef cells) {
  // Between several cells, an escaped bar must not become a separator.
  bool isOneCell = cells.count('|') == cells.count("\\|");
  StringRef escaped = isOneCell ? "_*[]<>#!|" : "_*[]<>#!";
  for (size_t i = 0; i < cells.size(); ++i) {
    if (cells[i] == '\\' && i + 1 < cells.size()) {
      if (!escaped.contains(cells[i + 1]))
        text += '\\';
      ++i;
    }
    text += cells[i];
  }
}

static std::string withoutBars(StringRef text) {
  bool gutter = hasGutter(text);
  std::string plain;
  plain.reserve(text.size() + 1);
  for (Lines lines(text); lines.next(); plain += '\n') {
    std::optional<StringRef> cells = cellsOf(lines.line());
    if (!cells) {
      plain += lines.line();
    } else if (!isRule(*cells)) {
      auto [number, rest] = cells->split('|');
      bool isHeading = !number.ltrim(" 0123456789").empty();
      if (gutter && isHeading)
        continue;
      StringRef kept = gutter ? rest : *cells;
      if (!kept.empty())
        plain.append(kept.data() - lines.line().data(), ' ');
      appendUnescaped(plain, kept);
    }
  }
  return plain;
}

/// Web pages and word processors add characters that cannot be seen.
static std::string withoutInvisibles(StringRef rest) {
  static constexpr std::pair<StringRef, StringRef> kInvisible[] = {
      {"\u00a0", " "}, {"\u2009", " "}, {"\u202f", " "}, {"\u3000", " "},
      {"\u200b", ""},  {"\u2060", ""},  {"\ufeff", ""}};
  std::string text;
  while (!rest.empty()) {
    const auto *invisible = llvm::find_if(kInvisible, [&](auto entry) {
      return rest.consume_front(entry.first);
    });
    if (invisible != std::end(kInvisible)) {
      text += invisible->second;
      continue;
    }
    StringRef plain = rest.take_front(
        rest.find_if([](char c) { return (c & 0xc0) == 0xc0; }, 1));
    text += plain;
    rest = rest.drop_front(plain.size());
  }
  return text;
}

Expected<std::string> kb::recoverPasted(StringRef bytes) {
  KB_ASSIGN(std::string text, decodeText(bytes));
  text = withoutInvisibles(text);
  keepOnlyFenced(text);
  if (!StringRef(text).contains('|'))
    return text;
  text = withoutBars(text);
  keepOnlyFenced(text);
  return text;
}
