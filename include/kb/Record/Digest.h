// The canonical form of JSON (RFC 8785), and KernelIndex's digests of it.

#ifndef KB_RECORD_DIGEST_H
#define KB_RECORD_DIGEST_H

#include "llvm/Support/JSON.h"

namespace kb::record {

/// Sorted keys, no white space, and numbers as JavaScript prints them. Numbers
/// must be finite.
std::string canonicalJson(const llvm::json::Value &value);
/// The same, laid out for people.
std::string indentedJson(const llvm::json::Value &value);

/// Gives "sha256:" and 64 hex digits.
std::string digestOfBytes(llvm::StringRef bytes);
/// Covers `apiVersion`, `kind` and `spec`, and not `metadata`.
std::string digestOfDocument(const llvm::json::Object &document);

} // namespace kb::record

#endif // KB_RECORD_DIGEST_H
