// kbt-expand-collectives writes the block-wide operations as what each thread
// does: shuffles within a warp, shared memory between warps, and scratch memory
// between blocks. Values are always combined in the same order.
//
// Before:  %sum = kbt.block_reduce add(%x) lanes 64 stride 1
// After:   five kbt.shuffle, a kbt.store by lane 0, kbt.barrier, two kbt.load

#include "kb/Emit/BlockEmitter.h"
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
class Expander : public BlockEmitter {
public:
  using BlockEmitter::BlockEmitter;

  Values expand(BlockReduceOp op) {
    return reduce(combinersOf(op.getCombiners()), op.getValues(), op.getLanes(),
                  op.getStride());
  }
  Values expand(BlockScanOp op);
  Values expand(ArriveOp op);
  Values expand(LookBackOp op);

private:
  Values toWords(Value value);
  Value fromWords(ValueRange words, Type type);
  Value shuffle(ShuffleKind kind, Value value, int64_t amount);
  Values reduceInWarp(ArrayRef<Combiner> combiners, Values values,
                      int64_t lanes, int64_t stride);
  Values reduce(ArrayRef<Combiner> combiners, Values values, int64_t lanes,
                int64_t stride);
  std::pair<Value, Value> scanInWarp(BlockScanOp op);
  /// Shared memory for `count` values of `type`, as 32-bit words.
  Value sharedFor(Type type, int64_t count);
  void put(Value value, Value buffer, const Place &place);
  Value get(Type type, Value buffer, const Place &place);
  void publish(Value value, Value slots, const Index &slot, Value tag);
  Value await(Type type, Value slots, const Index &slot, Value tag);
};
} // namespace

static int64_t wordsIn(Type type) { return byteWidth(type) == 8 ? 2 : 1; }

Values Expander::toWords(Value value) {
  unsigned bits = value.getType().getIntOrFloatBitWidth();
  Type word = builder.getI32Type();
  value = make<arith::BitcastOp>(builder.getIntegerType(bits), value);
  if (bits <= 32)
    return {bits == 32 ? value : make<arith::ExtUIOp>(word, value)};
  return {make<arith::TruncIOp>(word, value),
          make<arith::TruncIOp>(word, make<arith::ShRUIOp>(value, i64(32)))};
}

Value Expander::fromWords(ValueRange words, Type type) {
  Type bits = builder.getIntegerType(type.getIntOrFloatBitWidth());
  Value value = words[0];
  if (words.size() == 2)
    value = make<arith::OrIOp>(
        make<arith::ExtUIOp>(bits, value),
        make<arith::ShLIOp>(make<arith::ExtUIOp>(bits, words[1]), i64(32)));
  else if (bits != value.getType())
    value = make<arith::TruncIOp>(bits, value);
  return make<arith::BitcastOp>(type, value);
}

Value Expander::shuffle(ShuffleKind kind, Value value, int64_t amount) {
  Values words = toWords(value);
  for (Value &word : words)
    word = emit<ShuffleOp>(kind, word, amount);
  return fromWords(words, value.getType());
}

Value Expander::sharedFor(Type type, int64_t count) {
  return shared(builder.getI32Type(), count * wordsIn(type));
}

void Expander::put(Value value, Value buffer, const Place &place) {
  store(vectorOf(toWords(value)), buffer,
        {place.address * wordsIn(value.getType()), place.guard});
}

Value Expander::get(Type type, Value buffer, const Place &place) {
  SmallVector<Place> places;
  for (int64_t i = 0; i < wordsIn(type); ++i)
    places.push_back({place.address * wordsIn(type) + i, place.guard});
  return fromWords(loadAll(buffer, places), type);
}

static bool hasWarpSum(ArrayRef<Combiner> combiners, ValueRange values) {
  return combiners == ArrayRef{Combiner::Add} &&
         values[0].getType().isInteger(32);
}

Values Expander::reduceInWarp(ArrayRef<Combiner> combiners, Values values,
                              int64_t lanes, int64_t stride) {
  if (lanes == kWarpSize && hasWarpSum(combiners, values))
    return {emit<WarpSumOp>(values[0])};
  for (int64_t distance = stride; distance < lanes * stride; distance *= 2) {
    Values others;
    for (Value value : values)
      others.push_back(shuffle(ShuffleKind::Butterfly, value, distance));
    values = combine(combiners, values, others);
  }
  return values;
}

Values Expander::reduce(ArrayRef<Combiner> combiners, Values values,
                        int64_t lanes, int64_t stride) {
  int64_t inWarp = std::clamp<int64_t>(kWarpSize / stride, 1, lanes);
  values = reduceInWarp(combiners, values, inWarp, stride);
  int64_t parts = lanes / inWarp, groups = numThreads / lanes;
  if (parts == 1)
    return values;
  Index member = thread / stride % lanes;
  Index group = stride == 1 ? thread / lanes : thread % stride;
  Values images;
  for (Value value : values) {
    images.push_back(sharedFor(value.getType(), parts * groups));
    put(value, images.back(),
        {member / inWarp * groups + group, equal(member % inWarp, 0)});
  }
  barrier();
  // The lanes of a warp that are in one group share its parts again.
  int64_t sharing =
      parts <= 4 ? 1
                 : std::min<int64_t>(inWarp, llvm::bit_ceil<uint64_t>(parts));
  if (sharing > 1 && inWarp == kWarpSize && hasWarpSum(combiners, values))
    sharing = kWarpSize;
  Values none = identities(combiners, ValueRange(values).getTypes());
  for (int64_t first = 0; first < parts; first += sharing) {
    Index part = member % sharing + first;
    Value present = less(part, parts);
    Values next;
    for (auto [image, identity] : llvm::zip_equal(images, none))
      next.push_back(select(
          present,
          get(identity.getType(), image, {part * groups + group, present}),
          identity));
    values = first == 0 ? next : combine(combiners, values, next);
  }
  return reduceInWarp(combiners, values, sharing, stride);
}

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
