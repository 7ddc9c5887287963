// Knob spaces, tensor specs, targets and errors.

#include "kb/Support/Knobs.h"
#include "kb/Support/Target.h"

#include "gtest/gtest.h"

using namespace kb;
using llvm::cantFail;

static std::string messageOf(Error error) {
  return llvm::toString(std::move(error));
}
template <typename T> static std::string messageOf(Expected<T> result) {
  return messageOf(result.takeError());
}

namespace {
/// Wider is cheaper, `slow` costs more, and at most 6 fit.
class Toy : public KnobSpace {
public:
  Toy() {
    knobList = {{"width", Knob::Kind::Size, {1, 2, 4, 8}},
                {"mode", Knob::Kind::Choice, {0, 1}, {"slow", "fast"}}};
  }
  StringRef schedule() const override { return "toy"; }
  int version() const override { return 1; }
  const char *whyIllegal(const Config &config) const override {
    return config[0] > 6 ? "too wide" : nullptr;
  }
  double estimateUs(const Config &config) const override {
    return 10 - config[0] + (config[1] == 0 ? 20 : 0);
  }
  std::vector<double> features() const override { return {}; }

private:
  void forEachCandidate(const Values &values, Visitor visit) const override {
    KnobSpace::forEachCandidate(values, [&](const Config &config) {
      if (config[0] != 1)
        visit(config);
    });
  }
};
} // namespace

TEST(Knobs, ListsLegalCandidatesCheapestFirst) {
  EXPECT_EQ(cantFail(Toy().enumerate()),
            (std::vector<Config>{{4, 1}, {2, 1}, {4, 0}, {2, 0}}));
  EXPECT_EQ(cantFail(Toy().defaultConfig()), (Config{4, 1}));
}

TEST(Knobs, PinsMayAskForWhatIsNotTried) {
  EXPECT_EQ(cantFail(Toy().defaultConfig({{"width", {"5"}}})), (Config{5, 1}));
  EXPECT_EQ(cantFail(Toy().defaultConfig({{"width", {"1"}}})), (Config{1, 1}));
}

TEST(Knobs, RefusesBadLimits) {
  auto refusal = [](const KnobLimits &limits) {
    return messageOf(Toy().enumerate(limits));
  };
  EXPECT_EQ(refusal({{"depth", {"1"}}}),
            "unknown knob 'depth', the toy schedule has width, mode");
  EXPECT_EQ(refusal({{"mode", {"warp"}}}),
            "knob 'mode' is 'warp', must be one of slow, fast");
  for (std::string text : {"-1", "65537", "2x"})
    EXPECT_EQ(refusal({{"width", {text}}}),
              "knob 'width' is '" + text +
                  "', must be an integer in [0, 65536]");
  EXPECT_EQ(refusal({{"width", {"8"}}}),
            "no legal config of the toy schedule has these knobs: too wide");
}

TEST(Knobs, ConfigsRoundTripAsText) {
  EXPECT_EQ(Toy().format({4, 1}), "width=4,mode=fast");
  EXPECT_EQ(cantFail(Toy().parse("mode=fast, width = 4")), (Config{4, 1}));
}

TEST(Knobs, RefusesBadConfigs) {
  EXPECT_EQ(messageOf(Toy().parse("width=4")),
            "config 'width=4' lacks the knob 'mode'");
  EXPECT_EQ(messageOf(Toy().parse("width=8,mode=slow")),
            "config 'width=8,mode=slow' is illegal: too wide");
  EXPECT_EQ(messageOf(parseKnobLimits("width")),
            "'width' must have the form KNOB=VALUE");
  EXPECT_EQ(messageOf(parseKnobLimits("a=1,a=2")), "knob 'a' is given twice");
}

TEST(DType, NamesRoundTrip) {
  for (int i = 0; i <= static_cast<int>(kLastDType); ++i)
    EXPECT_EQ(parseDType(toString(static_cast<DType>(i))),
              static_cast<DType>(i));
  EXPECT_EQ(parseDType("torch.bfloat16"), DType::BF16);
  EXPECT_EQ(parseDType("Half"), DType::F16);
  EXPECT_EQ(parseDType(""), std::nullopt);
  EXPECT_EQ(parseDType("complex64"), std::nullopt);
}

TEST(TensorSpec, StorageReachesTheLastElement) {
  EXPECT_EQ(TensorSpec::rowMajor(DType::F16, {2, 3, 4}).strides,
            (Shape{12, 4, 1}));
  EXPECT_EQ((TensorSpec{DType::F32, {2, 3}, {1, 10}, 5}.storageBytes()),
            4 * (5 + 1 + 20 + 1));
  EXPECT_EQ((TensorSpec{DType::F32, {9, 3}, {0, 1}, 0}.storageElements()), 3);
  EXPECT_EQ((TensorSpec{DType::F32, {0, 3}, {3, 1}, 5}.storageElements()), 0);
  EXPECT_EQ(TensorSpec::rowMajor(DType::I64, {}).storageBytes(), 8);
}

TEST(TensorSpec, StridesOfUnitAxesDoNotMatter) {
  EXPECT_TRUE((TensorSpec{DType::F32, {2, 1, 3}, {3, 99, 1}}.isContiguous()));
  EXPECT_FALSE((TensorSpec{DType::F32, {2, 3}, {4, 1}}.isContiguous()));
  EXPECT_FALSE((TensorSpec{DType::F32, {2, 3}, {1, 2}}.isContiguous()));
}

TEST(TensorSpec, RefusalsNameTheField) {
  auto field = [](const TensorSpec &spec) {
    return StringRef(messageOf(spec.validate())).split(' ').first.str();
  };
  constexpr int64_t kHuge = int64_t(1) << 40;
  EXPECT_EQ(field(TensorSpec::rowMajor(DType::F32, {kHuge, 64})), "");
  EXPECT_EQ(field(TensorSpec::rowMajor(DType::F32, {kHuge, kHuge})), "'shape'");
  EXPECT_EQ(field(TensorSpec::rowMajor(DType::F32, {2, -1})), "'shape'");
  EXPECT_EQ(field(TensorSpec::rowMajor(DType::F32, Shape(17, 1))), "'shape'");
  EXPECT_EQ(field({DType::F32, {2, 3}, {1}}), "'strides'");
  EXPECT_EQ(field({DType::F32, {2}, {-1}}), "'strides'");
  EXPECT_EQ(field({DType::F32, {kHuge}, {kHuge}}), "'strides'");
  EXPECT_EQ(field({DType::F32, {2}, {1}, -1}), "'offset'");
}

TEST(Target, AGpuRunsTheNewestTargetThatItCan) {
  for (auto [capability, arch] : {std::pair{80, "sm_80"},
                                  {87, "sm_86"},
                                  {89, "sm_89"},
                                  {90, "sm_90a"},
                                  {103, "sm_100"},
                                  {121, "sm_120"}})
    EXPECT_EQ(cantFail(Target::forCapability(capability)).arch, arch);
  EXPECT_EQ(messageOf(Target::forCapability(75)),
            "the GPU has compute capability 7.5, and kb needs at least 8.0");
}

TEST(Target, NamesAnArchitecture) {
  EXPECT_EQ(cantFail(Target::forArch("sm_90")).arch, "sm_90a");
  EXPECT_FALSE(cantFail(Target::forArch("sm_100")).hasWarpGroups());
  EXPECT_EQ(takeFailure(Target::forArch("sm_70").takeError()).kind,
            ErrorKind::Invalid);
}

// An H100's multiprocessor has 32 blocks, 2048 threads, 65536 registers and
// 228 KiB.
TEST(Target, TheScarcestResourceLimitsTheBlocks) {
  Target h100 = cantFail(Target::forArch("sm_90a"));
  EXPECT_EQ(h100.blocksPerSm(32, 0, 16), 32);
  EXPECT_EQ(h100.blocksPerSm(256, 0, 32), 8);
  EXPECT_EQ(h100.blocksPerSm(256, 0, 65), 3);
  EXPECT_EQ(h100.blocksPerSm(128, 76 << 10, 32), 2);
  EXPECT_EQ(h100.blocksPerSm(128, 228 << 10, 32), 0);
  EXPECT_EQ(h100.blocksPerSm(1024, 0, 65), 0);
}

TEST(Error, ContextKeepsTheKind) {
  Failure failure = takeFailure(withContext("case 'a'", unsupported("{0}", 1)));
  EXPECT_EQ(failure.kind, ErrorKind::Unsupported);
  EXPECT_EQ(failure.message, "case 'a': 1");
  EXPECT_EQ(takeFailure(llvm::createStringError("other")).kind,
            ErrorKind::Internal);
}
