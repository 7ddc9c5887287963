// Products in which each row looks up its own matrix, as the tokens of a
// mixture of experts do. The rows of one matrix are gathered into slots of
// equal height, and the slots are a batch of ordinary products.
//
// Before:  kb.reduce add [t, n] over [k] { x[t, k] * w[e[t], n, k] }
// After:   %rows = kb.map [s, r, k] { x[source[s, r], k] }
//          %sums = kb.reduce add [s, r, n] over [k]
//                    { rows[s, r, k] * w[owner[s], n, k] }
//          kb.map [t, n] { sums[place[t], n] }

#include "Products.h"

#include "kb/Analysis/Access.h"
#include "kb/Emit/Primitives.h"

#include "mlir/IR/Matchers.h"

using namespace mlir;
using namespace kb;

namespace {
struct Routed {
  /// The factor that has a row for each lookup, before it is widened.
  Value rows;
  AsIndexOp lookup;
  /// The axes of the domain that those two move along, and the others.
  Shape rowShape, columnShape;
  /// How many of the matrices can have rows.
  int64_t mostUsed = 1;
};

/// Which rows each slot has.
struct Slots {
  int64_t count, height;
  /// Of i32: each slot's matrix, the row at each place, and each row's place.
  Value owners, sources, places;
  /// Each matrix's first slot, and then how many slots have rows.
  Value firsts;
};
} // namespace

/// Whether `map` only moves elements, some from places that data gives.
static bool looksUp(MapOp map) {
  auto read = yieldedBy(*map.getBody())[0].getDefiningOp<ReadOp>();
  auto source = read ? read.getSource().getDefiningOp<MapOp>() : MapOp();
  return read && (!isAffine(read) || (source && looksUp(source)));
}

/// Notes what `index` is a sum of. Gives false for anything but arguments,
/// constants and one lookup.
static bool splitIndex(Value index, llvm::SmallBitVector &axes,
                       AsIndexOp &lookup) {
  if (auto axis = dyn_cast<BlockArgument>(index)) {
    axes.set(axis.getArgNumber());
    return true;
  }
  Operation *op = index.getDefiningOp();
  if (auto found = dyn_cast<AsIndexOp>(op)) {
    lookup = lookup ? lookup : found;
    return lookup == found;
  }
  return isa<IndexOp, arith::ConstantOp>(op) &&
         llvm::all_of(op->getOperands(), [&](Value input) {
           return splitIndex(input, axes, lookup);
         });
}

static Value unwidened(Value factor) {
  auto widen = factor.getDefiningOp<arith::ExtFOp>();
  return widen ? widen.getIn() : factor;
}

/// Whether the guard of `read` fails only where a check does, and the lookup is
/// then 0, so that the read may as well happen.
static bool hasIdleGuard(ReadOp read, AsIndexOp lookup) {
  auto choice = lookup.getInput().getDefiningOp<arith::SelectOp>();
  return choice && choice.getCondition() == read.getGuard() &&
         matchPattern(choice.getFalseValue(), m_Zero()) &&
         llvm::any_of(read.getGuard().getUsers(), llvm::IsaPred<CheckOp>);
}

static std::optional<Routed> matchRouted(ReduceOp reduce, unsigned side) {
  // With fewer rows for each matrix, a reduction reads hardly more.
  constexpr int64_t kLeastSharers = 2, kLeastSide = 32, kMostMatrices = 1024,
                    kMostPairs = 1 << 26;
  Operation *multiply = yieldedBy(*reduce.getBody())[0].getDefiningOp();
  auto read = unwidened(multiply->getOperand(side)).getDefiningOp<ReadOp>();
  Routed routed{unwidened(multiply->getOperand(1 - side))};
  llvm::SmallBitVector own(reduce.getBody()->getNumArguments());
  if (!read ||
      !llvm::all_of(
          read.getIndices(),
          [&](Value index) { return splitIndex(index, own, routed.lookup); }) ||
      !routed.lookup || byteWidth(routed.lookup.getInput().getType()) < 4)
    return std::nullopt;
  llvm::SmallBitVector ofLookup = axesUsedBy(routed.lookup),
                       ofRows = ofLookup | axesUsedBy(routed.rows);
  size_t k = reduce.getDomain().size();
  if (own.anyCommon(ofRows.reset(k)) || !own[k] || ofLookup[k] ||
      (read.getGuard() && !hasIdleGuard(read, routed.lookup)) ||
      llvm::any_of(reduce.getOps<CheckOp>(), [&](CheckOp check) {
        return axesUsedBy(check.getCondition()).test(ofRows);
      }))
    return std::nullopt;
  for (auto [axis, size] : llvm::enumerate(reduce.getDomain())) {
    routed.rowShape.push_back(ofRows[axis] ? size : 1);
    routed.columnShape.push_back(ofRows[axis] ? 1 : size);
    routed.mostUsed *= ofLookup[axis] ? size : 1;
  }
  // It is the tentative copy that changes, and it keeps its check.
  read.getGuardMutable().clear();
  read.getOtherMutable().clear();
  int64_t rows = product(routed.rowShape),
          matrices = static_cast<int64_t>(routed.lookup.getBound());
  routed.mostUsed = std::min(routed.mostUsed, matrices);
  return routed.mostUsed > 0 && matrices > 1 && matrices <= kMostMatrices &&
                 rows >= kLeastSharers * routed.mostUsed &&
                 rows <= kMostPairs / matrices &&
                 std::min(product(routed.columnShape), reduce.getInner()[0]) >=
                     kLeastSide
             ? std::optional(routed)
             : std::nullopt;
}

static Evaluation evaluateAt(Emitter &out, ReduceOp reduce, const Index &place,
                             ArrayRef<int64_t> shape, const Index &term,
                             Value guard = {}) {
  Indices point = delinearize(place, shape);
  point.push_back(term);
  return {out, *reduce.getBody(), Point{point, guard}, tensorReader(out)};
}

static Index lookUp(Emitter &out, Value tensor, const Indices &at,
                    int64_t bound) {
  return out.asIndex(readAt(out, tensor, at), bound);
}

/// `keys` has each row's matrix. A matrix's rows keep their order, and start at
/// a slot of their own. Places that are left over repeat row 0.
static Slots assignSlots(OpBuilder &builder, Location loc, Value keys,
                         int64_t matrices, int64_t mostUsed) {
  constexpr int64_t kLowest = 16, kHighest = 128;
  int64_t rows = shapeOf(keys)[0];
  auto typical =
      static_cast<int64_t>(llvm::PowerOf2Ceil(3 * rows / (2 * mostUsed)));
  int64_t height = std::clamp(typical, kLowest, kHighest),
          count = (rows + mostUsed * (height - 1)) / height;
  Type word = builder.getI32Type();
  auto words = [&](ArrayRef<int64_t> shape) {
    return RankedTensorType::get(shape, word);
  };
  auto sumOverMatrices = [&](int64_t size,
                             function_ref<Value(Emitter &, Indices)> term) {
    auto sum = ReduceOp::create(builder, loc, words(size),
                                combinersAttr(Combiner::Add, word.getContext()),
                                Shape{size}, Shape{matrices});
    fillBody(sum, [&](Emitter &out, const Indices &i) {
      return Values{term(out, i)};
    });
    return sum.getResult(0);
  };

  Shape pairs = {matrices, rows};
  auto ranks =
      ScanOp::create(builder, loc, words(pairs), Combiner::Add, pairs, 1);
  fillBody(ranks, [&](Emitter &out, const Indices &i) {
    Value isOwn = out.equal(lookUp(out, keys, {i[1]}, matrices), i[0]);
    return Values{out.select(isOwn, out.i32(1), out.i32(0))};
  });
  Value firsts =
      sumOverMatrices(matrices + 1, [&](Emitter &out, const Indices &i) {
        Index size = lookUp(out, ranks, {i[1], rows - 1}, rows + 1);
        return out.select(out.less(i[1], i[0]),
                          out.toInteger((size + (height - 1)) / height, word),
                          out.i32(0));
      });
  Slots slots{count, height};
  slots.firsts = firsts;
  slots.owners = sumOverMatrices(count, [&](Emitter &out, const Indices &i) {
    Value hasBegun = out.less(lookUp(out, firsts, {i[1]}, count + 1), i[0] + 1);
    return out.select(out.both(out.less(0, i[1]), hasBegun), out.i32(1),
                      out.i32(0));
  });
  slots.places = buildMap(
      builder, loc, words(rows), rows, [&](Emitter &out, const Indices &i) {
        Index key = lookUp(out, keys, i, matrices);
        return out.toInteger(lookUp(out, firsts, {key}, count) * height +
                                 lookUp(out, ranks, {key, i[0]}, rows + 1) - 1,
                             word);
      });
  MapOp zeros =
      buildMap(builder, loc, words(count * height), count * height,
               [](Emitter &out, const Indices &) { return out.i32(0); });
  auto sources = ScatterOp::create(builder, loc, zeros.getType(), Shape{rows},
                                   zeros, std::nullopt);
  fillBody(sources, [&](Emitter &out, const Indices &i) {
    return Values{out.boolean(true), out.toInteger(i[0], word),
                  out.value(lookUp(out, slots.places, i, count * height))};
  });
  slots.sources = sources;
  return slots;
}

/// Gives the sums by slots, and replaces the uses of `old`.
static ReduceOp multiplyBySlots(ReduceOp reduce, Routed routed, ReduceOp old) {
  OpBuilder builder(reduce);
  Location loc = reduce.getLoc();
  int64_t rows = product(routed.rowShape), n = product(routed.columnShape),
          matrices = static_cast<int64_t>(routed.lookup.getBound());
  Type word = builder.getI32Type();
  MapOp keys =
      buildMap(builder, loc, RankedTensorType::get(rows, word), rows,
               [&](Emitter &out, const Indices &i) {
                 Evaluation own =
                     evaluateAt(out, reduce, i[0], routed.rowShape, 0);
                 own.check();
                 return out.toInteger(own.indices(routed.lookup)[0], word);
               });
  Slots slots = assignSlots(builder, loc, keys, matrices, routed.mostUsed);

  Shape shape = {slots.count, slots.height, reduce.getInner()[0]};
  MapOp gathered = buildMap(
      builder, loc, RankedTensorType::get(shape, routed.rows.getType()), shape,
      [&](Emitter &out, const Indices &i) {
        Index row =
            lookUp(out, slots.sources, {i[0] * slots.height + i[1]}, rows);
        return evaluateAt(out, reduce, row, routed.rowShape, i[2])
            .values(routed.rows)[0];
      });
  shape.back() = n;
  auto sums = ReduceOp::create(
      builder, loc,
      RankedTensorType::get(
          shape, cast<ShapedType>(reduce.getType(0)).getElementType()),
      reduce.getCombiners(), shape, reduce.getInner());
  sums->setDiscardableAttrs(old->getDiscardableAttrDictionary());
  fillBody(sums, [&](Emitter &out, const Indices &i) {
    Value isFilled =
        out.less(i[0], lookUp(out, slots.firsts, {matrices}, slots.count + 1));
    Evaluation own =
        evaluateAt(out, reduce, i[2], routed.columnShape, i[3], isFilled);
    Value key = routed.lookup.getInput();
    own.define(routed.rows,
               {readAt(out, gathered, {i[0], i[1], i[3]}, isFilled)});
    own.define(key, {out.toInteger(lookUp(out, slots.owners, {i[0]}, matrices),
                                   key.getType())});
    return own.values(yieldedBy(*reduce.getBody())[0]);
  });
  old->replaceAllUsesWith(buildMap(
      builder, loc, old.getType(0), old.getDomain(),
      [&](Emitter &out, const Indices &i) {
        std::array<Indices, 2> parts;
        for (auto [index, size] : llvm::zip_equal(i, routed.rowShape)) {
          parts[0].push_back(size > 1 ? index : 0);
          parts[1].push_back(size > 1 ? 0 : index);
        }
        Index place =
            lookUp(out, slots.places, {linearize(parts[0], routed.rowShape)},
                   slots.count * slots.height);
        return readAt(out, sums.getResult(0),
                      {place * n + linearize(parts[1], routed.columnShape)});
      }));
  return sums;
}

ReduceOp products::regroupRows(ReduceOp old) {
  auto isProduct = [](ReduceOp each) {
    return yieldedBy(*each.getBody())[0].getDefiningOp<arith::MulFOp>();
  };
  if (combinersOf(old.getCombiners()) != SmallVector{Combiner::Add} ||
      old.getInner().size() != 1 || isa<KernelOp>(old->getParentOp()) ||
      !isProduct(old) || llvm::none_of(readsOf(old), [](ReadOp read) {
        auto map = read.getSource().getDefiningOp<MapOp>();
        return !isAffine(read) || (map && looksUp(map));
      }))
    return {};
  ReduceOp reduce = inlineAll(old, looksUp);
  ReduceOp result;
  for (unsigned side : {0U, 1U})
    if (std::optional<Routed> routed = !result && isProduct(reduce)
                                           ? matchRouted(reduce, side)
                                           : std::nullopt)
      result = multiplyBySlots(reduce, *routed, old);
  reduce.erase();
  if (result)
    old.erase();
  return result;
}
