// The stored form of Programs and Kernels:
//
//   magic (4 bytes)  version (4)  XXH3 of the body (8)  body
//
// The header is little-endian. The body has the fields in the order of
// `fieldsOf`: numbers as signed LEB128, strings and lists after their length.

#include "kb/Program/Program.h"

#include "llvm/Support/Endian.h"
#include "llvm/Support/LEB128.h"
#include "llvm/Support/xxhash.h"

#include <concepts>
#include <tuple>

using namespace kb;
namespace endian = llvm::support::endian;

namespace {

constexpr uint32_t kVersion = 2;
constexpr size_t kVersionAt = 4, kChecksumAt = 8, kHeaderBytes = 16;
constexpr llvm::StringLiteral kProgramMagic = "KBPG", kKernelMagic = "KBKN";

template <typename T, typename U>
concept MaybeConst = std::same_as<std::remove_const_t<T>, U>;

auto fieldsOf(MaybeConst<TensorSpec> auto &x) {
  return std::tie(x.dtype, x.shape, x.strides, x.offset);
}
auto fieldsOf(MaybeConst<TensorMapSpec> auto &x) {
  return std::tie(x.dtype, x.offsetBytes, x.sizes, x.strideBytes, x.box,
                  x.swizzleBytes);
}
auto fieldsOf(MaybeConst<KernelParam> auto &x) {
  return std::tie(x.kind, x.operand, x.scratchBytes, x.map);
}
auto fieldsOf(MaybeConst<SimSite> auto &x) {
  return std::tie(x.kind, x.shared, x.bytes, x.param, x.location);
}
auto fieldsOf(MaybeConst<Kernel> auto &x) {
  // A binding of every field stops the build when Kernel gains one.
  auto &[name, schedule, config, blocks, threads, clusterBlocks, sharedBytes,
         waits, params, checks, ptx, cubin, hostObject, sites, collectives,
         dependent] = x;
  return std::tie(name, schedule, config, blocks, threads, clusterBlocks,
                  sharedBytes, waits, params, checks, ptx, cubin, hostObject,
                  sites, collectives, dependent);
}
auto fieldsOf(MaybeConst<ProgramBuffer> auto &x) {
  return std::tie(x.role, x.name, x.spec, x.countBuffer, x.countAxis,
                  x.workspaceOffset, x.constant, x.replaces);
}
auto fieldsOf(MaybeConst<Launch> auto &x) {
  return std::tie(x.kernel, x.operands, x.setUp);
}
auto fieldsOf(MaybeConst<Program> auto &x) {
  return std::tie(x.arch, x.simulated, x.buffers, x.workspaceBytes, x.kernels,
                  x.launches);
}

constexpr auto lastOf(DType) { return DType::F64; }
constexpr auto lastOf(KernelParam::Kind) {
  return KernelParam::Kind::TensorMap;
}
constexpr auto lastOf(SimSite::Kind) { return SimSite::Kind::Instruction; }
constexpr auto lastOf(ProgramBuffer::Role) {
  return ProgramBuffer::Role::Temporary;
}

template <typename T>
concept List = requires(T list) { list.emplace_back(); };

template <typename T> void write(std::string &out, const T &value) {
  if constexpr (std::is_integral_v<T> || std::is_enum_v<T>) {
    std::array<uint8_t, 10> bytes;
    unsigned length =
        llvm::encodeSLEB128(static_cast<int64_t>(value), bytes.data());
    out.append(bytes.begin(), bytes.begin() + length);
  } else if constexpr (std::same_as<T, std::string>) {
    write(out, value.size());
    out += value;
  } else if constexpr (List<T>) {
    write(out, value.size());
    for (const auto &item : value)
      write(out, item);
  } else {
    std::apply([&](const auto &...field) { (write(out, field), ...); },
               fieldsOf(value));
  }
}

/// After the first value that is cut off or out of range, reads give zeros.
class Reader {
public:
  explicit Reader(StringRef bytes) : rest(bytes) {}
  bool tookAll() const { return !failed && rest.empty(); }

  template <typename T> void read(T &value) {
    if constexpr (std::is_enum_v<T>) {
      value = static_cast<T>(number(0, static_cast<int64_t>(lastOf(T()))));
    } else if constexpr (std::is_integral_v<T>) {
      using Limits = std::numeric_limits<T>;
      value = static_cast<T>(number(Limits::min(), Limits::max()));
    } else if constexpr (std::same_as<T, std::string>) {
      size_t size = length();
      value = rest.take_front(size).str();
      rest = rest.drop_front(size);
    } else if constexpr (List<T>) {
      for (size_t left = length(); left > 0 && !failed; --left)
        read(value.emplace_back());
    } else {
      std::apply([this](auto &...field) { (this->read(field), ...); },
                 fieldsOf(value));
    }
  }

private:
  int64_t number(int64_t low, int64_t high) {
    unsigned size = 0;
    const char *error = nullptr;
    int64_t value = llvm::decodeSLEB128(rest.bytes_begin(), &size,
                                        rest.bytes_end(), &error);
    failed |= error != nullptr || value < low || value > high;
    if (failed)
      return 0;
    rest = rest.drop_front(size);
    return value;
  }

  /// Every item takes a byte at least, which bounds what a length may claim.
  size_t length() {
    auto size = static_cast<size_t>(number(0, INT64_MAX));
    failed |= size > rest.size();
    return failed ? 0 : size;
  }

  StringRef rest;
  bool failed = false;
};

template <typename T> std::string encode(const T &value, StringRef magic) {
  std::string out = magic.str();
  out.resize(kHeaderBytes);
  write(out, value);
  endian::write32le(&out[kVersionAt], kVersion);
  endian::write64le(&out[kChecksumAt],
                    llvm::xxh3_64bits(StringRef(out).drop_front(kHeaderBytes)));
  return out;
}

template <typename T>
Expected<T> decode(StringRef bytes, StringRef magic, StringRef what) {
  if (bytes.size() < kHeaderBytes || !bytes.starts_with(magic))
    return invalid("the bytes are not a kb {0}", what);
  uint32_t version = endian::read32le(bytes.data() + kVersionAt);
  if (version != kVersion)
    return unsupported("the {0} has format version {1}, and this build of kb "
                       "reads version {2}",
                       what, version, kVersion);
  StringRef body = bytes.drop_front(kHeaderBytes);
  if (endian::read64le(bytes.data() + kChecksumAt) != llvm::xxh3_64bits(body))
    return invalid("the {0} is damaged: its checksum does not match", what);
  T value;
  Reader reader(body);
  reader.read(value);
  if (!reader.tookAll())
    return invalid("the {0} is damaged: its fields cannot be read", what);
  KB_TRY(validate(value));
  return value;
}

} // namespace

std::string kb::serialize(const Program &program) {
  return encode(program, kProgramMagic);
}

Expected<Program> kb::deserializeProgram(StringRef bytes) {
  return decode<Program>(bytes, kProgramMagic, "program");
}

std::string kb::serialize(const Kernel &kernel) {
  return encode(kernel, kKernelMagic);
}

Expected<Kernel> kb::deserializeKernel(StringRef bytes) {
  return decode<Kernel>(bytes, kKernelMagic, "kernel");
}
