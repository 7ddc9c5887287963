// Multiplies by mma.sync, or by each thread alone.

#include "kb/Emit/Float8.h"
#include "kb/Tile/Mma.h"

#include "mlir/Dialect/Math/IR/Math.h"

using namespace mlir;
using namespace kb;
using namespace kb::tile;

/// Errors then have both signs. Unlike adding to the bits it keeps a NaN, and
/// unlike `cvt.rna` it is one instruction. It is less than one unit, so what
/// TF32 holds stays exact.
Value tile::centreTruncation(Emitter &out, Value word) {
  Type type = out.builder.getF32Type();
  Value grown = out.make<arith::MulFOp>(out.make<arith::BitcastOp>(type, word),
                                        out.real(type, 1 + 0x1.68p-12));
  return out.make<arith::BitcastOp>(word.getType(), grown);
}

Value tile::keepTermsBelow(Emitter &out, Value word, int64_t count,
                           const Index &first, int64_t end) {
  Values isKept(count);
  for (int64_t term = count; term-- > 0;)
    isKept[term] = out.less(first + term, end);
  Value mask = out.i32(0);
  for (int64_t kept = 1; kept <= count; ++kept)
    mask = out.select(
        isKept[kept - 1],
        out.i32(kept == count ? -1 : (1 << 32 / count * kept) - 1), mask);
  return out.make<arith::AndIOp>(word, mask);
}

/// A lane has one term of a slice. Its two words stand for the slice's halves.
Values WarpMma::loadDoubles(const TileRef &from, const Index &x, int64_t height,
                            const Index &term, int64_t valid) {
  Values words(height / 4);
  for (int64_t i = 0; i < height / 8; ++i) {
    Value both =
        out.load(from.buffer,
                 {from.at(x + i * 8 + out.lane / 4, term + out.lane % 4), {}},
                 VectorType::get({2}, out.builder.getI32Type()));
    for (int64_t half : {0, 1})
      words[half * height / 8 + i] =
          keepTermsBelow(out, out.element(both, half), 1, out.lane % 4, valid);
  }
  return words;
}

Values WarpMma::loadFragment(const TileRef &from, const Index &x,
                             int64_t height, const Index &term, int64_t valid) {
  const SharedTile &tile = from.tile;
  if (tile.bytes == 8)
    return loadDoubles(from, x, height, term, valid);
  const Index &lane = out.lane;
  int64_t half = tile.chunk(), perWord = 4 / tile.bytes;
  int64_t across = height / 8, count = across * ceilDiv(valid, half);
  Type word = out.builder.getI32Type(),
       part = out.builder.getIntegerType(8 * tile.bytes);
  Values words;
  if (tile.aligned && (tile.alongK || tile.bytes == 2)) {
    Index which = lane / 8 % count;
    Index row = from.at(x + which % across * 8, term + which / across * half) +
                lane % 8 * tile.pitch;
    words = out.emit<kbt::LoadMatrixOp>(
                   SmallVector<Type>(count, word), from.buffer,
                   out.value(row.variablePart()), row.constant(), !tile.alongK)
                .getResults();
  }
  for (auto i = static_cast<int64_t>(words.size()); i < count; ++i) {
    Index own = x + i % across * 8 + lane / 4,
          first = term + i / across * half + lane % 4 * perWord;
    Place at{from.at(own, first), {}};
    if (perWord == 1 || (tile.alongK && tile.wordAligned)) {
      words.push_back(out.load(from.buffer, at, word));
      continue;
    }
    Values parts;
    for (int64_t j = 0; j < perWord; ++j)
      parts.push_back(
          out.load(from.buffer, {from.at(own, first + j), {}}, part));
    words.push_back(reinterpret(out, out.vectorOf(parts), word));
  }
  for (auto [i, each] : llvm::enumerate(words)) {
    if (type == kbt::MmaType::TF32)
      each = centreTruncation(out, each);
    Index first = lane % 4 * perWord + static_cast<int64_t>(i) / across * half;
    each = keepTermsBelow(out, each, perWord, first, valid);
  }
  words.resize(2 * across, out.i32(0));
  return words;
}

/// `rows` has the registers of A for each fragment down.
void WarpMma::multiplySlice(ArrayRef<Values> rows, const TileRef &b,
                            const Index &term, int64_t valid, Fragments &sums) {
  for (int64_t j = 0; j < sums.layout.across; j += 2) {
    int64_t count = std::min<int64_t>(2, sums.layout.across - j);
    Values columns =
        loadFragment(b, sums.layout.columnOf(j), 8 * count, term, valid);
    for (int64_t next = 0; next < count; ++next) {
      for (int64_t i = 0; i < sums.layout.down; ++i) {
        MutableArrayRef<Value> own = sums.fragment(i, j + next);
        llvm::copy(out.emit<kbt::MmaOp>(
                          ValueRange(own).getTypes(), *type, rows[i],
                          Values{columns[next], columns[count + next]}, own)
                       .getResults(),
                   own.begin());
      }
    }
  }
}

void WarpMma::multiplyByThread(const TileRef &a, const TileRef &b,
                               const Index &term, int64_t valid,
                               Fragments &sums) {
  const FragmentLayout &layout = sums.layout;
  for (int64_t first = 0; first < valid; first += a.tile.chunk()) {
    int64_t depth = std::min(a.tile.chunk(), valid - first);
    SmallVector<Place> ofA, ofB;
    for (int64_t i = 0; i < 2 * layout.down * depth; ++i)
      ofA.push_back(
          {a.at(layout.ownRow(i / depth), term + first + i % depth), {}});
    for (int64_t j = 0; j < 2 * layout.across * depth; ++j)
      ofB.push_back(
          {b.at(layout.ownColumn(j / depth), term + first + j % depth), {}});
    Values rows = out.loadAll(a.buffer, ofA);
    Values columns = out.loadAll(b.buffer, ofB);
    for (int64_t k = 0; k < depth; ++k) {
      for (auto [at, sum] : llvm::enumerate(sums.values)) {
        Value x = rows[layout.ownRowOf(at) * depth + k];
        Value y = columns[layout.ownColumnOf(at) * depth + k];
        sum = isa<FloatType>(sum.getType())
                  ? out.make<math::FmaOp>(x, y, sum)
                  : out.make<arith::AddIOp>(sum, out.make<arith::MulIOp>(x, y));
      }
    }
  }
}

void WarpMma::multiply(const TileRef &a, const TileRef &b, int64_t depth,
                       Fragments &sums, const Index &own, int64_t sharers) {
  const FragmentLayout &layout = sums.layout;
  int64_t slice = 2 * a.tile.chunk(), whole = depth / slice,
          rounds = whole / sharers;
  auto run = [&](const Index &round, int64_t valid, ValueRange carried) {
    Index term = (round * sharers + own) * slice;
    Fragments next{layout, carried};
    if (!type) {
      multiplyByThread(a, b, term, valid, next);
      return next.values;
    }
    SmallVector<Values> rows;
    for (int64_t i = 0; i < layout.down; ++i)
      rows.push_back(loadFragment(a, layout.rowOf(i), 16, term, valid));
    multiplySlice(rows, b, term, valid, next);
    return next.values;
  };
  // Enough for the loads of one slice to overlap the multiplies of another.
  int64_t work = layout.down * layout.across * (type ? 1 : 4 * slice);
  int64_t unroll = std::clamp<int64_t>(128 / work, 1, 8);
  Values &values = sums.values;
  values = out.loop(0, rounds / unroll, 1, values,
                    [&](const Index &trip, ValueRange carried) {
                      Values next = carried;
                      for (int64_t i = 0; i < unroll; ++i)
                        next = run(trip * unroll + i, slice, next);
                      return next;
                    });
  for (int64_t round = rounds / unroll * unroll; round < rounds; ++round)
    values = run(round, slice, values);
  int64_t left = whole % sharers;
  auto keep = [&] { return values; };
  values = out.choose(
      out.less(own, left), [&] { return run(rounds, slice, values); }, keep);
  if (depth % slice != 0)
    values = out.choose(
        out.equal(own, left),
        [&] { return run(rounds, depth % slice, values); }, keep);
}

void WarpMma::multiply(ValueRange a, const TileRef &b, int64_t depth,
                       Fragments &sums) {
  int64_t slice = 2 * b.tile.chunk();
  for (int64_t term = 0; term < depth; term += slice)
    multiplySlice(Values(a.slice(term / slice * 4, 4)), b, term, slice, sums);
}
