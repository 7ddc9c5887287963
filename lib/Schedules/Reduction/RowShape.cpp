#include "RowShape.h"
#include "Order.h"

#include "kb/Analysis/Weights.h"

using namespace mlir;
using namespace kb;
using namespace kb::reduction;

/// The arguments of `op`'s body that are the same for all terms of a row.
static llvm::SmallBitVector fixedAxesOf(Operation *op,
                                        const KernelParts &parts) {
  auto first = cast<ReduceOp>(parts.anchors[0]);
  auto pointAt = [&](int64_t position) {
    Indices row(first.getDomain().size());
    for (const Consumer &consumer : parts.consumers)
      if (consumer.op == op)
        return consumer.attachment.point(row, position);
    row.append(delinearize(position, first.getInner()));
    return isa<MapOp>(op) ? pointOf(*parts.producer, row) : row;
  };
  int64_t last = std::max<int64_t>(product(first.getInner()) - 1, 0);
  Indices start = pointAt(0), end = pointAt(last);
  llvm::SmallBitVector fixed(start.size());
  for (size_t axis = 0; axis < start.size(); ++axis)
    fixed[axis] = last > 0 && start[axis] == end[axis];
  return fixed;
}

void RowShape::describeWalk(const KernelParts &parts, bool columns) {
  auto first = cast<ReduceOp>(parts.anchors[0]);
  Order order(first);
  BodyCost &walk = body[columns];
  // The first row or term is aligned even where the others are not.
  int64_t anyRow = rows > 1 && !realigns, anyTerm = terms > 1;
  auto rowAt = [&](const Index &at) {
    return order.rowAt(columns ? at : anyRow);
  };
  // A permutation of the terms cancels only within their range.
  auto positionAt = [&](const Index &at) {
    return order.termAt(columns              ? anyTerm
                        : order.movesTerms() ? at % terms
                                             : at);
  };
  auto termAt = [&](const Index &at) {
    Indices point = rowAt(at);
    point.append(delinearize(positionAt(at), first.getInner()));
    return point;
  };
  auto addMap = [&](Operation *map,
                    function_ref<Indices(const Index &)> pointAt) {
    walk.addReads(map, pointAt, fixedAxesOf(map, parts));
    walk.addWrite(map->getResult(0), pointAt);
  };
  if (parts.producer)
    addMap(parts.producer->map, [&](const Index &at) {
      return pointOf(*parts.producer, termAt(at));
    });
  for (Operation *anchor : parts.anchors)
    walk.addReads(anchor, termAt, fixedAxesOf(anchor, parts));
  for (const Consumer &consumer : parts.consumers)
    if (consumer.attachment.fanOut() > 1)
      addMap(consumer.op, [&](const Index &at) {
        return consumer.attachment.point(rowAt(at), positionAt(at));
      });
  for (int64_t vector = 1; vector <= kWidestVector; vector *= 2) {
    double accesses = 0;
    for (const BodyCost::Access &access : walk.accesses)
      accesses += access.stride == 0 ? 0 : access.count(vector, {});
    vectorCosts[columns].push_back({walk.instructions(vector), accesses,
                                    walk.memoryCycles(vector),
                                    walk.wordsRead(vector)});
  }
}

void RowShape::findPitches() {
  double inColumns = 0, inRows = 0;
  for (auto [inRow, inColumn] :
       llvm::zip_equal(body[false].accesses, body[true].accesses)) {
    auto width = static_cast<int64_t>(inRow.bytes);
    if (inRow.stride == 0 || inColumn.stride == 0)
      continue;
    if (inColumn.stride == 1 && inRow.stride > 1) {
      inColumns += inRow.bytes;
      if (columnBytes == 0 || width < columnBytes) {
        columnBytes = width;
        termPitch = inRow.stride * width;
      }
    } else {
      inRows += inRow.bytes;
      rowPitch = std::max(rowPitch, inColumn.stride * width);
    }
  }
  if (inColumns <= inRows)
    columnBytes = termPitch = 0;
}

void RowShape::findStrewnResults() {
  constexpr double kSectorBytes = 32;
  for (bool columns : {false, true})
    for (auto [own, other] :
         llvm::zip_equal(body[columns].accesses, body[!columns].accesses))
      if (own.isWrite() && real(own.stride) * own.bytes >= kSectorBytes) {
        ++strewn[columns].results;
        strewn[columns].turned += other.stride == 1;
      }
}

RowShape::RowShape(const KernelParts &parts, const Target &target) {
  auto first = cast<ReduceOp>(parts.anchors[0]);
  rows = product(first.getDomain());
  terms = product(first.getInner());
  passes = reductions = std::ssize(parts.anchors);
  realigns = realignsRows(first) && !Order(first).movesTerms();
  paired = neighboursOf(first) != nullptr;
  hasProducer = parts.producer.has_value();
  hasClusters =
      target.hasClusters() && !first->getParentOp()->hasAttr(kMemberAttr);
  auto kernel = first->getParentOfType<KernelOp>();
  hasWeights = !weightsOf(kernel).empty();
  bytes = trafficOf(kernel);
  for (Operation *anchor : parts.anchors) {
    int64_t words = 0;
    for (Type type : anchor->getResultTypes())
      words += ceilDiv(byteWidth(type), 4);
    results = std::max<int64_t>(results, anchor->getNumResults());
    resultWords = std::max(resultWords, words);
  }
  for (const Consumer &consumer : parts.consumers) {
    if (consumer.attachment.fanOut() > 1)
      ++passes;
    else
      finalOperations +=
          std::ssize(consumer.op->getRegion(0).front().getOperations());
  }
  for (bool columns : {false, true})
    describeWalk(parts, columns);
  findPitches();
  findStrewnResults();
}
