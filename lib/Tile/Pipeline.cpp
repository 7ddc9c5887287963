#include "kb/Tile/Pipeline.h"

using namespace mlir;
using namespace kb;
using namespace kb::tile;

using kbt::MbarrierKind;
using kbt::SyncKind;

void PipelineLayout::add(const SharedTile &tile) {
  tiles.push_back(tile);
  int64_t unit = fillsPanels(tile.copy) ? 1024 : 128;
  starts.push_back(roundUp(stageBytes, unit));
  stageBytes = starts.back() + roundUp(tile.size * tile.bytes, unit);
}

static Values viewsOf(BlockEmitter &out, const PipelineLayout &layout,
                      ArrayRef<TileCopy> copies) {
  llvm::SmallDenseMap<Type, Value> byType;
  return llvm::map_to_vector(copies, [&](const TileCopy &copy) {
    Type type = copy.elementType();
    Value &view = byType[type];
    if (!view)
      view =
          out.shared(type, layout.stages * layout.stageBytes / byteWidth(type),
                     layout.atByte);
    return view;
  });
}

Pipeline::Pipeline(KernelEmitter &out, Warps &warps,
                   const PipelineLayout &layout, std::vector<TileCopy> copies)
    : layout(layout), out(out), warps(warps), copies(std::move(copies)),
      buffers(viewsOf(out, layout, this->copies)),
      barriers(out, layout.barriers) {}

static bool isTma(const SharedTile &tile) { return tile.copy == Copy::Tma; }

/// Each bulk copy arrives for itself, and all TMA copies together.
void Pipeline::initBarriers(int64_t releasers) {
  int64_t arrivals = llvm::any_of(layout.tiles, isTma);
  for (const SharedTile &tile : layout.tiles)
    arrivals += tile.copy == Copy::Bulk;
  for (int64_t slot = 0; slot < layout.stages; ++slot) {
    barriers.act(MbarrierKind::Init, slot, arrivals);
    if (warps.roles.producers > 0)
      barriers.act(MbarrierKind::Init, layout.stages + slot, releasers);
  }
}

TileRef Pipeline::tile(size_t which, const Index &step,
                       ArrayRef<Index> batch) const {
  const SharedTile &own = layout.tiles[which];
  Index start = step % layout.stages * (layout.stageBytes / own.bytes) +
                layout.starts[which] / own.bytes;
  return {own, buffers[which],
          own.aligned ? start : start + copies[which].shift(batch)};
}

// A fresh barrier counts as having finished a phase of parity 1.
void Pipeline::acquire(const Index &step) {
  barriers.act(MbarrierKind::Wait, step % layout.stages + layout.stages,
               (step / layout.stages + 1) % 2);
}

void Pipeline::fill(const Index &step, ArrayRef<Origin> origins) {
  Index slot = step % layout.stages;
  auto startEach = [&](function_ref<bool(const SharedTile &)> applies) {
    for (auto [which, copy, origin] : llvm::enumerate(copies, origins))
      if (applies(layout.tiles[which]))
        copy.start(origin, tile(which, step, origin.batch), barriers, slot);
  };
  auto startTma = [&] {
    int64_t bytes = 0;
    for (const SharedTile &each : layout.tiles)
      bytes += isTma(each) ? each.size * each.bytes : 0;
    barriers.act(MbarrierKind::Expect, slot, bytes);
    startEach(isTma);
  };
  if (warps.roles.producers > 0)
    return startTma();
  if (llvm::any_of(layout.tiles, isTma))
    warps.elect(0, startTma);
  startEach(std::mem_fn(&SharedTile::isMapped));
  startEach([](const SharedTile &each) {
    return !isTma(each) && each.copy != Copy::Gather && !each.isMapped();
  });
  // A gather waits for its loads, so the copies that do not wait go first.
  startEach([](const SharedTile &each) { return each.copy == Copy::Gather; });
}

void Pipeline::commit() {
  if (layout.usesCopyGroups())
    out.sync(SyncKind::CopyCommit);
}

void Pipeline::waitForOwn(const Index &step, ArrayRef<Origin> origins,
                          int64_t pending) {
  if (!layout.usesCopyGroups())
    return;
  SmallVector<std::optional<TileCopy::Work>, 2> works;
  for (auto [which, copy, origin] : llvm::enumerate(copies, origins))
    works.push_back(copy.startWork(origin, tile(which, step, origin.batch)));
  out.sync(SyncKind::CopyWait, pending);
  for (auto [which, copy, work] : llvm::enumerate(copies, works))
    if (work)
      copy.finishWork(*work, tile(which, step));
}

void Pipeline::wait(const Index &step) {
  if (layout.usesMbarriers())
    barriers.act(MbarrierKind::Wait, step % layout.stages,
                 step / layout.stages % 2);
}

void Pipeline::release(const Index &step, int64_t blocks) {
  out.when(out.less(out.lane, blocks), [&] {
    barriers.act(blocks > 1 ? MbarrierKind::ArriveAt : MbarrierKind::Arrive,
                 step % layout.stages + layout.stages,
                 blocks > 1 ? out.lane : 0);
  });
}
