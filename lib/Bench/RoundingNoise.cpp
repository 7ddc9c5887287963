// A sample moves about twice as far as a correct kernel that rounds in its own
// way. All limits below lean on that margin.

#include "RoundingNoise.h"

#include "llvm/ADT/STLExtras.h"

#include <cmath>

using namespace kb;
using namespace kb::bench;

static constexpr int kMostSamples = 16;
/// How many times its noise one element may be off. With 16 samples, about one
/// correct element in 1e10 is further.
static constexpr double kBound = 8;
/// An element of a sample that moves this many times its noise has jumped, as a
/// near tie does when it falls the other way.
static constexpr double kJump = 32;
/// A result proves something only if most elements are this close, since a
/// fault of 5% must not hide in the noise. Beyond the second, nothing is left
/// of the result.
static constexpr double kNear = 1.0 / 32, kLost = 0.5;
static constexpr int64_t kSlotBytes = 64;

Expected<std::unique_ptr<RoundingNoise>>
RoundingNoise::create(DeviceHarness &deviceHarness, const TestProblem &problem,
                      const TestData &data) {
  auto noise = std::make_unique<RoundingNoise>(deviceHarness, problem, data);
  KB_TRY(withContext("measuring rounding noise", noise->setUp()));
  return noise;
}

Error RoundingNoise::setUp() {
  KB_ASSIGN(ProgramRef program, deviceHarness.cache().reference(
                                    problem.source, ReferenceKind::Perturbed));
  KB_ASSIGN(perturbed, device.instantiate(program));
  KB_ASSIGN(slots, device.allocate(2 * kSlotBytes));
  KB_ASSIGN(sample, OutputArena::allocate(device, problem.writtenBuffers()));
  for (size_t index = 0; index < problem.numOutputs(); ++index) {
    std::unique_ptr<Allocation> &squares = outputs.emplace_back().squares;
    KB_ASSIGN(squares, device.allocate(
                           8 * (problem.output(index).spec.numElements() + 1)));
    KB_TRY(device.setBytes(squares->span(), 0));
  }
  centre = data.want.spans;
  if (llvm::none_of(problem.outputs, [](const DeclaredOutput &declared) {
        return declared.expected.has_value();
      }))
    return Error::success();
  // Moves from a case's own values would excuse any difference from them.
  KB_ASSIGN(program, deviceHarness.cache().reference(problem.source,
                                                     ReferenceKind::Values));
  KB_ASSIGN(std::unique_ptr<Instance> reference, device.instantiate(program));
  KB_ASSIGN(ownCentre, OutputArena::allocate(device, problem.writtenBuffers()));
  centre = ownCentre.spans;
  KB_TRY(reference->run(data.bind(ownCentre)));
  return reference->finish();
}

Error RoundingNoise::runPerturbed(uint64_t seed) {
  if (std::exchange(sampleSeed, seed) == seed)
    return Error::success();
  Span slot = slots->span().slice(0, sizeof seed);
  KB_TRY(device.upload(slot, &seed));
  KB_TRY(device.setBytes(sample.memory->span(), kPoison));
  std::vector<Span> bound = data.bind(sample);
  bound.insert(bound.begin() + static_cast<int64_t>(problem.numInputs()), slot);
  KB_TRY(perturbed->prepare(bound));
  KB_TRY(perturbed->run(bound));
  Error error = perturbed->finish();
  if (!error)
    return Error::success();
  // An index that the noise has pushed out of bounds was clamped.
  Failure failure = takeFailure(std::move(error));
  return failure.kind == ErrorKind::Invalid ? Error::success()
                                            : makeError(failure);
}

template <typename Result>
Expected<Result> RoundingNoise::run(Service service, size_t index,
                                    const CompareParams &params,
                                    ArrayRef<Span> buffers) {
  Result result;
  if (product(data.shapes[index]) == 0)
    return result;
  SmallVector<Span, 4> bound(buffers);
  bound.push_back(slots->span().slice(kSlotBytes, sizeof result));
  KB_TRY(device.setBytes(bound.back(), 0));
  KB_TRY(deviceHarness.run(service, problem.output(index).spec.dtype, params,
                           bound));
  KB_TRY(device.download(&result, bound.back()));
  return result;
}

Expected<CompareResult> RoundingNoise::compare(size_t index, Span got,
                                               Span want, double bound) {
  const Output &output = outputs[index];
  DType dtype = problem.output(index).spec.dtype;
  CompareParams params = withinShape(problem.output(index), data.shapes[index]);
  params.absolute = smallestReliable(dtype);
  params.relative = data.tolerances[index].relative / 4;
  params.samples = samples;
  params.bound = bound;
  // An element that no sample has lifted past a ReLU's corner seems to have no
  // noise. So each may also be off by half the geometric mean of all.
  if (auto moved = static_cast<double>(output.spread.moved); moved > 0)
    params.pooledVariance =
        std::exp2(static_cast<double>(output.spread.exponents) / moved - 1023) /
        samples / 4;
  return run<CompareResult>(Service::CompareInNoise, index, params,
                            {got, want, output.squares->span()});
}

Error RoundingNoise::addSample() {
  KB_TRY(runPerturbed(streamSeed(1, samples)));
  for (auto [index, output] : llvm::enumerate(outputs)) {
    Span moved = sample.spans[index];
    if (2 * samples >= kMostSamples) {
      KB_ASSIGN(CompareResult result,
                compare(index, moved, centre[index], kBound));
      output.scores.push_back(std::sqrt(result.sumOfSquares));
      KB_ASSIGN(result, compare(index, moved, centre[index], kJump));
      output.jumps += result.mismatches;
    }
    KB_ASSIGN(output.spread,
              run<SpreadResult>(
                  Service::Spread, index,
                  withinShape(problem.output(index), data.shapes[index]),
                  {moved, centre[index], output.squares->span()}));
  }
  ++samples;
  return Error::success();
}

/// Elements may share their errors, so only the samples can say how much a
/// score varies.
static double highestLikely(ArrayRef<double> scores) {
  auto count = static_cast<double>(scores.size());
  double mean = llvm::sum_of(scores, 0.0) / count, variance = 0;
  for (double score : scores)
    variance += (score - mean) * (score - mean) / (count - 1);
  return mean + 4 * std::sqrt(variance);
}

/// Few samples understate the noise of many elements, so a candidate may pass
/// early but fails only by them all.
Expected<RoundingNoise::Finding> RoundingNoise::findExcess(size_t index,
                                                           Span got) {
  const Output &output = outputs[index];
  CompareResult result;
  double limit = 0;
  for (int wanted = std::max(samples, 2); wanted <= kMostSamples; wanted *= 2) {
    while (samples < wanted)
      KB_TRY(addSample());
    KB_ASSIGN(result, compare(index, got, data.want.spans[index], kBound));
    limit = std::sqrt(0.6 * static_cast<double>(output.spread.moved) + 4);
    if (result.mismatches == 0 && std::sqrt(result.sumOfSquares) <= limit)
      return Finding();
  }
  // A jump gives a number, and an element that was never written holds NaN.
  uint64_t jumps = std::isfinite(result.maxError) ? (output.jumps + 1) / 2 : 0;
  int64_t count = product(data.shapes[index]);
  if (result.mismatches > jumps)
    return Finding{{Verdict::Kind::WrongValues,
                    llvm::formatv("has {0} of {1} values wrong (by over {2:F0} "
                                  "times their rounding noise)",
                                  result.mismatches, count, kBound)},
                   static_cast<int64_t>(~result.firstComplement)};
  limit = std::max(limit, highestLikely(output.scores));
  double excess = std::sqrt(result.sumOfSquares) / limit;
  if (excess <= 1)
    return Finding();
  return Finding{{Verdict::Kind::WrongValues,
                  llvm::formatv("is wrong: the RMS error of its {0} values is "
                                "{1:F1} times the most that rounding explains",
                                count, excess)}};
}

/// Two thirds of the values must be within `share` of their own size, which a
/// wrong scale is not. And nearly all must be within that plus `share` of the
/// RMS, which a wrong part is not.
Expected<bool> RoundingNoise::isNear(size_t index, Span got, Span want,
                                     double share) {
  CompareParams params = withinShape(problem.output(index), data.shapes[index]);
  params.absolute = data.tolerances[index].absolute;
  params.relative = share;
  auto count = static_cast<uint64_t>(product(data.shapes[index]));
  Summary values{.above = count};
  if (DType dtype = problem.output(index).spec.dtype; isFloat(dtype)) {
    KB_ASSIGN(values, deviceHarness.summarize(params, dtype, want));
  }
  KB_ASSIGN(CompareResult off,
            run<CompareResult>(Service::Compare, index, params, {got, want}));
  params.absolute += share * values.rootMeanSquare();
  KB_ASSIGN(CompareResult far,
            run<CompareResult>(Service::Compare, index, params, {got, want}));
  return 3 * off.mismatches <= values.above &&
         static_cast<double>(far.mismatches) <=
             share / 2 * static_cast<double>(count);
}

/// A kernel may round where its operators do, or keep more bits, so the result
/// with no rounding at all counts too.
Expected<bool> RoundingNoise::isNearEither(size_t index, Span got,
                                           double share) {
  KB_ASSIGN(bool isNearAnswer,
            isNear(index, got, data.want.spans[index], share));
  if (isNearAnswer)
    return true;
  KB_TRY(runPerturbed(0));
  return isNear(index, got, sample.spans[index], share);
}

Expected<RoundingNoise::Finding> RoundingNoise::judge(size_t index, Span got) {
  KB_ASSIGN(Finding finding, findExcess(index, got));
  if (!finding.verdict.passed())
    return finding;
  KB_ASSIGN(bool proves, isNearEither(index, got, kNear));
  if (proves)
    return finding;
  KB_ASSIGN(bool isLeft, isNearEither(index, got, kLost));
  return Finding{
      {isLeft ? Verdict::Kind::Inconclusive : Verdict::Kind::BadReference,
       llvm::formatv(
           "has many values that are over {0:P0} off. With field 'inputs' "
           "rounding can do as much, so they cannot tell right from wrong",
           isLeft ? kNear : kLost)}};
}
