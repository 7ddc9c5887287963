// The stored form of Programs and Kernels:
//
//   magic (4 bytes)  version (4)  XXH3 of the body (8)  body
//
// The header is little-endian. Bytes.h gives the encoding of the body.

#include "kb/Program/Bytes.h"

#include "llvm/Support/Endian.h"
#include "llvm/Support/xxhash.h"

using namespace kb;
namespace endian = llvm::support::endian;

namespace {

constexpr uint32_t kOldestVersion = 2, kVersion = 3;
constexpr size_t kVersionAt = 4, kChecksumAt = 8, kHeaderBytes = 16;
constexpr llvm::StringLiteral kProgramMagic = "KBPG", kKernelMagic = "KBKN";

} // namespace

namespace kb {
static auto fieldsOf(MaybeConst<TensorMapSpec> auto &x) {
  return std::tuple_cat(std::tie(x.dtype, x.offsetBytes, x.sizes, x.strideBytes,
                                 x.box, x.swizzleBytes),
                        std::tuple(Since{3, x.roundsToTf32},
                                   Since{3, x.liveSizes}, Since{3, x.lower},
                                   Since{3, x.upper}, Since{3, x.steps}));
}
static auto fieldsOf(MaybeConst<KernelParam> auto &x) {
  return std::tuple_cat(std::tie(x.kind, x.operand, x.scratchBytes, x.map),
                        std::tuple(Since{3, x.bound}));
}
static auto fieldsOf(MaybeConst<SimSite> auto &x) {
  return std::tie(x.kind, x.shared, x.bytes, x.param, x.location);
}
static auto fieldsOf(MaybeConst<Kernel> auto &x) {
  // A binding of every field stops the build when Kernel gains one.
  auto &[name, schedule, config, blocks, threads, clusterBlocks, sharedBytes,
         waits, params, checks, ptx, cubin, hostObject, sites, collectives,
         dependent] = x;
  return std::tie(name, schedule, config, blocks, threads, clusterBlocks,
                  sharedBytes, waits, params, checks, ptx, cubin, hostObject,
                  sites, collectives, dependent);
}
static auto fieldsOf(MaybeConst<Launch> auto &x) {
  return std::tuple_cat(std::tie(x.kernel, x.operands, x.setUp),
                        std::tuple(Since{3, x.startsEarly}));
}
static auto fieldsOf(MaybeConst<SizeRange> auto &x) {
  return std::tie(x.name, x.low, x.high, x.multiple);
}
static auto fieldsOf(MaybeConst<Program> auto &x) {
  return std::tuple_cat(std::tie(x.arch, x.simulated, x.buffers,
                                 x.workspaceBytes, x.kernels, x.launches),
                        std::tuple(Since{3, x.sizes}));
}

static constexpr auto lastOf(KernelParam::Kind) {
  return KernelParam::Kind::Size;
}
static constexpr auto lastOf(SimSite::Kind) {
  return SimSite::Kind::Instruction;
}
} // namespace kb

namespace {

/// Gives the fields that an earlier format lacks the values that it implied.
void migrate(Kernel &kernel, uint32_t version) {
  if (version < 3)
    for (KernelParam &param : kernel.params)
      param.map.roundsToTf32 = param.map.dtype == DType::F32;
}
void migrate(Program &program, uint32_t version) {
  for (Kernel &kernel : program.kernels)
    migrate(kernel, version);
}

template <typename T> std::string encode(const T &value, StringRef magic) {
  std::string out = magic.str();
  out.resize(kHeaderBytes);
  out += toBytes(value);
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
  if (version < kOldestVersion || version > kVersion)
    return unsupported("the {0} has format version {1}, and this build of kb "
                       "reads versions {2} to {3}",
                       what, version, kOldestVersion, kVersion);
  StringRef body = bytes.drop_front(kHeaderBytes);
  if (endian::read64le(bytes.data() + kChecksumAt) != llvm::xxh3_64bits(body))
    return invalid("the {0} is damaged: its checksum does not match", what);
  std::optional<T> value = fromBytes<T>(body, version);
  if (!value)
    return invalid("the {0} is damaged: its fields cannot be read", what);
  migrate(*value, version);
  KB_TRY(validate(*value));
  return std::move(*value);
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
