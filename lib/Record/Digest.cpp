#include "kb/Record/Digest.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/ConvertUTF.h"
#include "llvm/Support/SHA256.h"

#include <array>
#include <cassert>
#include <charconv>
#include <cmath>

using namespace kb;
using llvm::StringRef;
namespace json = llvm::json;

/// JavaScript takes the fewest digits that give `value` back, and writes an
/// exponent only below 10^-6 and from 10^21 on.
static std::string numberText(double value) {
  assert(std::isfinite(value) && "JSON has no such number");
  if (value <= 0)
    return value == 0 ? "0" : "-" + numberText(-value);
  std::array<char, 32> buffer{};
  char *end = std::to_chars(buffer.begin(), buffer.end(), value,
                            std::chars_format::scientific)
                  .ptr;
  auto [mantissa, power] =
      StringRef(buffer.data(), end - buffer.data()).split('e');
  int exponent = std::stoi(power.str());
  if (exponent < -6 || exponent >= 21)
    return mantissa.str() + (exponent < 0 ? "e" : "e+") +
           std::to_string(exponent);
  std::string digits = mantissa.str();
  std::erase(digits, '.');
  if (exponent < 0)
    return "0." + std::string(-exponent - 1, '0') + digits;
  size_t whole = static_cast<size_t>(exponent) + 1;
  if (digits.size() <= whole)
    return digits + std::string(whole - digits.size(), '0');
  return digits.insert(whole, ".");
}

static llvm::SmallVector<llvm::UTF16> codeUnits(StringRef text) {
  llvm::SmallVector<llvm::UTF16> units;
  llvm::convertUTF8ToUTF16String(text, units);
  return units;
}

namespace {
struct Printer {
  bool indents = false;
  std::string text;
  size_t depth = 0;

  void breakLine() {
    if (indents)
      text += "\n" + std::string(2 * depth, ' ');
  }

  void printString(StringRef string) {
    static constexpr StringRef kEscaped = "\"\\\b\f\n\r\t";
    static constexpr StringRef kLetters = "\"\\bfnrt";
    text += '"';
    for (char byte : string) {
      if (size_t at = kEscaped.find(byte); at != StringRef::npos)
        text += {'\\', kLetters[at]};
      else if (static_cast<unsigned char>(byte) < ' ')
        text += "\\u00" + llvm::toHex(StringRef(&byte, 1), /*LowerCase=*/true);
      else
        text += byte;
    }
    text += '"';
  }

  template <typename Items, typename PrintItem>
  void printItems(StringRef brackets, const Items &items, PrintItem printItem) {
    text += brackets.front();
    ++depth;
    llvm::ListSeparator comma(",");
    for (const auto &item : items) {
      text += StringRef(comma);
      breakLine();
      printItem(item);
    }
    --depth;
    if (!items.empty())
      breakLine();
    text += brackets.back();
  }

  void printObject(const json::Object &object) {
    llvm::SmallVector<StringRef> keys;
    for (const auto &member : object)
      keys.push_back(member.first);
    llvm::sort(keys, [](StringRef a, StringRef b) {
      return codeUnits(a) < codeUnits(b);
    });
    printItems("{}", keys, [&](StringRef key) {
      printString(key);
      text += indents ? ": " : ":";
      print(*object.get(key));
    });
  }

  void print(const json::Value &value) {
    if (const json::Object *object = value.getAsObject())
      printObject(*object);
    else if (const json::Array *array = value.getAsArray())
      printItems("[]", *array, [&](const json::Value &item) { print(item); });
    else if (std::optional<StringRef> string = value.getAsString())
      printString(*string);
    else if (std::optional<double> number = value.getAsNumber())
      text += numberText(*number);
    else if (std::optional<bool> truth = value.getAsBoolean())
      text += *truth ? "true" : "false";
    else
      text += "null";
  }
};
} // namespace

std::string record::canonicalJson(const json::Value &value) {
  Printer printer;
  printer.print(value);
  return std::move(printer.text);
}

std::string record::indentedJson(const json::Value &value) {
  Printer printer{.indents = true};
  printer.print(value);
  return printer.text + "\n";
}

std::string record::digestOfBytes(StringRef bytes) {
  return "sha256:" +
         llvm::toHex(llvm::SHA256::hash(llvm::arrayRefFromStringRef(bytes)),
                     /*LowerCase=*/true);
}

std::string record::digestOfDocument(const json::Object &document) {
  json::Object identity;
  for (StringRef key : {"apiVersion", "kind", "spec"})
    if (const json::Value *value = document.get(key))
      identity[key] = *value;
  return digestOfBytes(canonicalJson(std::move(identity)));
}
