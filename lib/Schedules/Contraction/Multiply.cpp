// Multiplies one stage of the ring into the sums: by wgmma, by mma.sync, or
// where no tensor core has the type, by each thread alone in the same layout.

#include "BlockProgram.h"

#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

using namespace mlir;
using namespace kb;
using namespace kb::contraction;

Index BlockProgram::firstRowOf(int64_t fragment) const {
  // Four warps share each 64 rows of a wgmma.
  if (tiling.wgmma)
    return (warpM / 4 * tiling.fragmentsM + fragment) * 64 + warpM % 4 * 16;
  return (warpM * tiling.fragmentsM + fragment) * 16;
}

Index BlockProgram::firstColumnOf(int64_t fragment) const {
  return (warpN * tiling.fragmentsN + fragment) * 8;
}

Index BlockProgram::elementOf(Side side, const Index &image, const Index &x,
                              const Index &term) const {
  int64_t pitch = tiling.images[side].pitch;
  return image +
         (problem.factors[side].alongK ? x * pitch + term : term * pitch + x);
}

/// The instruction drops the low 13 bits, which would shrink every product.
/// This first adds about half of what it can drop, so that errors have both
/// signs. Unlike adding to the bits it keeps a NaN, and unlike `cvt.rna` it is
/// one instruction. It is less than one unit, so what TF32 holds stays exact.
Value BlockProgram::centreTruncation(Value word) {
  Type type = builder.getF32Type();
  Value grown = make<arith::MulFOp>(make<arith::BitcastOp>(type, word),
                                    real(type, 1 + 0x1.68p-12));
  return make<arith::BitcastOp>(word.getType(), grown);
}

/// Gives a register for each 8 of `height` in each half of a slice, the halves
/// one after the other. Terms from `valid` on are zero: they may be NaN in both
/// images.
Values BlockProgram::loadFragment(Side side, const Index &image, const Index &x,
                                  int64_t height, const Index &term,
                                  int64_t valid) {
  const Matrix &matrix = problem.factors[side];
  int64_t half = matrix.chunk(), perWord = 4 / matrix.bytes;
  int64_t across = height / 8, count = across * ceilDiv(valid, half);
  Type word = builder.getI32Type();
  Values words;
  if (tiling.images[side].aligned && (matrix.alongK || matrix.bytes == 2)) {
    Index which = lane / 8 % count;
    Index row = elementOf(side, image, x + which % across * 8,
                          term + which / across * half) +
                lane % 8 * tiling.images[side].pitch;
    words = emit<kbt::LoadMatrixOp>(SmallVector<Type>(count, word), ring,
                                    value(row.variablePart()), row.constant(),
                                    !matrix.alongK)
                .getResults();
  }
  for (auto i = static_cast<int64_t>(words.size()); i < count; ++i) {
    Index own = x + i % across * 8 + lane / 4,
          first = term + i / across * half + lane % 4 * perWord;
    Index at = elementOf(side, image, own, first);
    if (perWord == 1 || (matrix.alongK && matrix.alignment > 1)) {
      words.push_back(load(ring, {at, {}}, word));
      continue;
    }
    Value pair =
        vectorOf({load(ring, {at, {}}, builder.getI16Type()),
                  load(ring, {elementOf(side, image, own, first + 1), {}},
                       builder.getI16Type())});
    words.push_back(
        element(make<vector::BitCastOp>(VectorType::get({1}, word), pair), 0));
  }
  for (auto [i, each] : llvm::enumerate(words)) {
    if (problem.kind == kbt::FactorKind::TF32)
      each = centreTruncation(each);
    Index first = lane % 4 * perWord + static_cast<int64_t>(i) / across * half;
    each = make<arith::AndIOp>(
        each, select(less(first + (perWord - 1), valid), i32(-1),
                     select(less(first, valid), i32(0xffff), i32(0))));
  }
  words.resize(2 * across, i32(0));
  return words;
}

Values BlockProgram::multiplySlice(ArrayRef<Index> images, const Index &term,
                                   int64_t valid, Values sums) {
  if (!problem.kind)
    return multiplyByThread(images, term, valid, std::move(sums));
  SmallVector<Values> rows;
  for (int64_t i = 0; i < tiling.fragmentsM; ++i)
    rows.push_back(loadFragment(A, images[A], firstRowOf(i), 16, term, valid));
  for (int64_t j = 0; j < tiling.fragmentsN; j += 2) {
    int64_t count = std::min<int64_t>(2, tiling.fragmentsN - j);
    Values columns =
        loadFragment(B, images[B], firstColumnOf(j), 8 * count, term, valid);
    for (int64_t next = 0; next < count; ++next) {
      for (int64_t i = 0; i < tiling.fragmentsM; ++i) {
        auto own = MutableArrayRef(sums).slice(
            4 * (i * tiling.fragmentsN + j + next), 4);
        llvm::copy(
            emit<kbt::MmaOp>(ValueRange(own).getTypes(), *problem.kind, rows[i],
                             Values{columns[next], columns[count + next]}, own)
                .getResults(),
            own.begin());
      }
    }
  }
  return sums;
}

Values BlockProgram::multiplyByThread(ArrayRef<Index> images, const Index &term,
                                      int64_t valid, Values sums) {
  int64_t chunk = problem.factors[A].chunk();
  for (int64_t first = 0; first < valid; first += chunk) {
    int64_t depth = std::min(chunk, valid - first);
    std::array<SmallVector<Place>, 2> places;
    auto addRow = [&](Side side, const Index &x) {
      for (int64_t k = first; k < first + depth; ++k)
        places[side].push_back(
            {elementOf(side, images[side], x, term + k), {}});
    };
    for (int64_t i = 0; i < 2 * tiling.fragmentsM; ++i)
      addRow(A, firstRowOf(i / 2) + lane / 4 + i % 2 * 8);
    for (int64_t j = 0; j < 2 * tiling.fragmentsN; ++j)
      addRow(B, firstColumnOf(j / 2) + lane % 4 * 2 + j % 2);
    Values a = loadAll(ring, places[A]), b = loadAll(ring, places[B]);
    for (int64_t k = 0; k < depth; ++k) {
      for (auto [at, sum] : llvm::enumerate(sums)) {
        auto fragment = static_cast<int64_t>(at / 4),
             cell = static_cast<int64_t>(at % 4);
        Value x = a[(fragment / tiling.fragmentsN * 2 + cell / 2) * depth + k];
        Value y = b[(fragment % tiling.fragmentsN * 2 + cell % 2) * depth + k];
        sum = isa<FloatType>(sum.getType())
                  ? make<math::FmaOp>(x, y, sum)
                  : make<arith::AddIOp>(sum, make<arith::MulIOp>(x, y));
      }
    }
  }
  return sums;
}

/// The warps that share a step take its slices in turn.
Values BlockProgram::multiply(const Tile &tile, const Index &slot,
                              int64_t length, Values sums) {
  Indices images = {imageOf(A, tile, slot), imageOf(B, tile, slot)};
  int64_t slice = problem.slice(), whole = length / slice,
          rounds = whole / tiling.warpsK;
  auto run = [&](const Index &round, int64_t valid, Values carried) {
    return multiplySlice(images, (round * tiling.warpsK + warpK) * slice, valid,
                         std::move(carried));
  };
  // Enough for the loads of one slice to overlap the multiplies of another.
  int64_t work =
      tiling.fragmentsM * tiling.fragmentsN * (problem.kind ? 1 : 4 * slice);
  int64_t unroll = std::clamp<int64_t>(128 / work, 1, 8);
  sums = loop(0, rounds / unroll, 1, sums,
              [&](const Index &trip, ValueRange carried) {
                Values next = carried;
                for (int64_t i = 0; i < unroll; ++i)
                  next = run(trip * unroll + i, slice, std::move(next));
                return next;
              });
  for (int64_t round = rounds / unroll * unroll; round < rounds; ++round)
    sums = run(round, slice, std::move(sums));
  int64_t left = whole % tiling.warpsK;
  auto keep = [&] { return sums; };
  sums =
      choose(less(warpK, left), [&] { return run(rounds, slice, sums); }, keep);
  if (length % slice != 0)
    sums = choose(
        equal(warpK, left), [&] { return run(rounds, length % slice, sums); },
        keep);
  return sums;
}

Values BlockProgram::startWgmma(const Index &slot, Values sums) {
  int64_t panel = problem.panel();
  auto descriptor = [&](Side side, const Index &x, int64_t term) {
    const Image &image = tiling.images[side];
    bool alongK = problem.factors[side].alongK;
    Index at = slot * tiling.stageElements + image.start +
               (alongK ? (x + term / panel * image.rows) * panel + term % panel
                       : x * image.rows + term * panel);
    return make<kbt::DescriptorOp>(ring, value(at.variablePart()),
                                   at.constant(),
                                   alongK ? 16 : image.rows * 128);
  };
  size_t count = 4 * tiling.fragmentsN;
  sync(kbt::SyncKind::WgmmaFence);
  for (int64_t term = 0; term < std::min(tiling.tileK, problem.k);
       term += problem.slice()) {
    for (int64_t i = 0; i < tiling.fragmentsM; ++i) {
      auto own = MutableArrayRef(sums).slice(i * count, count);
      Value a = descriptor(A, (warpM / 4 * tiling.fragmentsM + i) * 64, term);
      Value b = descriptor(B, 0, term);
      llvm::copy(emit<kbt::WgmmaOp>(ValueRange(own).getTypes(), *problem.kind,
                                    a, !problem.factors[A].alongK, b,
                                    !problem.factors[B].alongK, own)
                     .getResults(),
                 own.begin());
    }
  }
  sync(kbt::SyncKind::WgmmaCommit);
  return sums;
}
