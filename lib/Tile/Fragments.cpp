#include "kb/Tile/Fragments.h"

#include "mlir/Dialect/Vector/IR/VectorOps.h"

using namespace mlir;
using namespace kb;
using namespace kb::tile;

Cells tile::cellsOfFragment(const Index &lane, const Index &row,
                            const Index &column, ValueRange values) {
  Cells cells;
  for (int64_t i = 0; i < 4; ++i)
    cells.push_back(
        {row + lane / 4 + i / 2 * 8, column + lane % 4 * 2 + i % 2, values[i]});
  return cells;
}

Values tile::valuesOf(ArrayRef<Cell> cells) {
  return llvm::map_to_vector(cells, std::mem_fn(&Cell::value));
}

FragmentLayout FragmentLayout::ofWarp(const Index &lane, const Index &warpM,
                                      const Index &warpN, int64_t down,
                                      int64_t across, bool isWgmma) {
  return {down,
          across,
          lane,
          isWgmma ? warpM / 4 * (64 * down) + warpM % 4 * 16
                  : warpM * (16 * down),
          warpN * (8 * across),
          isWgmma ? 64 : 16};
}

Cells Fragments::cells(int64_t i, int64_t j) const {
  return cellsOfFragment(
      layout.lane, layout.rowOf(i), layout.columnOf(j),
      ArrayRef(values).slice(4 * (i * layout.across + j), 4));
}

/// A row is combined in two strands, so that each instruction need not wait for
/// the one before.
Values Fragments::reduceRows(Emitter &out, Combiner combiner) const {
  Values strands(4 * layout.down), rows;
  for (auto [at, value] : llvm::enumerate(values)) {
    Value &strand = strands[2 * layout.ownRowOf(at) + at % 2];
    strand = strand ? out.combine(combiner, strand, value) : value;
  }
  for (size_t i = 0; i < strands.size(); i += 2)
    rows.push_back(out.combine(combiner, strands[i], strands[i + 1]));
  return rows;
}

void Fragments::combineRows(ValueRange rows,
                            function_ref<Value(Value, Value)> combine) {
  for (auto [at, value] : llvm::enumerate(values))
    value = combine(value, rows[layout.ownRowOf(at)]);
}

/// Two fragments side by side are laid out as one operand is.
Values Fragments::asOperand(BlockEmitter &out, Type type) const {
  Values words;
  for (size_t i = 0; i < values.size(); i += 2)
    words.push_back(packPair(out, out.make<arith::TruncFOp>(type, values[i]),
                             out.make<arith::TruncFOp>(type, values[i + 1])));
  return words;
}

Value tile::exchanged(BlockEmitter &out, Value value, int64_t distance) {
  Value other = out.emit<kbt::ShuffleOp>(
      kbt::ShuffleKind::Butterfly,
      out.make<arith::BitcastOp>(out.builder.getI32Type(), value), distance);
  return out.make<arith::BitcastOp>(value.getType(), other);
}

Value tile::reduceAcrossLanes(BlockEmitter &out, Combiner combiner,
                              Value value) {
  for (int64_t distance : {1, 2})
    value = out.combine(combiner, value, exchanged(out, value, distance));
  return value;
}

Value tile::packPair(BlockEmitter &out, Value low, Value high) {
  auto word = VectorType::get({1}, out.builder.getI32Type());
  return out.element(
      out.make<vector::BitCastOp>(word, out.vectorOf({low, high})), 0);
}
