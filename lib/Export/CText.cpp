#include "CText.h"

#include "kb/Export/Export.h"

#include "llvm/ADT/StringExtras.h"

using namespace kb;

std::string kb::exportName(StringRef text) {
  // Two underscores in a row would make a name that C++ reserves.
  std::string name = "kbx_";
  for (char c : text.take_front(120))
    if (llvm::isAlnum(c) || name.back() != '_')
      name += llvm::isAlnum(c) ? llvm::toLower(c) : '_';
  return name == "kbx_" ? "kbx_case" : StringRef(name).rtrim('_').str();
}

std::string kb::cString(StringRef bytes) {
  std::string text = "\"";
  for (unsigned char c : bytes) {
    // A question mark may begin a trigraph. Unlike a hexadecimal escape, an
    // octal one ends after three digits, whatever follows.
    if (c == '\n')
      text += "\\n";
    else if (c == '\t')
      text += "\\t";
    else if (llvm::isPrint(static_cast<char>(c)) && c != '"' && c != '\\' &&
             c != '?')
      text += static_cast<char>(c);
    else
      text +=
          {'\\', "01234567"[c >> 6], "01234567"[c >> 3 & 7], "01234567"[c & 7]};
  }
  return text + '"';
}

std::string kb::cLongString(StringRef bytes) {
  constexpr size_t kBytesPerLine = 256;
  std::string text;
  for (size_t at = 0; at == 0 || at < bytes.size(); at += kBytesPerLine)
    text += "\n    " + cString(bytes.substr(at, kBytesPerLine));
  return text;
}

std::string kb::cList(ArrayRef<int64_t> numbers) {
  if (numbers.empty())
    return "{0}";
  return "{" + StringRef(toString(numbers)).drop_front().drop_back().str() +
         "}";
}

std::string kb::fillIn(StringRef pattern,
                       const std::map<StringRef, std::string> &values) {
  std::string text;
  bool isKey = true;
  for (StringRef piece : llvm::split(pattern, '$')) {
    isKey = !isKey;
    text += isKey ? StringRef(values.at(piece)) : piece;
  }
  return text;
}
