// A safetensors file is the length of its header in 8 bytes, the header as
// JSON, and then the tensors' bytes.

#include "Safetensors.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/SmallString.h"
#include "llvm/Support/Endian.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/Path.h"

#include <array>

using namespace kb;
using namespace kb::driver;
using Json = nlohmann::json;

/// Of `kb_format_version` in the header's metadata. Others' files have none.
static constexpr const char *kFormatVersion = "1";
/// The format's own limit.
static constexpr uint64_t kMaxHeaderBytes = 100'000'000;

static const char *nameInFile(DType dtype) {
  static constexpr std::array kNames = {
      "BOOL", "I8",  "I16",  "I32", "I64", "U8",      "U16",    "U32",
      "U64",  "F16", "BF16", "F32", "F64", "F8_E4M3", "F8_E5M2"};
  return kNames[static_cast<size_t>(dtype)];
}

static Json fieldOf(const Json &object, const char *key) {
  return object.contains(key) ? object[key] : Json();
}

static std::string shown(const Json &value) {
  return value.dump().substr(0, 100);
}

Expected<Safetensors> Safetensors::open(StringRef graphPath, StringRef name) {
  namespace paths = llvm::sys::path;
  if (paths::is_absolute(name) || name.contains('\0') ||
      llvm::is_contained(llvm::make_range(paths::begin(name), paths::end(name)),
                         ".."))
    return invalid("kb.weights is '{0}', must be a file in the graph's folder",
                   name);
  llvm::SmallString<128> path(paths::parent_path(graphPath));
  paths::append(path, name);
  Safetensors weights;
  weights.path = path.str();
  // A pipe or a device might never end.
  if (llvm::sys::fs::exists(path) && !llvm::sys::fs::is_regular_file(path))
    return invalid("{0}: is not a regular file", path);
  auto file = llvm::MemoryBuffer::getFile(path, /*IsText=*/false,
                                          /*RequiresNullTerminator=*/false);
  if (!file)
    return invalid("{0}: cannot read the weights: {1}", path,
                   file.getError().message());
  weights.file = std::move(*file);
  KB_TRY(withContext(weights.path, weights.readHeader()));
  return weights;
}

Error Safetensors::readHeader() {
  StringRef bytes = file->getBuffer();
  uint64_t length =
      bytes.size() < 8 ? 0 : llvm::support::endian::read64le(bytes.data());
  if (length == 0 || length > std::min(bytes.size() - 8, kMaxHeaderBytes))
    return invalid("is cut short, or is no safetensors file");
  StringRef text = bytes.substr(8, length);
  data = bytes.substr(8 + length);
  // Copying and printing recurse, so what lies too deep to matter is dropped.
  auto isShallow = [](int depth, Json::parse_event_t, Json &) {
    return depth <= 3;
  };
  Json parsed = Json::parse(text.begin(), text.end(), isShallow,
                            /*allow_exceptions=*/false);
  if (!parsed.is_object())
    return invalid("the header is damaged: it must be a JSON object");
  Json version = fieldOf(fieldOf(parsed, "__metadata__"), "kb_format_version");
  if (!version.is_null() && version != kFormatVersion)
    return invalid("kb_format_version is {0}, and this kb reads \"{1}\"",
                   shown(version), kFormatVersion);
  for (const auto &item : parsed.items())
    header[item.key()] = item.value();
  return Error::success();
}

Expected<StringRef> Safetensors::bytesOf(const GraphInput &input) const {
  auto found = header.find(input.name);
  if (found == header.end())
    return invalid("{0}: has no tensor '{1}'", path, input.name);
  auto refuse = [&](const char *field, const std::string &wanted) {
    return invalid("{0}: tensor '{1}': field '{2}' is {3}, must be {4}", path,
                   input.name, field, shown(fieldOf(found->second, field)),
                   wanted);
  };
  const TensorSpec &spec = input.spec;
  for (const auto &[field, wanted] :
       {std::pair("dtype", Json(nameInFile(spec.dtype))),
        std::pair("shape", Json(ArrayRef(spec.shape).vec()))})
    if (fieldOf(found->second, field) != wanted)
      return refuse(field, shown(wanted));

  auto size = static_cast<uint64_t>(spec.numElements() * byteWidth(spec.dtype));
  Json ends = fieldOf(found->second, "data_offsets");
  if (ends.is_array() && ends.size() == 2 && ends[0].is_number_unsigned()) {
    auto begin = ends[0].get<uint64_t>();
    if (begin <= data.size() && size <= data.size() - begin &&
        ends[1] == begin + size)
      return data.substr(begin, size);
  }
  return refuse("data_offsets",
                llvm::formatv("{0} bytes among the file's {1} bytes of data",
                              size, data.size()));
}
