#include "kb/Analysis/Neighbours.h"

using namespace mlir;
using namespace kb;

Indices kb::neighbourOf(Indices point) {
  point.back() = point.back() + 1 - point.back() % 2 * 2;
  return point;
}

static bool takesNeighbour(ReadOp read, Operation *anchor) {
  auto map = dyn_cast<MapOp>(read->getParentOp());
  ArrayRef<int64_t> domain = domainOf(anchor);
  if (!map || map.getDomain() != domain || shapeOf(map) != domain ||
      shapeOf(read.getSource()) != domain || read.getGuard() ||
      !isAffine(read) || yieldedBy(*map.getBody())[0] != read.getResult() ||
      !map.getOps<CheckOp>().empty() || map->use_empty() ||
      !llvm::all_of(map->getUsers(), llvm::IsaPred<ReadOp>))
    return false;
  IndexPool pool;
  Indices point = anyPointOf(domain, pool);
  Index pair = pool.below(domain.back() / 2) * 2;
  auto positions = TensorSpec::rowMajor(DType::U8, domain);
  return llvm::all_of(std::array{0, 1}, [&](int bit) {
    point.back() = pair + bit;
    return addressAt(read, point, positions) ==
           linearize(neighbourOf(point), domain);
  });
}

MapOp kb::neighboursOf(Operation *anchor) {
  if (!isa<ContractOp, ReduceOp>(anchor) || anchor->getNumResults() != 1 ||
      !isa<KernelOp>(anchor->getParentOp()) || domainOf(anchor).empty() ||
      domainOf(anchor).back() % 2 != 0)
    return {};
  // Neighbours are columns, which only the right operand tells apart.
  if (auto contract = dyn_cast<ContractOp>(anchor)) {
    size_t last = contract.getDomain().size() - 1;
    if (axesUsedBy(yieldedBy(contract.getLhs().front())[0])[last] ||
        !axesUsedBy(yieldedBy(contract.getRhs().front())[0])[last])
      return {};
  }
  auto next = dyn_cast<MapOp>(anchor->getNextNode());
  SmallVector<ReadOp> reads = next ? readsOf(next) : SmallVector<ReadOp>();
  return reads.size() == 1 && reads[0].getSource() == anchor->getResult(0) &&
                 takesNeighbour(reads[0], anchor)
             ? next
             : MapOp();
}
