#include "kb/Tile/Matrix.h"

#include "kb/Analysis/Codes.h"
#include "kb/Analysis/Extents.h"

#include "mlir/Dialect/Math/IR/Math.h"

#include <numeric>

using namespace mlir;
using namespace kb;
using namespace kb::tile;

bool Matrix::fitsTma() const {
  constexpr int64_t kLargestSize = 1 << 30, kLargestStride = int64_t(1) << 38;
  constexpr int kMostBatchAxes = 3;
  auto fits = [](int64_t stride) { return stride < kLargestStride; };
  if (windows)
    return std::max(extent, depth) < kLargestSize;
  return std::max({product(batch), extent, depth}) < kLargestSize &&
         (strided || !live.empty()) && isAligned() && pitch > 0 &&
         offset >= 0 && batchStrides && fits(pitch) &&
         llvm::all_of(*batchStrides, fits) &&
         std::ssize(*batchStrides) - llvm::count(*batchStrides, 0) <=
             kMostBatchAxes;
}

static Matrix matrixOver(const MatrixAxes &axes, Type type) {
  Matrix matrix;
  matrix.batch = axes.batch;
  matrix.extent = axes.extent;
  matrix.depth = axes.depth;
  matrix.bytes = type ? byteWidth(type) : 4;
  return matrix;
}

/// Fills in the layout, if `address` is rows along `column`.
static void matchRows(Matrix &matrix, const Index &address,
                      ArrayRef<Index> batch, const Index &row,
                      const Index &column) {
  int64_t pitch = address.factorOf(row);
  Index start = address - row * pitch - column;
  if (pitch < 0 || start.dependsOn(row) || start.dependsOn(column))
    return;
  matrix.strided = true;
  matrix.pitch = pitch;
  matrix.offset = start.constant();
  matrix.alignment = std::gcd(std::gcd(start.commonFactor(), start.constant()),
                              std::gcd(pitch, matrix.chunk()));
  Shape strides(llvm::map_range(
      batch, [&](const Index &axis) { return start.factorOf(axis); }));
  if (start.isLinear() &&
      llvm::all_of(strides, [](int64_t stride) { return stride >= 0; }))
    matrix.batchStrides = strides;
}

static void matchOperand(Matrix &matrix, const Index &address,
                         ArrayRef<Index> batch, const Index &x,
                         const Index &k) {
  matrix.alongK = address.factorOf(k) == 1;
  matchRows(matrix, address, batch, matrix.alongK ? x : k,
            matrix.alongK ? k : x);
}

/// Counts what `body` does besides its `main` read and those of the kernel's
/// own primitives.
void tile::countWork(Matrix &matrix, Block &body, Operation *main,
                     int64_t elements) {
  for (Operation &op : body) {
    auto read = dyn_cast<ReadOp>(op);
    if (read && &op != main && isa<BlockArgument>(read.getSource())) {
      ++(isLarge(read, elements) ? matrix.largeReads : matrix.smallReads);
      matrix.largeBytes += isLarge(read, elements)
                               ? std::max<int64_t>(byteWidth(read.getType()), 2)
                               : 0;
    } else if (!read && op.getNumResults() == 1 &&
               !isa<arith::ConstantOp>(op) &&
               !op.getResult(0).getType().isIndex() &&
               !op.getResult(0).getType().isInteger(1)) {
      ++matrix.operations;
      matrix.functions +=
          isa<arith::DivFOp>(op) || (isa<math::MathDialect>(op.getDialect()) &&
                                     !isa<math::FmaOp, math::AbsFOp>(op));
    }
  }
}

/// Whether the body is a read whose place comes from data, but not from any
/// that changes from `point` to `next`.
static bool isIndirectRow(const Factor &factor, ArrayRef<Index> point,
                          ArrayRef<Index> next) {
  ReadOp main = factor.read;
  if (yieldedBy(factor.body)[0] != main.getResult() || main.getGuard())
    return false;
  return llvm::all_of(factor.body, [&](Operation &op) {
    if (&op == main || isa<IndexOp>(op))
      return true;
    return llvm::all_of(op.getOperands(), [&](Value each) {
      return !each.getType().isIndex() ||
             indexAt(each, point) == indexAt(each, next);
    });
  });
}

/// Lowers the entries of `live`, one for each of `axes`, to what `guard` lets
/// through. It fails if that is no box at the origin, or may be empty.
static bool narrowTo(Value guard, ArrayRef<Index> point, ArrayRef<Index> axes,
                     Formulas &live) {
  if (auto both = guard.getDefiningOp<arith::AndIOp>())
    return narrowTo(both.getLhs(), point, axes, live) &&
           narrowTo(both.getRhs(), point, axes, live);
  std::optional<SizeBound> bound = SizeBound::match(guard, point);
  if (!bound || bound->lowest < 1)
    return false;
  for (auto [axis, size] : llvm::zip_equal(axes, live)) {
    int64_t whole = axis.range().max + 1, unit = whole / bound->highest;
    if (whole % bound->highest == 0 && bound->index == axis / unit &&
        (!size.varies() || size == bound->size * unit)) {
      size = bound->size * unit;
      return true;
    }
  }
  return false;
}

/// Fills in the layout of a plain operand, if it is rows but for sizes.
static void matchGuarded(Matrix &matrix, ReadOp read, ArrayRef<Index> point,
                         ArrayRef<Index> batch, const Index &x,
                         const Index &k) {
  Matrix rows = matrix;
  matchOperand(rows, addressAt(read, point), batch, x, k);
  rows.strided = false;
  Indices axes = {rows.alongK ? k : x, rows.alongK ? x : k};
  llvm::append_range(axes, batch);
  rows.live = {rows.columns(), rows.rows()};
  llvm::append_range(rows.live, rows.batch);
  if (!rows.batchStrides || !narrowTo(read.getGuard(), point, axes, rows.live))
    return;
  for (auto [size, stride] :
       llvm::zip_equal(llvm::drop_begin(rows.live, 2), *rows.batchStrides))
    if (size.varies() && stride == 0)
      return;
  matrix = rows;
}

Matrix tile::describeOperand(const Operand &operand, bool allowsIndirect) {
  const Factor &factor = operand.factor;
  const MatrixAxes &axes = operand.axes;
  Matrix matrix = matrixOver(axes, factor.element.getType());
  matrix.computed = !factor.isPlain();
  countWork(matrix, factor.body, factor.read, factor.elements);
  ReadOp read = factor.read;
  if (!read)
    return matrix;
  IndexPool pool;
  Indices batch = anyPointOf(axes.batch, pool), firstBatch(batch.size());
  Index x = pool.below(axes.extent), k = pool.below(axes.depth);
  if (factor.isPlain() && read.getGuard())
    matchGuarded(matrix, read, axes.pointAt(batch, x, k), batch, x, k);
  else if (factor.isPlain())
    matchOperand(matrix, addressAt(read, axes.pointAt(batch, x, k)), batch, x,
                 k);
  auto distance = [&](int64_t dx, int64_t dk) {
    return std::abs((addressAt(read, axes.pointAt(firstBatch, dx, dk)) -
                     addressAt(read, axes.pointAt(firstBatch, 0, 0)))
                        .constant());
  };
  auto vectorAlong = [&](bool alongK) -> int64_t {
    auto pointAt = [&](const Index &at) {
      return axes.pointAt(batch, alongK ? x : at, alongK ? at : k);
    };
    bool isCopyable =
        factor.isCopyable() ||
        (allowsIndirect &&
         isIndirectRow(factor, pointAt(0), pointAt(alongK ? k : x)));
    if (!isCopyable || (alongK ? distance(0, 1) : distance(1, 0)) != 1)
      return 0;
    return vectorWidthOf(read, specOf(read.getSource().getType()), pool,
                         alongK ? axes.depth : axes.extent, pointAt);
  };
  if (!matrix.strided && matrix.live.empty()) {
    // With no vectors, threads gather along the axis that moves least.
    int64_t alongK = vectorAlong(true), alongX = vectorAlong(false);
    matrix.alongK = std::max(alongK, alongX) > 1
                        ? alongK >= alongX
                        : distance(0, 1) < distance(1, 0);
  }
  matrix.vector = vectorAlong(matrix.alongK);
  matrix.computed &= factor.isCopyable() || matrix.vector == 0;
  constexpr int64_t kLineBytes = 128;
  matrix.isNarrow =
      !matrix.strided && matrix.alongK && matrix.vector > 1 && isAffine(read) &&
      distance(1, 0) < std::min(axes.depth, kLineBytes / matrix.bytes) &&
      product({product(axes.batch), axes.extent, axes.depth}) / 2 >=
          product(shapeOf(read.getSource()));
  return matrix;
}

static void collectLookups(Value index, SmallVector<AsIndexOp> &lookups) {
  if (auto sum = index.getDefiningOp<IndexOp>())
    for (Value input : sum.getInputs())
      collectLookups(input, lookups);
  if (auto lookup = index.getDefiningOp<AsIndexOp>();
      lookup && !llvm::is_contained(lookups, lookup))
    lookups.push_back(lookup);
}

SmallVector<AsIndexOp> tile::lookupsOf(ReadOp read) {
  SmallVector<AsIndexOp> lookups;
  for (Value index : read.getIndices())
    collectLookups(index, lookups);
  return lookups;
}

/// As `indexAt`, with the values in `known`. Null for one that is chosen
/// between others.
static std::optional<Index>
indexWith(Value index, ArrayRef<Index> point,
          const llvm::SmallDenseMap<Value, Index> &known) {
  if (auto found = known.find(index); found != known.end())
    return found->second;
  auto sum = index.getDefiningOp<IndexOp>();
  if (!sum)
    return isa<BlockArgument>(index) || index.getDefiningOp<arith::ConstantOp>()
               ? std::optional(indexAt(index, point))
               : std::nullopt;
  Indices inputs;
  for (Value input : sum.getInputs()) {
    std::optional<Index> each = indexWith(input, point, known);
    if (!each)
      return std::nullopt;
    inputs.push_back(*each);
  }
  return evaluate(sum.getMap().getResult(0), inputs);
}

std::optional<Matrix> tile::describeLookedUp(const Operand &operand) {
  const MatrixAxes &axes = operand.axes;
  auto read = operand.factor.element.getDefiningOp<ReadOp>();
  if (!read || read != operand.factor.read || isAffine(read))
    return std::nullopt;
  Matrix matrix = matrixOver(axes, read.getType());
  IndexPool pool;
  Indices batch = anyPointOf(axes.batch, pool);
  Index x = pool.below(axes.extent), k = pool.below(axes.depth);
  Indices point = axes.pointAt(batch, x, k), first = axes.pointAt(batch, 0, 0);
  auto isOfBatch = [&](Value value) { return isSameAt(value, point, first); };
  // The copies take only the checks of a matrix's first element.
  for (CheckOp check : operand.factor.body.getOps<CheckOp>())
    if (!isOfBatch(check.getCondition()))
      return std::nullopt;
  llvm::SmallDenseMap<Value, Index> known;
  for (AsIndexOp lookup : lookupsOf(read)) {
    if (!isOfBatch(lookup))
      return std::nullopt;
    matrix.batch.push_back(static_cast<int64_t>(lookup.getBound()));
    batch.push_back(known[lookup] = pool.below(matrix.batch.back()));
  }
  matrix.lookups = known.size();
  Indices element;
  for (Value index : read.getIndices()) {
    std::optional<Index> each = indexWith(index, point, known);
    if (!each)
      return std::nullopt;
    element.push_back(*each);
  }
  matchOperand(
      matrix,
      addressOf(specOf(read.getSource().getType()), element).recombined(),
      batch, x, k);
  return matrix.strided && matrix.isAligned() && matrix.batchStrides
             ? std::optional(matrix)
             : std::nullopt;
}

std::optional<std::pair<Operand, Matrix>>
tile::codesOf(const Operand &operand) {
  Type type = operand.factor.element.getType();
  std::optional<Codes> codes = isa<FloatType>(type) && byteWidth(type) == 2
                                   ? Codes::of(operand.factor.element)
                                   : std::nullopt;
  if (!codes)
    return std::nullopt;
  Operand stored = operand;
  stored.factor.element = stored.factor.read = codes->read;
  MatrixAxes &axes = stored.axes;
  axes.depth /= codes->pack;
  axes.pointAt = [ofTerm = operand.axes.pointAt, own = *codes](
                     ArrayRef<Index> batch, const Index &x, const Index &k) {
    return ofTerm(batch, x, own.termOf(k));
  };
  Matrix matrix = matrixOver(axes, codes->read.getType());
  matrix.pack = codes->pack;
  countWork(matrix, operand.factor.body, codes->read, operand.factor.elements);
  IndexPool pool;
  Indices batch = anyPointOf(axes.batch, pool);
  Index x = pool.below(axes.extent), k = pool.below(axes.depth);
  Index address = addressAt(codes->read, axes.pointAt(batch, x, k));
  if (codes->run > 1) {
    // Indices do not see through the runs, unless those have a variable.
    Index run = pool.below(axes.depth / codes->run),
          inRun = pool.below(codes->run), own = run * codes->run + inRun;
    address = addressAt(codes->read, axes.pointAt(batch, x, own));
    address = address + (k - own) * address.factorOf(inRun);
    if (address.dependsOn(run) || address.dependsOn(inRun))
      return std::nullopt;
  }
  matchOperand(matrix, address, batch, x, k);
  matrix.alongK |= !matrix.strided;
  if (matrix.alongK)
    matrix.vector =
        vectorWidthOf(codes->read, specOf(codes->read.getSource().getType()),
                      pool, axes.depth, [&](const Index &at) {
                        return axes.pointAt(batch, x, at);
                      });
  if (!matrix.strided && !matrix.isMappable())
    return std::nullopt;
  return std::pair(std::move(stored), std::move(matrix));
}

Values Epilogue::results() const {
  Values all = yieldedBy(*product.getDefiningOp()->getBlock());
  llvm::erase_if(all, [&](Value result) {
    return result != product &&
           llvm::none_of(consumers, [&](const Consumer &consumer) {
             return consumer.op == result.getDefiningOp();
           });
  });
  return all;
}

Index Epilogue::addressAt(ArrayRef<Index> batch, const Index &row,
                          const Index &column) const {
  Value first = results()[0];
  Indices point = axes.pointAt(batch, row, column);
  for (const Consumer &consumer : consumers)
    if (consumer.op == first.getDefiningOp())
      point = consumer.attachment.point(point, 0);
  return KernelEmitter::addressIn(first, point);
}

/// How many neighbouring columns the epilogue's one scatter writes side by
/// side; 0 for none.
static int64_t scatteredVector(const Epilogue &epilogue, int64_t chunk) {
  Value result = epilogue.results()[0];
  const Consumer &consumer =
      *llvm::find_if(epilogue.consumers, [&](const Consumer &each) {
        return each.op == result.getDefiningOp();
      });
  ValueRange yields = yieldedBy(consumer.op->getRegion(0).front());
  TensorSpec spec = specOf(result.getType());
  const MatrixAxes &axes = epilogue.axes;
  int64_t width = std::gcd(axes.depth, std::min<int64_t>(chunk, 8));
  if (width < 2 || spec.shape.empty() || spec.strides.back() != 1 ||
      spec.shape.back() % width != 0)
    return 0;
  IndexPool pool;
  Indices batch = anyPointOf(axes.batch, pool);
  Index row = pool.below(axes.extent),
        column = pool.below(axes.depth / width) * width;
  Indices first =
              consumer.attachment.point(axes.pointAt(batch, row, column), 0),
          last = consumer.attachment.point(
              axes.pointAt(batch, row, column + (width - 1)), 0);
  auto staysSame = [&](Value each) { return isSameAt(each, first, last); };
  bool isAffine =
      llvm::none_of(sliceOf(yields.back()), llvm::IsaPred<AsIndexOp, SizeOp>);
  return isAffine && staysSame(yields[0]) &&
                 llvm::all_of(yields.drop_front(2).drop_back(), staysSame) &&
                 indexAt(yields.back(), last) ==
                     indexAt(yields.back(), first) + (width - 1)
             ? width
             : 0;
}

Matrix tile::describeResult(const Epilogue &epilogue) {
  Values results = epilogue.results();
  Matrix matrix = matrixOver(epilogue.axes,
                             results.empty() ? Type() : results[0].getType());
  for (const Consumer &consumer : epilogue.consumers)
    countWork(matrix, consumer.op->getRegion(0).front(), nullptr,
              product(domainOf(epilogue.product.getDefiningOp())));
  if (results.empty())
    return matrix;
  if (llvm::any_of(results, [](Value result) {
        return result.getDefiningOp<ScatterOp>();
      })) {
    if (results.size() == 1)
      matrix.vector = scatteredVector(epilogue, matrix.chunk());
    return matrix;
  }
  IndexPool pool;
  Indices batch = anyPointOf(matrix.batch, pool);
  Index row = pool.below(matrix.extent);
  int64_t n = matrix.depth;
  auto addressOfColumn = [&](const Index &column) {
    return epilogue.addressAt(batch, row, column);
  };
  // Only the stores that go cell by cell can leave out a margin.
  bool crops = llvm::any_of(epilogue.consumers, [](const Consumer &consumer) {
    return consumer.attachment.crops();
  });
  if (Index column = pool.below(n); results.size() == 1 && !crops)
    matchRows(matrix, addressOfColumn(column), batch, row, column);
  if (addressOfColumn(1) != addressOfColumn(0) + 1)
    return matrix;
  Index run = epilogue.addressAt(batch, 1, 0) - epilogue.addressAt(batch, 0, 0);
  if (matrix.extent > 1 && run.isConstant() && run.constant() > 1 &&
      run.constant() < std::min<int64_t>(n, 8))
    matrix.interleave = run.constant();
  int64_t length = matrix.interleave > 0 ? matrix.interleave : n;
  if (n % length != 0 || (matrix.interleave > 0 && 8 % length != 0))
    return matrix;
  // A vector is some columns, or whole runs of some rows.
  for (matrix.vector =
           std::gcd(matrix.interleave > 0 ? length * matrix.extent : n,
                    std::min<int64_t>(matrix.chunk(), 8));
       matrix.vector > 1; matrix.vector /= 2) {
    int64_t columns = std::min(matrix.vector, length),
            rows = matrix.vector / columns;
    Index top = pool.below(matrix.extent / rows) * rows,
          left = pool.below(n / columns) * columns;
    Index start = epilogue.addressAt(batch, top, left);
    if (start.isMultipleOf(matrix.vector) &&
        epilogue.addressAt(batch, top + (rows - 1), left + (columns - 1)) ==
            start + (matrix.vector - 1))
      break;
  }
  return matrix;
}
