#include "Text.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/ConvertUTF.h"
#include "llvm/Support/JSON.h"

using namespace kb;
using namespace kb::reader;

static bool continuesCharacter(char byte) { return (byte & 0xc0) == 0x80; }

static std::string fromLatin1(StringRef bytes) {
  std::string text;
  for (unsigned char byte : bytes.bytes()) {
    if (byte >= 0x80)
      text += static_cast<char>(0xc0 | byte >> 6);
    text += static_cast<char>(byte >= 0x80 ? byte & 0xbf : byte);
  }
  return text;
}

static Expected<std::string> toUtf8(StringRef bytes) {
  using namespace std::string_literals;
  std::string text;
  if (bytes.starts_with("\xff\xfe\0\0"s) ||
      bytes.starts_with("\0\0\xfe\xff"s)) {
    if (bytes.size() % 4 != 0 ||
        !llvm::convertUTF32ToUTF8String(ArrayRef(bytes.data(), bytes.size()),
                                        text))
      return invalid("is damaged or cut-off UTF-32");
    return text;
  }
  // UTF-16 with no mark shows in the zero half of its first character.
  StringRef mark;
  if (bytes.size() >= 2 && (bytes[0] == 0) != (bytes[1] == 0))
    mark = bytes[0] == 0 ? "\xfe\xff" : "\xff\xfe";
  else if (!bytes.starts_with("\xff\xfe") && !bytes.starts_with("\xfe\xff"))
    return llvm::json::isUTF8(bytes) ? bytes.str() : fromLatin1(bytes);
  std::string marked = (mark + bytes).str();
  if (marked.size() % 2 != 0 ||
      !llvm::convertUTF16ToUTF8String(ArrayRef(marked.data(), marked.size()),
                                      text))
    return invalid("is not text, or is damaged or cut-off UTF-16");
  return text;
}

Expected<std::string> reader::decodeText(StringRef bytes) {
  bytes.consume_front("\xef\xbb\xbf");
  KB_ASSIGN(std::string decoded, toUtf8(bytes));
  // DOS ends a file with Ctrl-Z.
  StringRef rest = StringRef(decoded).rtrim('\x1a');
  std::string text;
  text.reserve(rest.size());
  while (!rest.empty()) {
    char byte = rest.front();
    if (byte == 0)
      return invalid("is not text: it has a zero byte at {0}",
                     placeOf(text, text.size()));
    if (byte == '\r') {
      rest = rest.drop_front(rest.starts_with("\r\n") ? 2 : 1);
      text += '\n';
    } else if (byte == '\xc2' && rest.consume_front("\u00a0")) {
      text += ' '; // Web pages indent with spaces that do not break.
    } else if (!rest.consume_front("\ufeff") && !rest.consume_front("\u200b")) {
      rest = rest.drop_front();
      text += byte;
    }
  }
  return text;
}

bool Lines::next() {
  if (remaining.empty())
    return false;
  std::tie(current, remaining) = remaining.split('\n');
  ++count;
  return true;
}

/// `part` lies in `text`. Spaces keep the columns of what follows.
static void blank(std::string &text, StringRef part) {
  std::fill_n(text.begin() + (part.data() - text.data()), part.size(), ' ');
}

static void keepOnlyFenced(std::string &text) {
  auto isFence = [](StringRef line) {
    return line.ltrim().starts_with("```") || line.ltrim().starts_with("~~~");
  };
  int64_t fences = 0;
  bool endsInFence = false;
  for (Lines lines(text); lines.next();) {
    fences += isFence(lines.line());
    if (!lines.line().trim().empty())
      endsInFence = isFence(lines.line());
  }
  // A copy may have missed the opening fence.
  bool inside = fences == 0 || (fences == 1 && endsInFence);
  for (Lines lines(text); lines.next();) {
    bool fence = isFence(lines.line());
    if (fence || !inside)
      blank(text, lines.line());
    inside ^= fence;
  }
}

static bool isTableRule(StringRef row) {
  return row.find_first_not_of("|-: ") == StringRef::npos;
}

/// Whether each row begins with a cell that is empty or a line number, as when
/// a page shows a file's lines as a table.
static bool hasGutter(StringRef text) {
  for (Lines lines(text); lines.next();) {
    StringRef row = lines.line().trim();
    if (!row.consume_front("|") || isTableRule(row))
      continue;
    row = row.ltrim(" 0123456789");
    if (!row.starts_with("|") || row.size() == 1)
      return false;
  }
  return true;
}

static void appendUnescaped(std::string &text, StringRef cells) {
  for (size_t i = 0; i < cells.size(); ++i) {
    if (cells[i] == '\\' && i + 1 < cells.size()) {
      if (!StringRef("_*[]").contains(cells[i + 1]))
        text += '\\';
      ++i;
    }
    text += cells[i];
  }
}

std::string reader::unwrapMarkdown(std::string text) {
  keepOnlyFenced(text);
  bool gutter = hasGutter(text);
  std::string plain;
  plain.reserve(text.size() + 1);
  for (Lines lines(text); lines.next(); plain += '\n') {
    StringRef row = lines.line().trim();
    if (!row.consume_front("|")) {
      plain += lines.line();
    } else if (!isTableRule(row)) {
      row.consume_back("|");
      row = gutter ? row.split('|').second : row;
      plain.append(row.data() - lines.line().data(), ' ');
      appendUnescaped(plain, row);
    }
  }
  return plain;
}

std::string reader::placeOf(StringRef text, size_t offset) {
  StringRef before = text.take_front(offset);
  StringRef line = before.substr(before.rfind('\n') + 1);
  return llvm::formatv("line {0}, column {1}", before.count('\n') + 1,
                       line.size() - llvm::count_if(line, continuesCharacter) +
                           1);
}

static std::string escapeControls(StringRef text) {
  std::string shown;
  for (char byte : text) {
    if (static_cast<unsigned char>(byte) < ' ' || byte == '\x7f')
      shown += "\\x" + llvm::toHex(StringRef(&byte, 1), /*LowerCase=*/true);
    else
      shown += byte;
  }
  return shown;
}

std::string reader::printable(StringRef text) {
  size_t length = 160;
  if (text.size() <= length)
    return escapeControls(text);
  while (length > 0 && continuesCharacter(text[length]))
    --length;
  return escapeControls(text.take_front(length)) + "...";
}

std::string reader::quote(StringRef text) {
  return "'" + printable(text) + "'";
}

std::string reader::fileLabel(StringRef path) {
  return path == "-" ? "standard input" : escapeControls(path);
}

std::string reader::foldName(StringRef name) {
  std::string folded = name.lower();
  std::erase(folded, '_');
  return folded;
}

std::optional<size_t> reader::nearest(StringRef word,
                                      ArrayRef<StringRef> known) {
  std::string folded = foldName(word.take_front(100));
  // Two swapped letters count as two edits.
  auto allowed = static_cast<unsigned>(
      folded.size() < 4 ? 1 : std::max<size_t>(2, folded.size() / 3));
  unsigned best = allowed + 1;
  std::optional<size_t> found;
  for (auto [place, name] : llvm::enumerate(known)) {
    unsigned distance = StringRef(folded).edit_distance(
        foldName(name), /*AllowReplacements=*/true, allowed);
    if (distance < best) {
      best = distance;
      found = place;
    }
  }
  return found;
}

std::string reader::hint(StringRef word, ArrayRef<StringRef> known) {
  std::optional<size_t> place = nearest(word, known);
  return place ? "; did you mean " + quote(known[*place]) + "?" : "";
}
