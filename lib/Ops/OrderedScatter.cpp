// Atomics land in any order, so a sum of floats differs from run to run. Here a
// stable sort brings the points of each slot together, a segmented scan totals
// them, and each slot takes the total at its last point:
//
//   slots   2 0 2 2      sorted   0 2 2 2
//   values  a b c d      totals   b a a+c a+c+d
//
// The work is the same whether all points name one slot, or each its own.

#include "OrderedScatter.h"

using namespace kb;
using namespace kb::ops;

/// Adding 0 would turn -0 into 0.
static double neutralOf(Combiner combiner) {
  return combiner == Combiner::Add ? -0.0 : 1.0;
}

static Val combine(Combiner combiner, const Val &a, const Val &b) {
  return combiner == Combiner::Add ? a + b : a * b;
}

/// The running totals of `terms` along axis 0, which start again at each new
/// key. A term stands for `span` of the sorted `keys`, and has the last one.
///
/// Each term is totalled with those before it in its chunk. The chunks' last
/// totals are the terms of the next level, which gives what a chunk carries in.
static Tensor segmentedScan(Combiner combiner, const Tensor &terms,
                            const Tensor &keys, int64_t span) {
  constexpr int64_t kChunk = 16;
  int64_t count = terms.size(0);
  auto sharesKey = [&](const Idx &own, const Idx &other, const Val &exists) {
    return keys.where(exists, (other + 1) * span - 1, -1) ==
           keys((own + 1) * span - 1);
  };
  Tensor inChunk =
      reduce(combiner, terms.shape(), std::min(count, kChunk), terms.dtype(),
             [&](Idxs i, Idxs k) {
               Idx other = i[0] / kChunk * kChunk + k[0];
               return terms.where(sharesKey(i[0], other, other <= i[0]),
                                  splice(i, 0, 1, other), neutralOf(combiner));
             });
  if (count <= kChunk)
    return inChunk;
  Tensor ends =
      gather(inChunk, splice(terms.shape(), 0, 1, count / kChunk), [&](Idxs i) {
        return splice(i, 0, 1, i[0] * kChunk + (kChunk - 1));
      });
  Tensor carried = segmentedScan(combiner, ends, keys, span * kChunk);
  return map(terms.shape(), terms.dtype(), [&](Idxs i) {
    Idx chunk = i[0] / kChunk;
    Val before =
        carried.where(sharesKey(i[0], chunk * kChunk - 1, chunk > Idx(0)),
                      splice(i, 0, 1, chunk - 1), neutralOf(combiner));
    return combine(combiner, before, inChunk(i));
  });
}

Tensor ops::scatterInOrder(const Tensor &base, const Selection &selection,
                           Combiner combiner, function_ref<Val(Idxs)> value) {
  Shape slots = selection.slots();
  int64_t numPoints = product(selection.points), numSlots = product(slots);
  DType counter =
      std::max(numPoints, numSlots) <= INT32_MAX ? DType::I32 : DType::I64;
  Tensor slotOfPoint = map(numPoints, counter, [&](Idxs i) {
    return flatten(selection.slotOf(unflatten(i[0], selection.points)), slots)
        .to(counter);
  });
  Tensor order = sort(numPoints, 0, /*descending=*/false, counter, slotOfPoint);
  auto pointAt = [&](const Idx &i) {
    return trustedIndex(order(i), numPoints);
  };
  Tensor keys = gather(slotOfPoint, numPoints,
                       [&](Idxs i) { return IdxList{pointAt(i[0])}; });
  Tensor terms =
      map(splice(selection.rest(), 0, 0, numPoints),
          accumulatorFor(base.dtype()), [&](Idxs i) {
            return value(splice(i.drop_front(), selection.at, 0,
                                unflatten(pointAt(i[0]), selection.points)));
          });
  Tensor totals = segmentedScan(combiner, terms, keys, 1);
  Tensor lastOfSlot = scatter(
      full(numSlots, counter, -1), Combiner::Max, numPoints, [&](Idxs i) {
        return Write{
            always(), i[0].to(counter), {trustedIndex(keys(i), numSlots)}};
      });
  return map(base.shape(), base.dtype(), [&](Idxs i) {
    Val last = lastOfSlot(flatten(selection.onAxes(i, true), slots));
    IdxList at = splice(selection.onAxes(i, false), 0, 0,
                        trustedIndex(max(last, 0), numPoints));
    return combine(combiner, base(i),
                   totals.where(last >= 0, at, neutralOf(combiner)));
  });
}
