// The arguments of a traced call, such as `((T([2, 3], f16), 1), {'dim': -1})`.

#ifndef KB_LIB_WORKLOAD_TRACECALL_H
#define KB_LIB_WORKLOAD_TRACECALL_H

#include "kb/Support/Graph.h"

namespace kb::reader {

struct Argument {
  enum class Kind : uint8_t { Value, Tensor, List };
  Kind kind = Kind::Value;
  /// A number, a string or None; a dtype is its name.
  AttrValue value;
  TensorSpec spec;
  std::vector<Argument> items;
  /// Whether a word spelt the value, as True does 1 and f16 "float16".
  bool isWord = false;
};

struct TraceCall {
  std::vector<Argument> positional;
  std::map<std::string, Argument> keywords;
};

/// An error gives the column, counted within `text`.
Expected<TraceCall> parseCall(StringRef text);

/// A name that follows from the call alone, with no space or glob character:
/// "bmm-f16-12x512x64-12x64x512t".
std::string nameCall(StringRef op, const TraceCall &call);

} // namespace kb::reader

#endif // KB_LIB_WORKLOAD_TRACECALL_H
