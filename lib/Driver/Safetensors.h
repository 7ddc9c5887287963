// The weights of a graph file, in the safetensors format.

#ifndef KB_LIB_DRIVER_SAFETENSORS_H
#define KB_LIB_DRIVER_SAFETENSORS_H

#include "kb/Support/Graph.h"

#include "llvm/Support/MemoryBuffer.h"

#include <nlohmann/json.hpp>

namespace kb::driver {

class Safetensors {
public:
  /// `name` is as the file `graphPath` gives it, and must stay in its folder.
  static Expected<Safetensors> open(StringRef graphPath, StringRef name);

  /// The row-major bytes of the tensor with this input's name, type and shape.
  Expected<StringRef> bytesOf(const GraphInput &input) const;

private:
  Error readHeader();

  std::string path;
  std::unique_ptr<llvm::MemoryBuffer> file;
  std::map<std::string, nlohmann::json> header;
  StringRef data;
};

} // namespace kb::driver

#endif // KB_LIB_DRIVER_SAFETENSORS_H
