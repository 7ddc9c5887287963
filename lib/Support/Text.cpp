#include "kb/Support/Text.h"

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

Expected<std::string> kb::decodeText(StringRef bytes) {
  KB_TRY(checkSize(bytes));
  std::string converted;
  if (ArrayRef units(bytes.data(), bytes.size());
      llvm::hasUTF16ByteOrderMark(units)) {
    if (units.size() % 2 != 0 ||
        !llvm::convertUTF16ToUTF8String(units, converted))
      return invalid("is damaged or cut-off UTF-16; save it again, as UTF-8");
    bytes = converted;
  }
  bytes.consume_front("\xef\xbb\xbf");
  std::string text;
  for (size_t at = 0; at < bytes.size(); ++at)
    if (!bytes.substr(at).starts_with("\r\n"))
      text += bytes[at] == '\r' ? '\n' : bytes[at];
  size_t invalidAt = StringRef::npos;
  llvm::json::isUTF8(text, &invalidAt);
  if (size_t at = std::min(invalidAt, text.find('\0')); at < text.size())
    return invalid("is not text in UTF-8: it has the byte {0:x2} at {1}; save "
                   "it as UTF-8",
                   static_cast<uint8_t>(text[at]), placeOf(text, at));
  return text;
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
