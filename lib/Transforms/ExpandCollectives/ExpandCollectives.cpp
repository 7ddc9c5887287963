// kbt-expand-collectives writes the block-wide operations as what each thread
// does: shuffles within a warp, shared memory between warps, and scratch memory
// or a cluster's shared memory between blocks. Values are always combined in
// the same order.
//
// Before:  %sum = kbt.block_reduce add(%x) lanes 64 stride 1
// After:   five kbt.shuffle, a kbt.store by lane 0, kbt.barrier, two kbt.load

#include "Reducer.h"

#include "kb/Transforms/Passes.h"

#include "llvm/ADT/TypeSwitch.h"

namespace kb {
#define GEN_PASS_DEF_EXPANDCOLLECTIVES
#include "kb/Transforms/Passes.h.inc"
} // namespace kb

using namespace mlir;
using namespace kb;
using namespace kb::kbt;

namespace {
class Expander : public Reducer {
public:
  using Reducer::expand;
  using Reducer::Reducer;

  Values expand(BlockScanOp op);
  Values expand(ArriveOp op);
  Values expand(LookBackOp op);

private:
  std::pair<Value, Value> scanInWarp(BlockScanOp op);
  void publish(Value value, Value slots, const Index &slot, Value tag);
  Value await(Type type, Value slots, const Index &slot, Value tag);
};
} // namespace

/// Gives what the lanes before this one combine to, and what all of them do.
std::pair<Value, Value> Expander::scanInWarp(BlockScanOp op) {
  Combiner combiner = op.getCombiner();
  Value value = op.getValue();
  Value identity = identities(combiner, value.getType())[0];
  if (op.getAtMost() && value.getType().isInteger(32)) {
    // Votes on the bits of a small count do not wait for each other, as the
    // five steps of shuffles do.
    Value lower = make<arith::SubIOp>(
        make<arith::ShLIOp>(i32(1), toInteger(lane, value.getType())), i32(1));
    Value before = identity;
    for (int bit = 0; bit < llvm::bit_width(*op.getAtMost()); ++bit) {
      Value isSet = make<arith::CmpIOp>(
          arith::CmpIPredicate::ne, make<arith::AndIOp>(value, i32(1 << bit)),
          identity);
      Value votes = make<arith::AndIOp>(emit<BallotOp>(isSet), lower);
      before = make<arith::AddIOp>(
          before, make<arith::ShLIOp>(make<math::CtPopOp>(votes), i32(bit)));
    }
    return {before, emit<WarpSumOp>(value)};
  }
  for (int64_t distance = 1; distance < kWarpSize; distance *= 2) {
    Value earlier = shuffle(ShuffleKind::Up, value, distance);
    value =
        select(less(lane, distance), value, combine(combiner, earlier, value));
  }
  return {select(equal(lane, 0), identity, shuffle(ShuffleKind::Up, value, 1)),
          shuffle(ShuffleKind::Lane, value, kWarpSize - 1)};
}

Values Expander::expand(BlockScanOp op) {
  auto [before, total] = scanInWarp(op);
  int64_t warps = numThreads / kWarpSize;
  if (warps == 1)
    return {before, total};
  Combiner combiner = op.getCombiner();
  Type type = total.getType();
  Value image = sharedFor(type, warps);
  put(total, image, {warp, equal(lane, 0)});
  barrier();
  Value mine = get(type, image, {lane, less(lane, warps)});
  Value identity = identities(combiner, type)[0];
  auto firstWarps = [&](const Index &count) {
    return reduceInWarp(combiner, {select(less(lane, count), mine, identity)},
                        kWarpSize, 1)[0];
  };
  return {combine(combiner, firstWarps(warp), before), firstWarps(warps)};
}

Values Expander::expand(ArriveOp op) {
  Value counters = scratch(builder.getI64Type(), op.getSlots());
  Value answer = shared(builder.getI64Type(), 1);
  if (op.getReleases())
    barrier();
  when(equal(thread, 0), [&] {
    // A fence also covers the stores that the barrier ordered before it.
    if (op.getReleases())
      sync(SyncKind::DeviceFence);
    Value count = emit<AtomicOp>(Combiner::Add, i64(1), counters, op.getSlot());
    if (op.getReleases())
      sync(SyncKind::DeviceFence);
    store(count, answer, {});
  });
  barrier();
  return {load(answer, {})};
}

/// Each 32 bits of the value travel with the tag in one 64-bit word, so a
/// reader needs no fence, and nothing has to be cleared between launches.
void Expander::publish(Value value, Value slots, const Index &slot, Value tag) {
  for (auto [i, word] : llvm::enumerate(toWords(value)))
    store(fromWords({word, tag}, builder.getI64Type()), slots,
          {slot * wordsIn(value.getType()) + i, equal(thread, 0)},
          /*coherent=*/true);
}

Value Expander::await(Type type, Value slots, const Index &slot, Value tag) {
  Values words;
  for (int64_t i = 0; i < wordsIn(type); ++i) {
    auto poll = emit<scf::WhileOp>(builder.getI32Type(), ValueRange(), nullptr,
                                   nullptr);
    inside(poll.getBeforeBody(), [&] {
      Values seen =
          toWords(load(slots, {slot * wordsIn(type) + i, {}}, {}, true));
      emit<scf::ConditionOp>(
          make<arith::CmpIOp>(arith::CmpIPredicate::ne, seen[1], tag), seen[0]);
    });
    inside(poll.getAfterBody(), [&] { emit<scf::YieldOp>(); });
    words.push_back(poll.getResult(0));
  }
  return fromWords(words, type);
}

/// Tiles form groups. A tile reads the total of each tile before it in its
/// group, and the running value that the last tile of the group before
/// published.
Values Expander::expand(LookBackOp op) {
  auto tiles = static_cast<int64_t>(op.getTiles());
  int64_t blocks = gridOf(op).getBlocks();
  int64_t groupSize = std::max<int64_t>(numThreads, 512);
  Combiner combiner = op.getCombiner();
  Type type = op.getType();
  Value totals = scratch(builder.getI64Type(), 2 * blocks * wordsIn(type));
  Value launches = scratch(builder.getI32Type(), blocks);

  // Each tile counts its own launches, and loads the count as early as it can.
  Value lastTag;
  {
    OpBuilder::InsertionGuard guard(builder);
    builder.setInsertionPointAfterValue(op.getPlace());
    if (Operation *placed = op.getPlace().getDefiningOp();
        placed->getBlock() == launches.getParentBlock() &&
        placed->isBeforeInBlock(launches.getDefiningOp()))
      builder.setInsertionPointAfterValue(launches);
    lastTag =
        emit<LoadOp>(builder.getI32Type(), launches, op.getPlace(), 0, Value());
  }
  Value tag = make<arith::AddIOp>(lastTag, i32(1));
  Index place = index(op.getPlace()), tile = place % tiles;
  Index inGroup = tile % groupSize, groupStart = place - inGroup;
  publish(op.getTotal(), totals, place, tag);

  Values sum = loop(thread, inGroup, numThreads, identities(combiner, type),
                    [&](const Index &i, ValueRange carried) {
                      return combine(ArrayRef(combiner), carried,
                                     await(type, totals, groupStart + i, tag));
                    });
  sum = choose(
      both(negate(less(tile, groupSize)), equal(thread, numThreads - 1)),
      [&] {
        return combine(ArrayRef(combiner), sum,
                       await(type, totals, groupStart - 1 + blocks, tag));
      },
      [&] { return sum; });
  Value before = reduce(combiner, sum, numThreads, 1)[0];
  if (tiles > groupSize)
    when(equal(inGroup, groupSize - 1), [&] {
      publish(combine(combiner, before, op.getTotal()), totals, place + blocks,
              tag);
    });
  store(tag, launches, {place, equal(thread, 0)});
  return {before};
}

namespace {
struct ExpandCollectivesPass
    : kb::impl::ExpandCollectivesBase<ExpandCollectivesPass> {
  void runOnOperation() override {
    getOperation().walk(expandClusterReductions);
    getOperation().walk([](Operation *op) {
      llvm::TypeSwitch<Operation *>(op)
          .Case<BlockReduceOp, BlockScanOp, ArriveOp, LookBackOp>(
              [&](auto typed) {
                op->replaceAllUsesWith(Expander(op).expand(typed));
                op->erase();
              });
    });
  }
};
} // namespace
