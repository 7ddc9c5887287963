#include "kb/Support/Text.h"

#include "Markdown.h"

#include "kb/Support/Limits.h"
#include "kb/Support/Words.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/ScopeExit.h"
#include "llvm/Support/ConvertUTF.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/JSON.h"

using namespace kb;

static Error checkSize(StringRef bytes) {
  if (bytes.size() <= kMaxFileBytes)
    return Error::success();
  return invalid("is too large, must be at most {0} MiB", kMaxFileBytes >> 20);
}

/// Reads in pieces, as a pipe has no size and may never end.
static Expected<std::string> load(StringRef path) {
  namespace fs = llvm::sys::fs;
  KB_ASSIGN(fs::file_t file, path == "-" ? fs::getStdinHandle()
                                         : fs::openNativeFileForRead(path));
  llvm::scope_exit closer([&] {
    if (path != "-")
      std::ignore = fs::closeFile(file);
  });
  std::string bytes;
  std::vector<char> piece(1 << 16);
  while (bytes.size() <= kMaxFileBytes) {
    KB_ASSIGN(size_t length, fs::readNativeFile(file, piece));
    if (length == 0)
      break;
    bytes.append(piece.data(), length);
  }
  return bytes;
}

Expected<std::string> kb::readFile(StringRef path) {
  Expected<std::string> bytes = load(path);
  if (!bytes)
    return invalid("{0}: cannot be read: {1}", fileLabel(path),
                   takeFailure(bytes.takeError()).message);
  KB_TRY(withContext(fileLabel(path), checkSize(*bytes)));
  return bytes;
}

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

/// Web pages and word processors add characters that cannot be seen. Gives what
/// the one at the front of `rest` stands for, and takes it.
static std::optional<StringRef> takeInvisible(StringRef &rest) {
  static constexpr std::pair<StringRef, StringRef> kInvisible[] = {
      {"\r\n", "\n"},  {"\r", "\n"},    {"\u00a0", " "},
      {"\u2009", " "}, {"\u202f", " "}, {"\u3000", " "},
      {"\u200b", ""},  {"\u2060", ""},  {"\ufeff", ""}};
  for (auto [written, meant] : kInvisible)
    if (rest.consume_front(written))
      return meant;
  return std::nullopt;
}

Expected<std::string> kb::plainText(StringRef bytes) {
  KB_TRY(checkSize(bytes));
  bytes.consume_front("\xef\xbb\xbf");
  KB_ASSIGN(std::string decoded, toUtf8(bytes));
  // DOS ends a file with Ctrl-Z.
  StringRef rest = StringRef(decoded).rtrim('\x1a');
  std::string text;
  text.reserve(rest.size());
  while (!rest.empty()) {
    if (rest.front() == 0)
      return invalid("is not text: it has a zero byte at {0}",
                     placeOf(text, text.size()));
    if (std::optional<StringRef> meant = takeInvisible(rest)) {
      text += *meant;
      continue;
    }
    const char *end = std::find_if(rest.begin() + 1, rest.end(), [](char c) {
      return c == 0 || c == '\r' || (c & 0xc0) == 0xc0;
    });
    text.append(rest.begin(), end);
    rest = rest.drop_front(end - rest.begin());
  }
  return unwrapMarkdown(std::move(text));
}

bool Lines::next() {
  if (remaining.empty())
    return false;
  std::tie(current, remaining) = remaining.split('\n');
  ++count;
  return true;
}

std::string kb::placeOf(StringRef text, size_t offset) {
  StringRef before = text.take_front(offset);
  StringRef line = before.substr(before.rfind('\n') + 1);
  auto beginsCharacter = [](char byte) { return (byte & 0xc0) != 0x80; };
  return llvm::formatv("line {0}, column {1}", before.count('\n') + 1,
                       llvm::count_if(line, beginsCharacter) + 1);
}
