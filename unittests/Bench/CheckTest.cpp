// Each check of the harness, shown to fail on a kernel broken on purpose.

#include "Fixture.h"

#include <cmath>

using namespace kb;
using namespace kb::bench;
using namespace kb::bench::fixture;

namespace {

class Check : public testing::Test {
protected:
  void load(const Compiled &compiled) {
    harness = must(Harness::create(deviceHarness, compiled.problem));
    instance = must(device->instantiate(compiled.program));
  }
  void load(StringRef json) { load(compileCase(json)); }

  Verdict checkTampered(Tampered::Run tamper) {
    Tampered broken(*instance, std::move(tamper));
    return must(harness->check(broken));
  }
  /// Runs the real kernel, and then `spoil`.
  Verdict checkSpoiled(const std::function<void(ArrayRef<Span>)> &spoil) {
    return checkTampered([&](ArrayRef<Span> buffers, auto &run) {
      run();
      spoil(buffers);
    });
  }

  float get(Span span, int64_t index) {
    float value = 0;
    must(device->download(&value, span.slice(4 * index, 4)));
    return value;
  }
  void set(Span span, int64_t index, float value) {
    must(device->upload(span.slice(4 * index, 4), &value));
  }
  /// Runs the kernel so that it leaves one element of `output` as it was.
  Verdict checkSkipping(size_t output, int64_t index) {
    return checkTampered([&](ArrayRef<Span> buffers, auto &run) {
      float before = get(buffers[output], index);
      run();
      set(buffers[output], index, before);
    });
  }

  std::unique_ptr<Device> device = must(openSimulator());
  DeviceHarness deviceHarness{*device, sharedPrograms()};
  std::unique_ptr<Harness> harness;
  std::unique_ptr<Instance> instance;
};

} // namespace

static void expectVerdict(const Verdict &verdict, Verdict::Kind kind,
                          StringRef words) {
  EXPECT_EQ(verdict.kind, kind) << verdict.message;
  EXPECT_TRUE(StringRef(verdict.message).contains(words)) << verdict.message;
}

static constexpr StringRef kOnes =
    R"("data": {"kind": "constant", "value": 1})";

TEST_F(Check, ARightKernelPasses) {
  load(foldCase());
  Verdict verdict = must(harness->check(*instance));
  EXPECT_TRUE(verdict.passed()) << verdict.message;
  EXPECT_LT(verdict.maxError.value_or(1), 1e-5);
}

TEST_F(Check, AllZerosFailHoweverSmallTheValues) {
  load(foldCase(R"("dist": "normal", "scale": 1e-30)"));
  expectVerdict(checkSpoiled([&](auto buffers) {
                  must(device->setBytes(buffers[1], 0));
                }),
                Verdict::Kind::WrongValues, "144 of 144 values wrong");
}

TEST_F(Check, AFailureGivesIndicesAndBothValues) {
  load(foldCase(kOnes));
  Verdict verdict = checkSpoiled([&](auto buffers) {
    set(buffers[1], 1, 7);
    set(buffers[1], 2 * 12 + 3, 4.5);
  });
  expectVerdict(
      verdict, Verdict::Kind::WrongValues,
      "at [0, 0, 0, 1] got 7, expected 2; at [0, 0, 2, 3] got 4.5, expected 4");
  EXPECT_EQ(verdict.maxError, 5);
}

TEST_F(Check, IntegersShowADroppedTermThatTheToleranceHides) {
  load(foldCase(R"("dist": "normal")", R"("tolerance": 100,)"));
  auto dropTerms = [&](ArrayRef<Span> buffers, auto &run) {
    std::array<float, 8> saved = {};
    Span terms = buffers[0].slice(64, sizeof saved);
    must(device->download(saved.data(), terms));
    must(device->setBytes(terms, 0));
    run();
    must(device->upload(terms, saved.data()));
  };
  expectVerdict(checkTampered(dropTerms), Verdict::Kind::WrongValues,
                "with small integers");
}

TEST_F(Check, AWriteAfterAnOutputFails) {
  load(foldCase());
  expectVerdict(checkSpoiled([&](auto buffers) { set(buffers[1], 144, 0); }),
                Verdict::Kind::StrayWrite,
                "after 'outputs.output' was written, from its byte 0");
}

TEST_F(Check, AWriteBeforeAnOutputFails) {
  load(foldCase());
  expectVerdict(checkSpoiled([&](auto buffers) { set(buffers[1], -1, 0); }),
                Verdict::Kind::StrayWrite,
                "before 'outputs.output' was written, 4 bytes");
}

TEST_F(Check, AChangedInputFailsAndIsRestoredForTheNextCandidate) {
  load(foldCase());
  expectVerdict(checkSpoiled([&](auto buffers) { set(buffers[0], 483, 9); }),
                Verdict::Kind::StrayWrite, "'inputs.input' was changed");
  EXPECT_TRUE(must(harness->check(*instance)).passed());
}

TEST_F(Check, AnUnwrittenElementFails) {
  load(foldCase());
  expectVerdict(checkSkipping(1, 143), Verdict::Kind::WrongValues,
                "at [0, 0, 11, 11] got nan (perhaps not written)");
}

TEST_F(Check, AnUnwrittenElementFailsWhereNaNIsRight) {
  load(compressCase(R"("data": {"kind": "cycle", "values": [1, "NaN", 2]})"));
  expectVerdict(checkSkipping(2, 0), Verdict::Kind::WrongValues,
                "on a second run");
}

TEST_F(Check, AKernelThatWorksOnlyOnceFails) {
  load(compressCase());
  bool first = true;
  auto runOnce = [&](ArrayRef<Span>, auto &run) {
    if (std::exchange(first, false))
      run();
  };
  expectVerdict(checkTampered(runOnce), Verdict::Kind::WrongShape,
                "on a second run");
}

TEST_F(Check, AMovedZeroMustKeepItsSign) {
  load(compressCase(R"("data": {"kind": "constant", "value": -0.0})"));
  EXPECT_TRUE(must(harness->check(*instance)).passed());
  expectVerdict(checkSpoiled([&](auto buffers) { set(buffers[2], 0, 0); }),
                Verdict::Kind::WrongValues, "got 0, expected -0");
}

TEST_F(Check, AWritePastTheCountFailsEvenOfANaN) {
  load(compressCase());
  expectVerdict(
      checkSpoiled([&](auto buffers) { set(buffers[2], 5 + 2, NAN); }),
      Verdict::Kind::StrayWrite, "past its count at [1, 2]");
}

TEST_F(Check, AWrongCountFails) {
  load(compressCase());
  int64_t count = 3;
  expectVerdict(
      checkSpoiled(
          [&](auto buffers) { must(device->upload(buffers[3], &count)); }),
      Verdict::Kind::WrongShape,
      "'outputs.output.shape' is [2, 2], but the result has shape [2, 3]");
}

TEST_F(Check, AReferenceOfInfinitiesProvesNothing) {
  load(foldCase(R"("dist": "normal", "scale": 1e60)"));
  expectVerdict(must(harness->check(*instance)), Verdict::Kind::BadReference,
                "0 of 144 values are finite");
}

TEST_F(Check, TheGapsOfAStridedInputHoldPoison) {
  load(compressCase(R"("strides": [16, 2], "offset": 1,
                       "data": {"kind": "linspace", "start": 0, "end": 9})"));
  EXPECT_TRUE(checkSpoiled([&](auto buffers) {
                EXPECT_TRUE(std::isnan(get(buffers[0], 0)));
                EXPECT_EQ(get(buffers[0], 3), 1);
                EXPECT_TRUE(std::isnan(get(buffers[0], 4)));
                EXPECT_EQ(get(buffers[0], 1 + 16 + 8), 9);
              }).passed());
}

TEST_F(Check, FarApartElementsAreFilledAndWatchedAlone) {
  constexpr int64_t kStride = 1 << 26;
  load(compressCase(R"("strides": [67108864, 1],
                       "data": {"kind": "linspace", "start": 0, "end": 9})"));
  Verdict verdict = checkSpoiled([&](auto buffers) {
    EXPECT_EQ(get(buffers[0], kStride + 4), 9);
    EXPECT_TRUE(std::isnan(get(buffers[0], kStride - 1)));
    EXPECT_EQ(get(buffers[0], kStride / 2), 0) << "this page was touched";
    set(buffers[0], kStride, -1);
  });
  expectVerdict(verdict, Verdict::Kind::StrayWrite,
                "'inputs.input' was changed");
}

TEST_F(Check, EveryFieldOfAFillSurvivesSerialisation) {
  TestProblem problem;
  problem.fills = {{Fill::Kind::Wave, ~uint64_t(0), -2.5, 1e-300, INT64_MIN, 5,
                    "abcd", 6, 7, 8, 9, 10, 11, 12}};
  std::string bytes = serialize(problem);
  EXPECT_EQ(must(deserializeProblem(bytes)).fills, problem.fills);
  for (size_t length = 0; length < bytes.size(); ++length)
    ASSERT_TRUE(llvm::errorToBool(
        deserializeProblem(bytes.substr(0, length)).takeError()));
}

TEST_F(Check, AProblemSurvivesSerialisation) {
  Compiled compiled = compileCase(foldCase(kOnes, R"("tolerance": 0.5,)"));
  std::string bytes = serialize(compiled.problem);
  EXPECT_TRUE(llvm::errorToBool(
      deserializeProblem(StringRef(bytes).drop_back()).takeError()));
  compiled.problem = must(deserializeProblem(bytes));
  EXPECT_EQ(compiled.problem.trafficBytes(), 4 * (484 + 144));
  load(compiled);
  EXPECT_TRUE(must(harness->check(*instance)).passed());
  expectVerdict(checkSpoiled([&](auto buffers) { set(buffers[1], 0, 1.75); }),
                Verdict::Kind::WrongValues, "tolerance 5.0e-01");
}

TEST_F(Check, AProblemThatDoesNotFitNamesItsLargestTensor) {
  Failure failure =
      takeFailure(checkMemory(compileCase(foldCase()).problem, 4096));
  EXPECT_EQ(failure.kind, ErrorKind::OutOfMemory);
  EXPECT_TRUE(StringRef(failure.message)
                  .starts_with("field 'inputs.input.shape' is [1, 4, 121]"))
      << failure.message;
}
