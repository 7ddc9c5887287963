// Hands text to the caller of the C interface.

#ifndef KB_LIB_CAPI_COMPILER_TEXT_H
#define KB_LIB_CAPI_COMPILER_TEXT_H

#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/JSON.h"

namespace kb::capi {

/// Valid until this thread's next call.
inline const char *keepText(std::string text) {
  thread_local std::string kept;
  kept = std::move(text);
  return kept.c_str();
}

inline const char *keepJson(const llvm::json::Value &value) {
  return keepText(llvm::formatv("{0}", value));
}

/// Paths, and messages that hold them, need not be UTF-8.
inline std::string asUtf8(llvm::StringRef text) {
  return llvm::json::isUTF8(text) ? text.str() : llvm::json::fixUTF8(text);
}

} // namespace kb::capi

#endif // KB_LIB_CAPI_COMPILER_TEXT_H
