#include "kb/Tile/Warps.h"

#include "llvm/Support/SaveAndRestore.h"

using namespace mlir;
using namespace kb;
using namespace kb::tile;

/// Registers are given out by eights, to four partitions that take the block's
/// warps in turn.
int64_t WarpRoles::registersAtLaunch(int64_t resident) const {
  int64_t sharers = roundUp(threads() * resident, kWarpGroupSize);
  return std::min<int64_t>(Target::kRegistersPerSm / sharers / 8 * 8, 255);
}

int64_t WarpRoles::consumerRegisters(int64_t resident) const {
  constexpr int64_t kProducerLeast = 24, kConsumerMost = 240;
  int64_t each = registersAtLaunch(resident);
  if (producers != kWarpGroupSize || each > kConsumerMost)
    return each;
  return std::min(kConsumerMost,
                  (each * threads() - kProducerLeast * producers) / consumers /
                      8 * 8);
}

int64_t WarpRoles::producerRegisters(int64_t resident) const {
  return (registersAtLaunch(resident) * threads() -
          consumerRegisters(resident) * consumers) /
         producers / 8 * 8;
}

// The assembler knows that a value from one lane is uniform, as the operands of
// wgmma and TMA must be.
Warps::Warps(BlockEmitter &out, const WarpRoles &roles)
    : roles(roles), out(out), warp(out.warp) {
  if (roles.usesWgmma)
    warp = out.asIndex(out.emit<kbt::ShuffleOp>(
                           kbt::ShuffleKind::Lane,
                           out.toInteger(warp, out.builder.getI32Type()), 0),
                       out.numThreads / kbt::kWarpSize);
}

void Warps::specialize(function_ref<void()> consume,
                       function_ref<void()> produce) {
  int64_t first = roles.consumers / kbt::kWarpSize;
  int64_t resident = kbt::gridOf(out.function).getResident();
  bool movesRegisters =
      roles.consumerRegisters(resident) > roles.registersAtLaunch(resident);
  out.choose(
      out.less(warp, first),
      [&] {
        if (movesRegisters)
          out.emit<kbt::SetRegistersOp>(roles.consumerRegisters(resident),
                                        /*more=*/true);
        llvm::SaveAndRestore consumersOnly(
            out.thread, out.bounded(out.thread, roles.consumers));
        consume();
        return Values();
      },
      [&] {
        if (movesRegisters)
          out.emit<kbt::SetRegistersOp>(roles.producerRegisters(resident),
                                        /*more=*/false);
        out.when(out.equal(warp, first), produce);
        return Values();
      });
}

void Warps::electLane(function_ref<void()> work) {
  out.when(out.emit<kbt::ElectOp>(), work);
}

void Warps::elect(int64_t which, function_ref<void()> work) {
  if (!roles.usesWgmma)
    return out.when(out.equal(out.thread, which * kbt::kWarpSize), work);
  out.when(out.equal(warp, which), [&] { electLane(work); });
}

void Warps::barrier() {
  out.emit<kbt::BarrierOp>(
      roles.producers == 0 ? IntegerAttr()
                           : out.builder.getI64IntegerAttr(roles.consumers));
}

Index Warps::consumerWarp() {
  return out.bounded(warp, roles.consumers / kbt::kWarpSize);
}

/// A thread keeps its column if few are left idle, so that its addresses differ
/// by constants.
static int64_t takersOf(int64_t columns, int64_t threads) {
  int64_t inWholeRows = columns > 0 ? threads - threads % columns : 0;
  return 4 * inWholeRows >= 3 * threads ? inWholeRows : threads;
}

SmallVector<Item> Warps::itemsAmong(int64_t takers, const Index &own,
                                    int64_t rows, int64_t columns) {
  SmallVector<Item> items;
  for (int64_t first = 0; first < rows * columns; first += takers) {
    if (takers % columns == 0) {
      Index row = own / columns + first / columns;
      items.push_back({row, own % columns, out.less(row, rows)});
    } else {
      Indices at = delinearize(own + first, {rows, columns});
      items.push_back({at[0], at[1], out.less(own + first, rows * columns)});
    }
  }
  return items;
}

SmallVector<Item> Warps::itemsOf(int64_t rows, int64_t columns) {
  int64_t takers = takersOf(columns, roles.consumers);
  SmallVector<Item> items = itemsAmong(takers, out.thread, rows, columns);
  for (Item &item : items)
    item.guard = out.both(out.less(out.thread, takers), item.guard);
  return items;
}

void Warps::deal(int64_t rows, int64_t columns,
                 function_ref<void(const Index &, const Index &, Value)> item) {
  int64_t takers = takersOf(columns, roles.consumers);
  out.when(out.less(out.thread, takers), [&] {
    for (const Item &each :
         itemsAmong(takers, out.bounded(out.thread, takers), rows, columns))
      item(each.row, each.column, each.guard);
  });
}

Turns::Turns(BlockEmitter &out, Warps &warps)
    : out(out), groups(warps.roles.consumers / kWarpGroupSize),
      group(warps.consumerWarp() / 4) {
  out.when(out.equal(group, groups - 1), [&] { meet(0, /*arrives=*/true); });
}

/// Each group has a barrier, at which it waits for the group before it.
void Turns::meet(const Index &which, bool arrives) {
  constexpr int64_t kFirstId = 2;
  out.emit<kbt::NamedBarrierOp>(out.value(which + kFirstId), 2 * kWarpGroupSize,
                                arrives);
}

void Turns::await() { meet(group, /*arrives=*/false); }

void Turns::pass() { meet((group + 1) % groups, /*arrives=*/true); }
