#include "Reducer.h"

using namespace mlir;
using namespace kb;
using namespace kb::kbt;

Values Reducer::toWords(Value value) {
  unsigned bits = value.getType().getIntOrFloatBitWidth();
  Type word = builder.getI32Type();
  value = make<arith::BitcastOp>(builder.getIntegerType(bits), value);
  if (bits <= 32)
    return {bits == 32 ? value : make<arith::ExtUIOp>(word, value)};
  return {make<arith::TruncIOp>(word, value),
          make<arith::TruncIOp>(word, make<arith::ShRUIOp>(value, i64(32)))};
}

Value Reducer::fromWords(ValueRange words, Type type) {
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

Value Reducer::shuffle(ShuffleKind kind, Value value, int64_t amount) {
  Values words = toWords(value);
  for (Value &word : words)
    word = emit<ShuffleOp>(kind, word, amount);
  return fromWords(words, value.getType());
}

Value Reducer::sharedFor(Type type, int64_t count) {
  return shared(builder.getI32Type(), count * wordsIn(type));
}

void Reducer::put(Value value, Value buffer, const Place &place) {
  store(vectorOf(toWords(value)), buffer,
        {place.address * wordsIn(value.getType()), place.guard});
}

Value Reducer::get(Type type, Value buffer, const Place &place) {
  SmallVector<Place> places;
  for (int64_t i = 0; i < wordsIn(type); ++i)
    places.push_back({place.address * wordsIn(type) + i, place.guard});
  return fromWords(loadAll(buffer, places), type);
}

static bool hasWarpSum(ArrayRef<Combiner> combiners, ValueRange values) {
  return combiners == ArrayRef{Combiner::Add} &&
         values[0].getType().isInteger(32);
}

Values Reducer::reduceInWarp(ArrayRef<Combiner> combiners, Values values,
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

Reducer::Membership Reducer::membershipIn(int64_t lanes, int64_t stride) {
  return {stride == 1 ? thread / lanes : thread % stride,
          thread / stride % lanes, stride, numThreads / lanes,
          std::clamp<int64_t>(kWarpSize / stride, 1, lanes)};
}

/// `fetch` gives a part's values, if its guard holds. Where there are many, the
/// lanes of a warp that are in one group share them.
Values Reducer::combineParts(ArrayRef<Combiner> combiners, ValueRange like,
                             const Membership &place, int64_t parts,
                             function_ref<Values(const Index &, Value)> fetch) {
  int64_t sharing =
      parts <= 4
          ? 1
          : std::min<int64_t>(place.inWarp, llvm::bit_ceil<uint64_t>(parts));
  if (sharing > 1 && place.inWarp == kWarpSize && hasWarpSum(combiners, like))
    sharing = kWarpSize;
  Values none = identities(combiners, like.getTypes()), values;
  for (int64_t first = 0; first < parts; first += sharing) {
    Index part = place.member % sharing + first;
    Value present = less(part, parts);
    Values next = fetch(part, present);
    for (auto [value, identity] : llvm::zip_equal(next, none))
      value = select(present, value, identity);
    values = first == 0 ? next : combine(combiners, values, next);
  }
  return reduceInWarp(combiners, values, sharing, place.stride);
}

Values Reducer::reduce(ArrayRef<Combiner> combiners, Values values,
                       int64_t lanes, int64_t stride) {
  Membership place = membershipIn(lanes, stride);
  values = reduceInWarp(combiners, values, place.inWarp, stride);
  int64_t parts = lanes / place.inWarp;
  if (parts == 1)
    return values;
  Values images;
  for (Value value : values) {
    images.push_back(sharedFor(value.getType(), parts * place.groups));
    put(value, images.back(),
        {place.member / place.inWarp * place.groups + place.group,
         equal(place.member % place.inWarp, 0)});
  }
  barrier();
  return combineParts(
      combiners, values, place, parts, [&](const Index &part, Value present) {
        Values next;
        for (auto [image, value] : llvm::zip_equal(images, values))
          next.push_back(get(value.getType(), image,
                             {part * place.groups + place.group, present}));
        return next;
      });
}

/// Those of a message, which a block sends for one group.
static constexpr int64_t kMessageWords = 4;

static int64_t messagesOf(ClusterReduceOp op) {
  return llvm::divideCeilSigned(
      llvm::sum_of(llvm::map_range(op.getResultTypes(), wordsIn)),
      kMessageWords);
}

static int64_t inboxWordsOf(ClusterReduceOp op) {
  GridAttr grid = gridOf(op);
  return messagesOf(op) * kMessageWords * grid.getCluster() *
         (grid.getThreads() / static_cast<int64_t>(op.getLanes()));
}

Value Reducer::openInboxes(ArrayRef<ClusterReduceOp> ops) {
  Value barriers = shared(builder.getI64Type(), std::ssize(ops));
  auto act = [&](MbarrierKind kind, int64_t slot, int64_t amount) {
    Values at = {value(slot), value(amount)};
    emit<MbarrierOp>(kind, barriers, at[0], at[1]);
  };
  when(equal(thread, 0), [&] {
    for (int64_t slot = 0; slot < std::ssize(ops); ++slot)
      act(MbarrierKind::Init, slot, 1);
  });
  sync(SyncKind::Warp);
  when(equal(thread, 0), [&] {
    for (int64_t slot = 0; slot < std::ssize(ops); ++slot)
      act(MbarrierKind::Expect, slot, 4 * inboxWordsOf(ops[slot]));
    sync(SyncKind::MbarrierFence);
  });
  sync(SyncKind::Warp);
  sync(SyncKind::ClusterArrive);
  return barriers;
}

/// Each block sends its values to all, and so stays until all have reached it.
Values Reducer::expand(ClusterReduceOp op, Value barriers, int64_t slot) {
  int64_t blocks = gridOf(op).getCluster();
  auto lanes = static_cast<int64_t>(op.getLanes());
  Membership place = membershipIn(lanes, static_cast<int64_t>(op.getStride()));
  Value inbox = shared(builder.getI32Type(), inboxWordsOf(op));
  auto addressOf = [&](int64_t word, const Index &sender) {
    return ((sender + word / kMessageWords * blocks) * place.groups +
            place.group) *
               kMessageWords +
           word % kMessageWords;
  };
  Values words;
  for (Value each : op.getValues())
    words.append(toWords(each));
  words.resize(messagesOf(op) * kMessageWords, i32(0));
  Value where = value(slot), zero = value(0);
  if (slot == 0)
    sync(SyncKind::ClusterWait); // Every inbox is open.
  loop(place.member, blocks, lanes, [&](const Index &rank) {
    for (int64_t word = 0; word < std::ssize(words); word += kMessageWords) {
      Values at = {vectorOf(ArrayRef(words).slice(word, kMessageWords)),
                   value(addressOf(word, block % blocks)), value(rank)};
      emit<StoreAsyncOp>(at[0], inbox, at[1], barriers, where, at[2]);
    }
  });
  emit<MbarrierOp>(MbarrierKind::WaitCluster, barriers, where, zero);
  return combineParts(combinersOf(op.getCombiners()), op.getValues(), place,
                      blocks, [&](const Index &sender, Value present) {
                        SmallVector<Place> places;
                        for (int64_t word = 0; word < std::ssize(words); ++word)
                          places.push_back({addressOf(word, sender), present});
                        Values got = loadAll(inbox, places), next;
                        ArrayRef<Value> rest = got;
                        for (Type type : op.getResultTypes()) {
                          next.push_back(
                              fromWords(rest.take_front(wordsIn(type)), type));
                          rest = rest.drop_front(wordsIn(type));
                        }
                        return next;
                      });
}

void kb::expandClusterReductions(Block *block) {
  auto ops = llvm::to_vector(block->getOps<ClusterReduceOp>());
  if (ops.empty())
    return;
  Value barriers = Reducer(&block->front()).openInboxes(ops);
  for (auto [slot, op] : llvm::enumerate(ops)) {
    op->replaceAllUsesWith(
        Reducer(op).expand(op, barriers, static_cast<int64_t>(slot)));
    op.erase();
  }
}
