#include "SharedGrid.h"

#include "llvm/Support/SaveAndRestore.h"

using namespace mlir;
using namespace kb;
using namespace kb::contraction;

Gemm contraction::sideBySide(ArrayRef<Gemm> products) {
  auto costOf = [](const Gemm &each) {
    const Matrix &result = each.result;
    return std::tuple(!each.operands[A].strided, !result.strided,
                      result.largeReads, result.operations);
  };
  Gemm whole = *llvm::max_element(products, [&](const Gemm &a, const Gemm &b) {
    return costOf(a) < costOf(b);
  });
  if (products.size() == 1)
    return whole;
  int64_t results = 0;
  for (const Gemm &each : products)
    results += each.m * each.n;
  if (whole.decodes())
    whole.m = whole.operands[A].extent = whole.result.extent =
        results / whole.n;
  else
    whole.n = whole.operands[B].extent = whole.result.depth = results / whole.m;
  return whole;
}

/// Deals the multiprocessors out, `unit` at a time, to whichever product has
/// the most tiles for each.
static Shape sharesOf(ArrayRef<int64_t> tiles, int64_t numSms, int64_t unit) {
  Shape shares(tiles.size(), unit);
  for (int64_t left = numSms - std::ssize(tiles) * unit; left >= unit;
       left -= unit) {
    size_t busiest = 0;
    for (size_t each = 1; each < tiles.size(); ++each)
      if (tiles[each] * shares[busiest] > tiles[busiest] * shares[each])
        busiest = each;
    shares[busiest] += unit;
  }
  return shares;
}

SharedGrid::SharedGrid(ArrayRef<Gemm> products, const Config &config,
                       const Target &target) {
  Shape shares = {target.numSms};
  if (products.size() > 1) {
    Shape tiles;
    for (const Gemm &each : products)
      tiles.push_back(ceilDiv(each.m, std::max(config[TileM], 1)) *
                      ceilDiv(each.n, std::max(config[TileN], 1)));
    shares = sharesOf(tiles, target.numSms,
                      isMulticast(static_cast<Loader>(config[Loads])) ? 2 : 1);
  }
  int64_t blocks = 0, resident = INT64_MAX;
  for (auto [each, share] : llvm::zip_equal(products, shares)) {
    Target own = target;
    own.numSms = static_cast<int>(share);
    const Tiling &tiling = tilings.emplace_back(each, config, own);
    illegal = tiling.illegal;
    if (illegal)
      return;
    blocks += tiling.grid.blocks;
    resident = std::min(resident, tiling.grid.resident);
    // Each product's `kbt.arrive` takes its own 16 bytes.
    if (tiling.sharedBytes + 16 * (std::ssize(products) - 1) >
        target.sharedBytesPerBlock)
      illegal = "the blocks do not fit in shared memory and registers";
    if (tiling.owners != tilings[0].owners)
      illegal = "the products' splits need clusters of one size";
    if (blocks > INT32_MAX)
      illegal = "the grid has too many blocks";
    if (illegal)
      return;
  }
  grid = tilings[0].grid;
  grid.blocks = blocks;
  grid.resident = resident;
}

double SharedGrid::slowdownOver(const Tiling &whole) const {
  int64_t tiles = 0, rounds = 0;
  for (const Tiling &each : tilings) {
    tiles += each.tiles;
    rounds = std::max(rounds, ceilDiv(each.tiles, each.grid.blocks));
  }
  return whole.loops
             ? static_cast<double>(rounds) /
                   static_cast<double>(ceilDiv(whole.tiles, whole.grid.blocks))
             : static_cast<double>(tiles) / static_cast<double>(whole.tiles);
}

void SharedGrid::emit(KernelOp kernel, func::FuncOp function,
                      ArrayRef<Gemm> products) const {
  KernelEmitter out(kernel, function);
  std::vector<KernelParts> parts = out.parts.products;
  auto emitFrom = [&](auto &self, size_t which, int64_t first) -> Values {
    int64_t blocks = tilings[which].grid.blocks;
    auto emitOwn = [&] {
      llvm::SaveAndRestore own(out.parts, parts[which]);
      llvm::SaveAndRestore block(out.block,
                                 out.bounded(out.block - first, blocks));
      emitContraction(out, products[which], tilings[which]);
      return Values();
    };
    if (which + 1 == products.size())
      return emitOwn();
    return out.choose(out.less(out.block, first + blocks), emitOwn,
                      [&] { return self(self, which + 1, first + blocks); });
  };
  if (parts.empty())
    emitContraction(out, products[0], tilings[0]);
  else
    emitFrom(emitFrom, 0, 0);
  out.finish();
}
