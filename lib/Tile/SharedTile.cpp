#include "kb/Tile/SharedTile.h"

using namespace mlir;
using namespace kb;
using namespace kb::tile;

int tile::bankPasses(int64_t pitchInHalves, bool pairsAlongRows) {
  // 64 halves cover the banks once, so only the pitch's remainder matters.
  static const auto table = [] {
    std::array<std::array<int, 64>, 2> passes{};
    for (int along = 0; along < 2; ++along) {
      for (int rest = 0; rest < 64; ++rest) {
        std::array<llvm::SmallDenseSet<int, 8>, 32> wordsInBank;
        for (int lane = 0; lane < 32; ++lane) {
          int x = lane / 4, k = lane % 4 * 2, pitch = 64 + rest;
          int word = (along ? x * pitch + k : k * pitch + x) / 2;
          wordsInBank[word % 32].insert(word);
          passes[along][rest] =
              std::max<int>(passes[along][rest], wordsInBank[word % 32].size());
        }
      }
    }
    return passes;
  }();
  return table[pairsAlongRows][pitchInHalves % 64];
}

int64_t tile::paddedPitch(int64_t columns, const Matrix &matrix) {
  return (ceilDiv(columns, matrix.chunk()) | 1) * matrix.chunk();
}

int64_t tile::congruentPitch(int64_t columns, const Matrix &matrix) {
  int64_t chunk = matrix.chunk();
  if (matrix.isAligned())
    return paddedPitch(columns, matrix);
  int64_t first = columns + chunk - matrix.alignment;
  first += llvm::mod(matrix.pitch - first, chunk);
  auto passes = [&](int64_t pitch) {
    return std::max(2, bankPasses(pitch * matrix.bytes / 2, matrix.alongK));
  };
  int64_t best = first;
  for (int64_t pitch = first + chunk; pitch < first + 4 * chunk; pitch += chunk)
    if (passes(pitch) < passes(best))
      best = pitch;
  return best;
}

const char *SharedTile::layOut(Copy how, const Matrix &matrix, int64_t tileX,
                               int64_t tileK, bool whole) {
  copy = how;
  alongK = matrix.alongK;
  bytes = matrix.bytes;
  panelBytes = copy == Copy::Tma ? matrix.panelBytes : 128;
  wordAligned =
      copy == Copy::Gather || isMapped() || matrix.alignment * bytes >= 4;
  int64_t x = extent = whole ? tileX : std::min(tileX, matrix.extent);
  int64_t k = depth = whole ? tileK : std::min(tileK, matrix.depth);
  if (fillsPanels(copy)) {
    // wgmma reads whole slices of k.
    depth = roundUp(depth, matrix.slice());
    x = alongK ? tileX : roundUp(tileX, panel());
    k = alongK ? roundUp(depth, panel()) : depth;
  }
  rows = alongK ? x : k;
  columns = alongK ? k : x;
  if (isMapped() && !matrix.isMappable())
    return "a mapped copy needs vectors of at least 4 bytes";
  if (!matrix.strided && copy != Copy::Gather && !isMapped() &&
      (copy != Copy::Tma || !matrix.fitsTma()))
    return "an operand that is not rows of neighbouring elements must be "
           "mapped "
           "or gathered";
  switch (copy) {
  case Copy::Padded:
    if (matrix.alignment * bytes < 4)
      return "a padded copy needs rows that start on 4 bytes";
    [[fallthrough]];
  case Copy::Gather:
  case Copy::Mapped:
    pitch = paddedPitch(columns, matrix);
    // Four rows of eight 4-byte words are read together.
    if (!alongK && bytes == 4)
      pitch = roundUp(columns, 8) | 8;
    // And four rows of four doubles.
    if (bytes == 8)
      pitch = roundUp(columns, 4) | 4;
    break;
  case Copy::Flat:
  case Copy::Bulk:
    if (columns != matrix.pitch || columns != matrix.columns())
      return "a flat copy needs a tile of whole rows with no gaps";
    pitch = matrix.pitch;
    aligned = matrix.isAligned();
    break;
  case Copy::Skewed:
    pitch = congruentPitch(columns, matrix);
    aligned = matrix.isAligned();
    break;
  case Copy::Tma:
  case Copy::Swizzled:
    pitch = columns;
    break;
  }
  size = rows * pitch + (aligned ? 0 : 2 * chunk());
  return nullptr;
}

TileRef TileRef::transposed() const {
  TileRef other = *this;
  other.tile.alongK = !tile.alongK;
  std::swap(other.tile.extent, other.tile.depth);
  return other;
}
