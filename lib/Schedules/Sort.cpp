// The sort schedule: a bitonic network in shared memory.
//
// A block holds `threads * items` entries: whole rows, each padded to a power
// of two. An entry is a key's ordered bits and then its position, so no two are
// equal and the sort is stable. Between two barriers, a thread takes `items`
// entries through as many stages as pair them only with each other.

#include "Common.h"
#include "kb/Emit/Primitives.h"

#include <cmath>

using namespace mlir;
using namespace kb;
using Compare = arith::CmpIPredicate;

static int64_t paddedLength(const Rows &rows) {
  return static_cast<int64_t>(
      llvm::PowerOf2Ceil(std::max<int64_t>(rows.length, 1)));
}

static int64_t keyBytesOf(SortOp sort) {
  return byteWidth(yieldedBy(*sort.getBody())[0].getType());
}

namespace {
class SortEmitter : public KernelEmitter {
public:
  SortEmitter(KernelOp kernel, func::FuncOp function, int64_t items)
      : KernelEmitter(kernel, function), sort(cast<SortOp>(parts.lone)),
        rows(sort.getDomain(), sort.getAxis()), length(paddedLength(rows)),
        items(items) {
    loc = sort.getLoc();
  }
  void run();

private:
  /// One word, or two where the key fills the first.
  using Entry = Values;
  static constexpr int64_t kPositionBits = 16;

  Entry pack(Value key, const Index &position);
  Value positionIn(const Entry &entry);
  Value isBefore(const Entry &a, const Entry &b);
  SmallVector<Entry> loadEntries(ArrayRef<Place> places);
  void storeEntries(ArrayRef<Entry> entries, ArrayRef<Place> places);
  void exchange(int64_t size, int64_t distance, int64_t count);

  SortOp sort;
  Rows rows;
  int64_t length, items;
  /// For each word of an entry.
  Values tiles;
};

SortEmitter::Entry SortEmitter::pack(Value key, const Index &position) {
  int64_t bytes = byteWidth(key.getType());
  if (bytes == 8)
    return {key, toInteger(position, builder.getI32Type())};
  Type word = builder.getIntegerType(bytes == 4 ? 64 : 32);
  return {
      make<arith::OrIOp>(make<arith::ShLIOp>(make<arith::ExtUIOp>(word, key),
                                             integer(word, kPositionBits)),
                         toInteger(position, word))};
}

Value SortEmitter::positionIn(const Entry &entry) {
  Value mask = integer(entry.back().getType(), (1 << kPositionBits) - 1);
  return toInteger(asIndex(make<arith::AndIOp>(entry.back(), mask), length),
                   scalarTypeOf(sort.getType()));
}

Value SortEmitter::isBefore(const Entry &a, const Entry &b) {
  Value first = make<arith::CmpIOp>(Compare::ult, a[0], b[0]);
  if (a.size() == 1)
    return first;
  return select(make<arith::CmpIOp>(Compare::eq, a[0], b[0]),
                make<arith::CmpIOp>(Compare::ult, a[1], b[1]), first);
}

SmallVector<SortEmitter::Entry>
SortEmitter::loadEntries(ArrayRef<Place> places) {
  SmallVector<Entry> entries(places.size());
  for (Value tile : tiles)
    for (auto [entry, word] : llvm::zip_equal(entries, loadAll(tile, places)))
      entry.push_back(word);
  return entries;
}

void SortEmitter::storeEntries(ArrayRef<Entry> entries,
                               ArrayRef<Place> places) {
  for (size_t word = 0; word < tiles.size(); ++word)
    storeAll(llvm::map_to_vector(
                 entries, [&](const Entry &entry) { return entry[word]; }),
             tiles[word], places);
  barrier();
}

/// The stages that pair entries within groups of `count`, which lie `distance`
/// apart, on the way to sorted runs of `size`.
void SortEmitter::exchange(int64_t size, int64_t distance, int64_t count) {
  SmallVector<Place> places;
  Values falls;
  for (int64_t i = 0; i < items; ++i) {
    Index group = thread + i / count * numThreads;
    Index first = group / distance * (distance * count) + group % distance;
    places.push_back({first + i % count * distance, {}});
    falls.push_back(size == length ? boolean(false)
                                   : equal(group / (size / count) % 2, 1));
  }
  SmallVector<Entry> entries = loadEntries(places);
  for (int64_t gap = count / 2; gap > 0; gap /= 2) {
    for (int64_t i = 0; i < items; ++i) {
      if (i & gap)
        continue;
      Value swaps =
          make<arith::XOrIOp>(isBefore(entries[i + gap], entries[i]), falls[i]);
      for (auto [low, high] : llvm::zip_equal(entries[i], entries[i + gap])) {
        Value lower = select(swaps, high, low);
        high = select(swaps, low, high);
        low = lower;
      }
    }
  }
  storeEntries(entries, places);
}

void SortEmitter::run() {
  SmallVector<Point> points;
  SmallVector<Place> places;
  for (int64_t i = 0; i < items; ++i) {
    Index at = thread + i * numThreads;
    Index row = block * (numThreads * items / length) + at / length;
    points.push_back(
        {rows.point(row, at % length),
         both(less(row, rows.count), less(at % length, rows.length))});
    places.push_back({at, {}});
  }
  Evaluation keys = evaluate(*sort.getBody(), points);
  keys.prefetch();
  SmallVector<Entry> entries;
  for (auto [point, key] : llvm::zip_equal(points, keys.yielded())) {
    Value bits = orderedBits(*this, sort, key);
    entries.push_back(
        pack(select(point.guard, bits, integer(bits.getType(), -1)),
             point.indices[rows.axis]));
  }
  for (Value word : entries[0])
    tiles.push_back(shared(word.getType(), numThreads * items));
  storeEntries(entries, places);

  for (int64_t size = 2; size <= length; size *= 2) {
    for (int64_t span = size; span > 1;) {
      int64_t count = std::min(span, items);
      span /= count;
      exchange(size, span, count);
    }
  }
  Values positions;
  for (const Entry &entry : loadEntries(places))
    positions.push_back(positionIn(entry));
  write(sort, points, positions);
  finish();
}

class Sort : public Schedule {
public:
  enum : uint8_t { Threads, Items };

  Sort(SortOp sort, const Target &target)
      : target(target), rows(sort.getDomain(), sort.getAxis()),
        length(paddedLength(rows)),
        entryBytes(std::max<int64_t>(keyBytesOf(sort), 2) / 2 * 4),
        bytes(trafficOf(sort->getParentOfType<KernelOp>())) {
    knobList = {
        sizeKnob("threads", powersOfTwo(32, rows.count * length / 2, 1024),
                 "threads in a block"),
        sizeKnob("items", powersOfTwo(2, length, 16), "entries for a thread")};
  }

  StringRef schedule() const override { return "sort"; }
  int version() const override { return 1; }

  const char *whyIllegal(const Config &config) const override {
    if (const char *why = whyIllegalThreads(config[Threads]))
      return why;
    if (!llvm::all_of(config, llvm::isPowerOf2_32) || config[Items] < 2 ||
        config[Items] > 16)
      return "threads and items must be powers of two, and items 2 to 16";
    if (entriesOf(config) < length)
      return "a block must hold a whole row";
    if (entriesOf(config) * entryBytes > target.sharedBytesPerBlock)
      return "the rows do not fit in shared memory";
    if (grid(config).blocks > INT32_MAX)
      return "the grid has too many blocks";
    return nullptr;
  }

  double estimateUs(const Config &config) const override {
    double items = config[Items], words = static_cast<double>(entryBytes) / 4;
    double levels = std::log2(length), stages = levels * (levels + 1) / 2;
    double trips = 1 + levels / 2 + stages / std::log2(items);
    StreamCost cost{bytes, grid(config).blocks, config[Threads]};
    cost.registers = 24 + config[Items] * entryBytes / 4;
    cost.sharedBytes = entriesOf(config) * entryBytes;
    cost.rounds = 1 + 0.05 * trips;
    cost.instructions = stages * items * 2 * words + trips * (2 * items + 8);
    // Stages at short distances meet in the banks, and more so with more items.
    cost.memoryCycles = trips * 2 * items * words * (1 + items / 8);
    return cost.estimateUs(target);
  }

  std::vector<double> features() const override {
    return {std::log2(rows.count + 1), std::log2(length),
            std::log2(entryBytes)};
  }

  Grid grid(const Config &config) const override {
    return {ceilDiv(rows.count * length, entriesOf(config)), config[Threads]};
  }

  void emit(KernelOp kernel, const Config &config,
            func::FuncOp function) const override {
    SortEmitter(kernel, function, config[Items]).run();
  }

private:
  static int64_t entriesOf(const Config &config) {
    return int64_t(config[Threads]) * config[Items];
  }

  Target target;
  Rows rows;
  int64_t length, entryBytes;
  double bytes;
};
} // namespace

std::unique_ptr<Schedule> kb::sortSchedule(const KernelParts &parts,
                                           const Target &target) {
  return std::make_unique<Sort>(cast<SortOp>(parts.lone), target);
}
