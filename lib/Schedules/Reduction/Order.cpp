#include "Order.h"

#include "kb/Analysis/Neighbours.h"

using namespace mlir;
using namespace kb;
using namespace kb::reduction;

static ReadOp largestReadOf(ReduceOp reduce) {
  ReadOp largest;
  int64_t most = 0;
  for (ReadOp read : readsOf(reduce)) {
    int64_t elements =
        std::min(elementsTouched(read), product(shapeOf(read.getSource())));
    if (elements > most && isAffine(read)) {
      most = elements;
      largest = read;
    }
  }
  return largest;
}

Order::Order(ReduceOp reduce)
    : domain(reduce.getDomain()), terms(product(reduce.getInner())) {
  ReadOp read = largestReadOf(reduce);
  // An epilogue that reads neighbouring rows needs them in one thread.
  if (!read || neighboursOf(reduce))
    return;
  auto addressOfTerm = [&](int64_t position) {
    Indices point(domain.size());
    point.append(delinearize(position, reduce.getInner()));
    return addressAt(read, point).constant();
  };
  auto isNeighbour = [&](int64_t step) {
    return step < terms && terms % step == 0 &&
           std::abs(addressOfTerm(step) - addressOfTerm(0)) == 1;
  };
  if (isNeighbour(1))
    return;
  for (unsigned axis = domain.size(); axis-- > 0;) {
    if (strideAlong(read, axis) != 1)
      continue;
    if (product(ArrayRef(domain).drop_front(axis + 1)) > 1)
      fastestRowAxis = axis;
    return;
  }
  Shape steps = rowMajorStrides(reduce.getInner());
  steps.append(rowMajorStrides(shapeOf(read.getSource())));
  if (const auto *step = llvm::find_if(steps, isNeighbour); step != steps.end())
    termStep = *step;
}

Indices Order::rowAt(const Index &position) const {
  if (!fastestRowAxis)
    return delinearize(position, domain);
  Shape sizes = domain;
  std::rotate(sizes.begin() + *fastestRowAxis,
              sizes.begin() + *fastestRowAxis + 1, sizes.end());
  Indices point = delinearize(position, sizes);
  std::rotate(point.begin() + *fastestRowAxis, point.end() - 1, point.end());
  return point;
}

Index Order::termAt(const Index &position) const {
  if (termStep == 1)
    return position;
  int64_t run = terms / termStep;
  return position % run * termStep + position / run;
}

SmallVector<Extent, 2> Order::asWalked(ArrayRef<Extent> extents) const {
  if (!fastestRowAxis)
    return SmallVector<Extent, 2>(extents);
  int64_t moved = domain[*fastestRowAxis],
          inner = product(ArrayRef(domain).drop_front(*fastestRowAxis + 1));
  SmallVector<Extent, 2> kept;
  for (const Extent &extent : extents) {
    if (extent.stride % (moved * inner) == 0)
      kept.push_back(extent);
    else if (inner % (extent.stride * extent.bound) == 0)
      kept.push_back({extent.stride * moved, extent.bound, extent.size});
  }
  return kept;
}
