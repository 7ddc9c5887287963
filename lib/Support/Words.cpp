#include "kb/Support/Words.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/SmallVectorExtras.h"
#include "llvm/ADT/StringExtras.h"

using namespace kb;

std::string kb::printable(StringRef text, bool keepLines) {
  std::string safe;
  for (char c : text) {
    auto byte = static_cast<uint8_t>(c);
    if ((byte >= 0x20 && byte != 0x7F) || (keepLines && c == '\n'))
      safe += c;
    else
      safe += "\\x" + llvm::toHex(byte, /*LowerCase=*/true);
  }
  return safe;
}

std::string kb::excerpt(StringRef text) {
  size_t length = 160;
  if (text.size() <= length)
    return printable(text);
  // A character of several bytes stays whole.
  while (length > 0 && (text[length] & 0xc0) == 0x80)
    --length;
  return printable(text.take_front(length)) + "...";
}

std::string kb::quote(StringRef text) { return "'" + excerpt(text) + "'"; }

std::string kb::fileLabel(StringRef path) {
  return path == "-" ? "standard input" : printable(path);
}

static auto folded(StringRef name) {
  return llvm::map_range(llvm::make_filter_range(
                             name, [](char c) { return c != '_' && c != ' '; }),
                         [](char c) { return llvm::toLower(c); });
}

bool kb::sameName(StringRef a, StringRef b) {
  return llvm::equal(folded(a), folded(b));
}

std::optional<size_t> kb::nearest(StringRef word, ArrayRef<StringRef> known) {
  auto fold = [](StringRef name) {
    auto letters = folded(name.take_front(100));
    return std::string(letters.begin(), letters.end());
  };
  std::string typed = fold(word);
  // Any name of one letter is an edit away from any other.
  size_t allowed = typed.size() < 4 ? (typed.size() > 1 ? 1 : 0)
                                    : std::max<size_t>(2, typed.size() / 3);
  size_t best = allowed + 1;
  std::optional<size_t> found;
  for (auto [place, name] : llvm::enumerate(known)) {
    std::string meant = fold(name);
    size_t distance = StringRef(typed).edit_distance(
        meant, /*AllowReplacements=*/true, allowed + 1);
    // Two swapped letters are one slip.
    if (distance == 2 && std::ranges::is_permutation(typed, meant))
      distance = 1;
    if (distance < best) {
      best = distance;
      found = place;
    }
  }
  return found;
}

static std::string suggest(std::optional<size_t> place,
                           ArrayRef<StringRef> known) {
  return place ? "; did you mean " + quote(known[*place]) + "?" : "";
}

std::string kb::hint(StringRef word, ArrayRef<StringRef> known) {
  return suggest(nearest(word, known), known);
}

std::string kb::qualifiedHint(StringRef word, ArrayRef<StringRef> known) {
  auto bare = [](StringRef name) { return name.substr(name.find('.') + 1); };
  SmallVector<StringRef> ordered;
  for (bool inDomain : {true, false})
    llvm::copy_if(known, std::back_inserter(ordered), [&](StringRef name) {
      return name.split('.').first.equals_insensitive(word.split('.').first) ==
             inDomain;
    });
  auto names = llvm::map_to_vector(ordered, bare);
  // "Softmax" is as near to "aten._softmax" as to "onnx.Softmax".
  if (auto *exact = llvm::find(names, bare(word)); exact != names.end())
    return suggest(exact - names.begin(), ordered);
  return suggest(nearest(bare(word), names), ordered);
}
