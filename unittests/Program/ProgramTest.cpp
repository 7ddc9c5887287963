// The stored form of Programs, their validation, and an Instance's layout.

#include "kb/Runtime/InstanceLayout.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/Endian.h"
#include "llvm/Support/xxhash.h"

#include <gtest/gtest.h>

using namespace kb;
using Role = ProgramBuffer::Role;
using Kind = KernelParam::Kind;

namespace {

/// No field has its default value everywhere.
Program sample() {
  Kernel kernel = {
      .name = "k0",
      .schedule = "scan",
      .config = "threads=64",
      .blocks = 6,
      .threads = 64,
      .clusterBlocks = 2,
      .sharedBytes = 4096,
      .waitsForEarlierBlocks = true,
      .params = {{Kind::Buffer, 1},
                 {Kind::Scratch, 0, 300},
                 {Kind::ErrorWord},
                 {Kind::TensorMap,
                  0,
                  0,
                  {DType::BF16, 32, {64, 9}, {128}, {64, 8}, 128}}},
      .checks = {"first check", "second check"},
      .ptx = "ptx",
      .cubin = std::string("a\0b", 3),
      .hostObject = "\xff\x80",
      .sites = {{SimSite::Kind::Poll, true, 8, 1, "here"}, {}},
      .hasCollectives = true};
  return {.arch = "sm_90a",
          .simulated = true,
          .buffers = {{Role::Input, "x", {DType::I8, {2, 3}, {8, 1}, 5}},
                      {Role::Output, "y",
                       TensorSpec::rowMajor(DType::F64, {1, 4}), 2, 1},
                      {Role::Count, "n", TensorSpec::rowMajor(DType::I64, {})},
                      {Role::Temporary, "t",
                       TensorSpec::rowMajor(DType::F32, {4}), -1, 0, 256}},
          .workspaceBytes = int64_t(1) << 33,
          .kernels = {kernel},
          .launches = {{0, {0, 3}}, {0, {3, 1}}}};
}

std::string refusal(StringRef bytes) {
  Expected<Program> program = deserializeProgram(bytes);
  return program ? "accepted" : takeFailure(program.takeError()).message;
}

std::string refusal(llvm::function_ref<void(Program &)> edit) {
  Program program = sample();
  edit(program);
  return refusal(serialize(program));
}

void fixChecksum(std::string &bytes) {
  llvm::support::endian::write64le(
      &bytes[8], llvm::xxh3_64bits(StringRef(bytes).drop_front(16)));
}

TEST(Serialize, KeepsEveryFieldOfAProgram) {
  Program want = sample();
  Program got = llvm::cantFail(deserializeProgram(serialize(want)));
  auto fields = [](const Program &p) {
    const ProgramBuffer &y = p.buffers.at(1), &t = p.buffers.at(3);
    return std::tie(p.arch, p.simulated, p.workspaceBytes, p.buffers[0].spec,
                    y.role, y.name, y.countBuffer, y.countAxis, t.countBuffer,
                    t.workspaceOffset, p.launches.at(1).operands,
                    p.kernels.at(0).cubin);
  };
  EXPECT_TRUE(fields(got) == fields(want));
}

TEST(Serialize, KeepsEveryFieldOfAKernel) {
  Kernel want = sample().kernels[0];
  Kernel got = llvm::cantFail(deserializeKernel(serialize(want)));
  auto fields = [](const Kernel &k) {
    const TensorMapSpec &map = k.params.at(3).map;
    const SimSite &site = k.sites.at(0);
    return std::tie(
        k.name, k.schedule, k.config, k.blocks, k.threads, k.clusterBlocks,
        k.sharedBytes, k.waitsForEarlierBlocks, k.params[0].operand,
        k.params[1].scratchBytes, k.params[2].kind, map.dtype, map.offsetBytes,
        map.sizes, map.strideBytes, map.box, map.swizzleBytes, k.checks, k.ptx,
        k.cubin, k.hostObject, site.kind, site.shared, site.bytes, site.param,
        site.location, k.sites.at(1).param, k.hasCollectives);
  };
  EXPECT_TRUE(fields(got) == fields(want));
}

TEST(Serialize, RefusesOtherKindsAndVersions) {
  EXPECT_EQ(refusal(serialize(sample().kernels[0])),
            "the bytes are not a kb program");
  std::string bytes = serialize(sample());
  bytes[4] = 4;
  EXPECT_EQ(refusal(bytes), "the program has format version 4, and this build "
                            "of kb reads versions 2 to 3");
}

TEST(Serialize, EveryF32MapOfFormat2RoundsToTf32) {
  std::string bytes = llvm::fromHex(
      "4b425047020000000000000000000000" // KBPG, 2 and the checksum
      "05736d5f3930000000"               // sm_90, with no buffers
      "01016b000001200100"               // one kernel, k, of 32 threads
      "0002"                             // two parameters
      "0300000b00010400010400"           // a map of four f32
      "0300000900010800010800"           // a map of eight f16
      "000170000000000000");             // its PTX, and no launches
  fixChecksum(bytes);
  Program program = llvm::cantFail(deserializeProgram(bytes));
  // They keep their meaning in today's format.
  program = llvm::cantFail(deserializeProgram(serialize(program)));
  EXPECT_TRUE(program.kernels.at(0).params.at(0).map.roundsToTf32);
  EXPECT_FALSE(program.kernels[0].params.at(1).map.roundsToTf32);
  EXPECT_EQ(program.kernels[0].ptx, "p");
}

TEST(Serialize, RefusesEveryChangedByte) {
  std::string bytes = serialize(sample());
  for (size_t i = 0; i < bytes.size(); ++i) {
    std::string changed = bytes;
    changed[i] ^= 0x10;
    EXPECT_NE(refusal(changed), "accepted") << i;
  }
}

TEST(Serialize, RefusesACutBodyWhoseChecksumMatches) {
  std::string bytes = serialize(sample());
  for (size_t size = 16; size < bytes.size(); ++size) {
    std::string cut = bytes.substr(0, size);
    fixChecksum(cut);
    EXPECT_EQ(refusal(cut),
              "the program is damaged: its fields cannot be read");
  }
}

TEST(Validate, NamesTheIndexThatIsOutOfRange) {
  EXPECT_EQ(refusal([](Program &p) { p.launches[1].kernel = 1; }),
            "launch 1: the kernel is 1, must be in [0, 0]");
  EXPECT_EQ(refusal([](Program &p) { p.launches[0].operands[0] = 4; }),
            "launch 0: an operand is 4, must be in [0, 3]");
  EXPECT_EQ(refusal([](Program &p) { p.launches[0].operands.pop_back(); }),
            "launch 0: a parameter's operand is 1, must be in [0, 0]");
  EXPECT_EQ(refusal([](Program &p) { p.kernels[0].sites[0].param = 4; }),
            "kernel 'k0': a site's parameter is 4, must be in [0, 3]");
  EXPECT_EQ(refusal([](Program &p) { p.kernels[0].blocks = 7; }),
            "kernel 'k0': 'blocks' is 7, must be a multiple of 2");
  EXPECT_EQ(refusal([](Program &p) { p.buffers[1].countBuffer = 0; }),
            "buffer 'y': 'countBuffer' is 0, must be a count");
  EXPECT_EQ(refusal([](Program &p) { p.buffers[1].countAxis = 2; }),
            "buffer 'y': 'countAxis' is 2, must be in [0, 1]");
  EXPECT_EQ(refusal([](Program &p) { p.workspaceBytes = 271; }),
            "buffer 't': 'workspaceOffset' is 256, must be in [0, 255]");
  EXPECT_EQ(refusal([](Program &p) { std::swap(p.buffers[0], p.buffers[3]); }),
            "buffer 't': temporaries must come after all other buffers");
}

TEST(Validate, RefusesTensorMapsAsTheDriverDoes) {
  auto refused = [](const TensorMapSpec &map) {
    return llvm::errorToBool(validate(map));
  };
  constexpr DType kType = DType::F16;
  EXPECT_FALSE(refused({kType, 16, {49, 9}, {112}, {64, 256}, 128}));
  EXPECT_TRUE(refused({kType, 8, {49, 9}, {112}, {64, 256}, 128}));
  EXPECT_TRUE(refused({kType, 16, {49, 0}, {112}, {64, 256}, 128}));
  EXPECT_TRUE(refused({kType, 16, {49, 9}, {98}, {64, 256}, 128}));
  EXPECT_TRUE(refused({kType, 16, {49, 9}, {}, {64, 256}, 128}));
  EXPECT_TRUE(refused({kType, 16, {49, 9}, {112}, {64, 257}, 128}));
  EXPECT_TRUE(refused({kType, 16, {49, 9}, {112}, {60, 256}, 128}));
  EXPECT_TRUE(refused({kType, 16, {49, 9}, {112}, {64, 256}, 64}));
  EXPECT_TRUE(refused({kType, 16, {49, 9}, {112}, {8, 256}, 16}));
}

TEST(InstanceLayout, GivesEachLaunchItsOwnErrorWordAndScratch) {
  Program program = sample();
  InstanceLayout layout(program);
  std::vector<Span> bound = {{0x100, 16}, {0x200, 32}, {0x300, 8}};
  auto address = [&](size_t launch, size_t param) {
    return layout.spanOf(launch, param, bound, 0x10000).address;
  };
  EXPECT_EQ(address(0, 2), 0x10000U);
  EXPECT_EQ(address(1, 2), 0x10004U);
  EXPECT_EQ(address(0, 1), 0x10100U);
  EXPECT_EQ(address(1, 1), 0x10300U);
  EXPECT_EQ(address(0, 0), 0x10600U);
  EXPECT_EQ(address(1, 0), 0x200U);
  EXPECT_EQ(llvm::toString(layout.failedCheck({0, 2})), "second check");
  EXPECT_EQ(llvm::toString(layout.checkBound(bound)), "");
  bound[0].bytes = 15;
  EXPECT_EQ(llvm::toString(layout.checkBound(bound)),
            "buffer 'x' is bound to 15 bytes, and needs 16");
}

} // namespace
