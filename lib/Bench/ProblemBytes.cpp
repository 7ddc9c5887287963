// A TestProblem as bytes, for a worker process of the same build.
//
// A binding of every field stops the build when the structure gains one.

#include "kb/Bench/TestProblem.h"
#include "kb/Program/Bytes.h"

using namespace kb;
using namespace kb::bench;

namespace kb {
static constexpr auto lastOf(Fill::Kind) { return Fill::Kind::Wave; }

static auto fieldsOf(MaybeConst<Fill> auto &x) {
  auto &[kind, seed, offset, scale, min, range, values, modulus, step, phase,
         start, end, sinStep, cosStep] = x;
  return std::tie(kind, seed, offset, scale, min, range, values, modulus, step,
                  phase, start, end, sinStep, cosStep);
}
static auto fieldsOf(MaybeConst<DeclaredOutput> auto &x) {
  auto &[name, dtype, shape, expected, absolute, relative] = x;
  return std::tie(name, dtype, shape, expected, absolute, relative);
}
static auto fieldsOf(MaybeConst<Traffic> auto &x) {
  auto &[buffer, bytes, scalesWithOutput] = x;
  return std::tie(buffer, bytes, scalesWithOutput);
}
static auto fieldsOf(MaybeConst<Arithmetic> auto &x) {
  auto &[flops, dtype, tf32, inPieces] = x;
  return std::tie(flops, dtype, tf32, inPieces);
}
static auto fieldsOf(MaybeConst<Numerics> auto &x) {
  auto &[work, longestSum, functions, rounds, isComposite, depth, movesOnly,
         reproducible, overwrites, linear, exact, exactBound] = x;
  return std::tie(work, longestSum, functions, rounds, isComposite, depth,
                  movesOnly, reproducible, overwrites, linear, exact,
                  exactBound);
}
} // namespace kb

namespace kb::bench {
static auto fieldsOf(MaybeConst<TestProblem> auto &x) {
  return std::tie(x.buffers, x.fills, x.outputs, x.reference, x.magnitudes,
                  x.traffic, x.arithmetic, x.source, x.numerics,
                  x.isPartOfGraph);
}
} // namespace kb::bench

std::string bench::serialize(const TestProblem &problem) {
  return toBytes(problem);
}

Expected<TestProblem> bench::deserializeProblem(StringRef bytes) {
  if (std::optional<TestProblem> problem = fromBytes<TestProblem>(bytes))
    return std::move(*problem);
  return invalid("the bytes of a problem are damaged");
}
