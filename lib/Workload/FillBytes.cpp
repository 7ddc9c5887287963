// Fills as bytes, for a worker process on the same machine.

#include "kb/Workload/Fill.h"

#include <cstring>

using namespace kb;

static constexpr llvm::StringLiteral kHeader = "kbfill1\n";

/// Names the fields once, for both directions.
template <typename Archive, typename F>
static void transferFill(Archive &archive, F &fill) {
  auto scalars = [&](auto &...fields) { (archive.scalar(fields), ...); };
  scalars(fill.kind, fill.seed, fill.offset, fill.scale, fill.min, fill.range,
          fill.modulus, fill.step, fill.phase, fill.start, fill.end,
          fill.sinStep, fill.cosStep);
  archive.sequence(fill.values);
}

template <typename Archive, typename T>
static void transferTensor(Archive &archive, T &tensor) {
  archive.scalar(tensor.spec.dtype);
  archive.sequence(tensor.spec.shape);
  archive.sequence(tensor.spec.strides);
  archive.scalar(tensor.spec.offset);
  transferFill(archive, tensor.fill);
}

namespace {
struct Writer {
  std::string bytes = kHeader.str();

  template <typename T> void scalar(const T &value) {
    bytes.append(reinterpret_cast<const char *>(&value), sizeof(T));
  }
  template <typename List> void sequence(const List &list) {
    scalar<uint64_t>(list.size());
    bytes.append(reinterpret_cast<const char *>(list.data()),
                 list.size() * sizeof(list[0]));
  }
};

struct Reader {
  StringRef rest;
  bool intact;

  explicit Reader(StringRef bytes)
      : rest(bytes), intact(rest.consume_front(kHeader)) {}

  void take(void *out, size_t size) {
    intact = intact && size <= rest.size();
    if (!intact)
      return;
    std::memcpy(out, rest.data(), size);
    rest = rest.drop_front(size);
  }
  template <typename T> void scalar(T &value) { take(&value, sizeof(T)); }
  template <typename List> void sequence(List &list) {
    uint64_t size = 0;
    scalar(size);
    intact = intact && size <= rest.size();
    list.resize(intact ? size : 0);
    take(list.data(), list.size() * sizeof(list[0]));
  }
  bool finished() const { return intact && rest.empty(); }
};
} // namespace

static bool isSound(const Fill &fill) {
  return fill.kind <= Fill::Kind::Wave && fill.modulus > 0 && fill.range > 0;
}

static bool isSound(const FilledTensor &tensor) {
  const auto &[spec, fill] = tensor;
  if (!isSound(fill) || spec.dtype > DType::F64 ||
      llvm::errorToBool(spec.validate()))
    return false;
  if (fill.kind == Fill::Kind::Values && fill.values.empty())
    return spec.numElements() == 0;
  return fill.values.size() % byteWidth(spec.dtype) == 0;
}

static Error damaged() {
  return invalid("the bytes of a fill are damaged, or of another version");
}

std::string kb::serialize(const Fill &fill) {
  Writer writer;
  transferFill(writer, fill);
  return std::move(writer.bytes);
}

Expected<Fill> kb::deserializeFill(StringRef bytes) {
  Reader reader(bytes);
  Fill fill;
  transferFill(reader, fill);
  if (!reader.finished() || !isSound(fill))
    return damaged();
  return fill;
}

std::string kb::serialize(ArrayRef<FilledTensor> tensors) {
  Writer writer;
  writer.scalar<uint64_t>(tensors.size());
  for (const FilledTensor &tensor : tensors)
    transferTensor(writer, tensor);
  return std::move(writer.bytes);
}

Expected<std::vector<FilledTensor>>
kb::deserializeFilledTensors(StringRef bytes) {
  Reader reader(bytes);
  uint64_t count = 0;
  reader.scalar(count);
  std::vector<FilledTensor> tensors;
  while (tensors.size() < count) {
    transferTensor(reader, tensors.emplace_back());
    if (!reader.intact || !isSound(tensors.back()))
      return damaged();
  }
  if (!reader.finished())
    return damaged();
  return tensors;
}
