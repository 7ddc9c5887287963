#include "Tiling.h"

#include <numeric>

using namespace mlir;
using namespace kb;
using namespace kb::reduction;

Tiling::Tiling(const RowShape &shape, const Config &config,
               const Target &target)
    : columns(config[Along]), threads(config[Threads]), lanes(config[Lanes]),
      vector(config[Vector]), items(config[Items]), split(config[Split]) {
  rowsPerThread = std::max<int64_t>(columns ? vector : 1, shape.paired ? 2 : 1);
  rowsPerBlock = threads / lanes * rowsPerThread;
  rowBlocks = ceilDiv(shape.rows, rowsPerBlock);
  termsPerStep = lanes * items * (columns ? 1 : vector);
  steps = ceilDiv(shape.terms, termsPerStep);
  stepsPerSplit = ceilDiv(steps, split);
  bool isRagged = shape.realigns && !columns && shape.terms % vector != 0;
  int64_t inVectors =
      isRagged ? (shape.terms - (vector - 1)) / vector * vector : shape.terms;
  vectorSteps = ceilDiv(ceilDiv(inVectors, termsPerStep), split);
  int64_t words = rowsPerThread * shape.resultWords,
          inbox = 4 * roundUp(words, 4) * split * (threads / lanes);
  // A cluster's blocks start together, which a grid of many waves pays for.
  bool isSmall =
      rowBlocks * split <= 4 * int64_t(target.numSms) && inbox <= (32 << 10);
  isClustered = shape.hasClusters && split > 1 &&
                split <= Target::kLargestCluster &&
                (shape.passes > 1 || isSmall);
  // Each reduction over lanes has room of its own.
  sharedBytes = shape.reductions * (4 * words * threads * (merges() ? 2 : 1) +
                                    (isClustered ? inbox : 0));
  keepsTerms =
      split == 1 ? steps == 1 : isClustered && stepsPerSplit == 1 && !isRagged;

  auto vectors = static_cast<double>(items * (columns ? 1 : rowsPerThread));
  double loaded = vectors * shape.costOf(columns, vector).wordsRead;
  // Later passes keep the elements of the first, in 32 bits.
  if (shape.passes > 1)
    loaded = std::max(loaded / static_cast<double>(shape.passes - 1),
                      vectors * static_cast<double>(vector));
  leastRegisters =
      20 +
      rowsPerThread * (shape.resultWords +
                       static_cast<int64_t>(shape.body[columns].fixedValues));
  registers = leastRegisters + static_cast<int64_t>(loaded);
  readsEarly = !merges() &&
               rowBlocks * split <=
                   int64_t(target.numSms) *
                       target.blocksPerSm(
                           threads, 0, 2 * std::min<int64_t>(registers, 255));
}

int64_t Tiling::partsInTrip(int64_t numResults) const {
  constexpr int64_t kMostValues = 16;
  int64_t most =
      std::min(split / lanes, kMostValues / (rowsPerThread * numResults));
  return std::gcd(split, llvm::bit_floor<uint64_t>(std::max<int64_t>(most, 1)));
}
