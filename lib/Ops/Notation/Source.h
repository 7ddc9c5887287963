// A file of definitions, and errors that point into it.

#ifndef KB_LIB_OPS_NOTATION_SOURCE_H
#define KB_LIB_OPS_NOTATION_SOURCE_H

#include "kb/Support/Tensor.h"

namespace kb::notation {

/// Every name in a syntax tree is a piece of `text()`, which is its location
/// too. So a Source stays where it is.
class Source {
public:
  Source(StringRef text, StringRef fileName)
      : bytes(text), fileName(fileName) {}
  Source(const Source &) = delete;
  Source &operator=(const Source &) = delete;

  StringRef text() const { return bytes; }
  StringRef name() const { return fileName; }

  template <typename... Args>
  Error error(StringRef at, const char *format, Args &&...args) const {
    return makeError(
        {ErrorKind::Invalid,
         render(at, llvm::formatv(format, std::forward<Args>(args)...).str())});
  }

private:
  std::string render(StringRef at, const std::string &message) const;

  std::string bytes, fileName;
};

} // namespace kb::notation

#endif // KB_LIB_OPS_NOTATION_SOURCE_H
