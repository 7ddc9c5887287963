// Parses JSON as people write it.

#ifndef KB_LIB_WORKLOAD_JSON_H
#define KB_LIB_WORKLOAD_JSON_H

#include "kb/Support/Tensor.h"

#include <nlohmann/json.hpp>

namespace kb::reader {

using Json = nlohmann::ordered_json;

struct Document {
  Json root = Json::object();
  /// For the items of the top-level list `cases` that give a key twice, which
  /// key and where. That spoils one case, not the file.
  std::map<size_t, std::string> ambiguousCases;
};

/// Parses the value that begins at `start`. It takes comments, trailing commas,
/// bare NaN and Infinity (as strings) and prose after the value. An error gives
/// line and column.
Expected<Document> parseJson(StringRef text, size_t start);

/// A value, briefly, for a message.
std::string show(const Json &value);

} // namespace kb::reader

#endif // KB_LIB_WORKLOAD_JSON_H
