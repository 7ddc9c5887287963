#include "kb/Tile/Decoder.h"
#include "kb/Tile/Pairs.h"

using namespace mlir;
using namespace kb;
using namespace kb::tile;

Decoder::Decoder(KernelEmitter &out, ArrayRef<Operand> operands, Origin origin,
                 bool isRagged)
    : out(out), operands(operands),
      codes(*Codes::of(operands[0].factor.element)),
      codeType(codes.read.getType()), origin(std::move(origin)),
      isRagged(isRagged) {
  for (const Operand &operand : operands)
    codeTensors.push_back(Codes::of(operand.factor.element)->read.getSource());
}

Decoder::Row Decoder::ownRow(const FragmentLayout &layout, int64_t i) const {
  if (operands.size() == 1)
    return {0, layout.ownRow(i)};
  return {static_cast<size_t>(i % 2), layout.rowOf(i / 2) / 2 + out.lane / 4};
}

/// `row` and `terms` count from the tile's start.
Evaluation Decoder::evaluate(const Row &row, ArrayRef<Index> terms) {
  const Operand &operand = operands[row.operand];
  const MatrixAxes &axes = operand.axes;
  Index x = origin.x + row.index;
  SmallVector<Point> points;
  for (const Index &term : terms) {
    Index k = origin.k + term;
    points.push_back({axes.pointAt(origin.batch, x, k),
                      out.both(out.less(x, axes.extent),
                               isRagged ? out.less(k, axes.depth) : Value())});
  }
  return out.evaluate(operand.factor.body, points);
}

/// The emitter remembers what it has read, so `decode` finds these.
void Decoder::prefetch(const FragmentLayout &layout, const Index &first,
                       int64_t depth) {
  Indices terms;
  for (int64_t term = 0; term < depth; term += 4 * perWord())
    terms.push_back(first + term + out.lane % 4 * perWord());
  for (int64_t i = 0; i < 2 * layout.down; ++i) {
    Row row = ownRow(layout, i);
    Evaluation evaluation = evaluate(row, terms);
    for (Operation *op : sliceOf(operands[row.operand].factor.element))
      if (auto read = dyn_cast<ReadOp>(op);
          read && read.getSource() != codeTensors[row.operand] &&
          isAffine(read))
        evaluation.values(read);
  }
}

Value Decoder::withoutTail(Value pair, const Index &first) {
  return isRagged ? keepTermsBelow(out, pair, 2, origin.k + first,
                                   operands[0].axes.depth)
                  : pair;
}

/// Gives a register for each two `terms`, which are neighbours. `stored` has
/// the element that holds each.
Values Decoder::decode(const Row &row, ArrayRef<Index> terms, Values stored) {
  Evaluation evaluation = evaluate(row, terms);
  evaluation.bind(codeTensors[row.operand], std::move(stored));
  evaluation.check();
  Values elements = evaluation.values(operands[row.operand].factor.element),
         pairs;
  for (size_t i = 0; i < elements.size(); i += 2)
    pairs.push_back(
        withoutTail(computePair(out, elements[i], elements[i + 1]), terms[i]));
  return pairs;
}

Values Decoder::decodeWord(const Row &row, const Index &first, Value word) {
  unsigned bits = codeType.getIntOrFloatBitWidth();
  Indices terms;
  Values stored;
  for (int64_t i = 0; i < perWord(); ++i) {
    Value code = out.make<arith::ShRUIOp>(word, out.i32(i / codes.pack * bits));
    if (bits < 32)
      code = out.make<arith::TruncIOp>(out.builder.getIntegerType(bits), code);
    terms.push_back(first + i);
    stored.push_back(code.getType() == codeType
                         ? code
                         : out.make<arith::BitcastOp>(codeType, code));
  }
  return decode(row, terms, std::move(stored));
}

/// The lane's word of codes in each half of the fragment that starts at `row`.
Values Decoder::loadWords(kbt::MmaType type, ArrayRef<TileRef> a,
                          const Index &row, const Index &code) {
  int64_t count = std::ssize(a);
  Values words;
  for (const TileRef &tile : a) {
    Values own = WarpMma(out, type).loadFragment(tile, row / count, 16 / count,
                                                 code, tile.tile.chunk());
    words.append(own.begin(), own.begin() + 2 / count);
  }
  return words;
}

/// B's elements for the terms of one word of codes.
Values Decoder::loadPairs(const TileRef &b, const Index &column,
                          const Index &first) {
  int64_t width = std::min<int64_t>(perWord(), 8);
  Values pairs;
  for (int64_t i = 0; i < perWord(); i += width) {
    Value words;
    if (b.tile.aligned && b.tile.alongK)
      words = out.load(b.buffer, {b.at(column, first + i), {}},
                       VectorType::get({width / 2}, out.builder.getI32Type()));
    auto element = [&](int64_t j) {
      return out.load(b.buffer, {b.at(column, first + i + j), {}});
    };
    for (int64_t j = 0; j < width; j += 2) {
      Value low = words ? Value() : element(j);
      pairs.push_back(withoutTail(words ? out.element(words, j / 2)
                                        : packPair(out, low, element(j + 1)),
                                  first + i + j));
    }
  }
  return pairs;
}

/// The order of the terms is free, if both operands have the same. So a lane
/// takes the terms of the word of codes that `ldmatrix` gives it, four for each
/// instruction, and loads those of B.
void Decoder::multiply(kbt::MmaType type, ArrayRef<TileRef> a, const TileRef &b,
                       const Index &first, int64_t depth, Fragments &sums) {
  const FragmentLayout &layout = sums.layout;
  for (int64_t term = 0; term < depth; term += 4 * perWord()) {
    Index own = first + term + out.lane % 4 * perWord();
    SmallVector<Values> columns;
    for (int64_t j = 0; j < layout.across; ++j)
      columns.push_back(loadPairs(b, layout.columnOf(j) + out.lane / 4, own));
    for (int64_t i = 0; i < layout.down; ++i) {
      Values words =
          loadWords(type, a, layout.rowOf(i), (first + term) / codes.pack);
      Values upper = decodeWord(ownRow(layout, 2 * i), own, words[0]),
             lower = decodeWord(ownRow(layout, 2 * i + 1), own, words[1]);
      for (size_t at = 0; at < upper.size(); at += 2) {
        for (auto [j, column] : llvm::enumerate(columns)) {
          MutableArrayRef<Value> cells = sums.fragment(i, j);
          llvm::copy(out.emit<kbt::MmaOp>(ValueRange(cells).getTypes(), type,
                                          Values{upper[at], lower[at],
                                                 upper[at + 1], lower[at + 1]},
                                          Values{column[at], column[at + 1]},
                                          cells)
                         .getResults(),
                     cells.begin());
        }
      }
    }
  }
}

/// wgmma reads B itself, so here the terms keep their order.
Values Decoder::registersOf(ArrayRef<TileRef> a, const FragmentLayout &layout,
                            int64_t first, int64_t depth) {
  Indices terms;
  for (int64_t term = first; term < first + depth; term += 8)
    terms.append({out.lane % 4 * 2 + term, out.lane % 4 * 2 + term + 1});
  std::array<Values, 2> rows;
  for (auto [i, pairs] : llvm::enumerate(rows)) {
    Row row = ownRow(layout, i);
    const TileRef &tile = a[row.operand];
    SmallVector<Place> places;
    for (const Index &term : terms)
      places.push_back({tile.at(row.index, codes.elementOf(term)), {}});
    Values &stored = loaded[{out.value(places[0].address), depth}];
    if (stored.empty())
      stored = out.loadAll(tile.buffer, places);
    pairs = decode(row, terms, stored);
  }
  Values registers;
  for (auto [upper, lower] : llvm::zip_equal(rows[0], rows[1]))
    registers.append({upper, lower});
  return registers;
}
