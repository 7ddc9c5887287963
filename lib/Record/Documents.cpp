#include "Documents.h"

#include "llvm/ADT/StringExtras.h"

using namespace kb;
using namespace kb::record;

std::string record::clipped(StringRef text, size_t limit) {
  std::string valid =
      llvm::json::isUTF8(text) ? text.str() : llvm::json::fixUTF8(text);
  if (valid.size() <= limit)
    return valid;
  size_t length = limit - 3;
  while ((valid[length] & 0xc0) == 0x80)
    --length;
  return valid.substr(0, length) + "...";
}

std::string record::slug(StringRef text, char joint) {
  std::string name;
  for (char c : text.take_front(150)) {
    if (llvm::isAlnum(c))
      name += llvm::toLower(c);
    else if (!name.empty() && name.back() != joint)
      name += joint;
  }
  if (name.ends_with(joint))
    name.pop_back();
  return name.empty() || llvm::isDigit(name.front()) ? "x" + name : name;
}

Object record::makeDocument(StringRef kind, StringRef name, StringRef title,
                            Object spec) {
  return Object{{"apiVersion", "kernelindex.dev/v1alpha1"},
                {"kind", kind.str()},
                {"metadata", Object{{"name", slug(name, '-')},
                                    {"title", clipped(title, 200)}}},
                {"spec", std::move(spec)}};
}
