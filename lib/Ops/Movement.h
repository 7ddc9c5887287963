// What the operators that move elements have in common.

#ifndef KB_LIB_OPS_MOVEMENT_H
#define KB_LIB_OPS_MOVEMENT_H

#include "Definition.h"

#include "kb/Ops/Forms.h"

namespace kb::ops {

/// Element `i` is `x(source(i))`. For an empty result `source` is not called,
/// so it may divide by any size.
inline Tensor gather(const Tensor &x, ArrayRef<int64_t> shape,
                     function_ref<IdxList(Idxs)> source) {
  if (product(shape) == 0)
    return full(shape, x.dtype(), 0);
  return map(shape, x.dtype(), [&](Idxs i) { return x(source(i)); });
}

/// `list` with `middle` in the place of `count` entries from `at` on.
template <typename T>
SmallVector<T, 6> spliced(ArrayRef<T> list, int64_t at, int64_t count,
                          ArrayRef<T> middle) {
  SmallVector<T, 6> result(list.take_front(at));
  llvm::append_range(result, middle);
  llvm::append_range(result, list.drop_front(at + count));
  return result;
}
inline Shape splice(ArrayRef<int64_t> shape, int64_t at, int64_t count,
                    ArrayRef<int64_t> middle = {}) {
  return spliced(shape, at, count, middle);
}
inline IdxList splice(Idxs indices, int64_t at, int64_t count,
                      Idxs middle = {}) {
  return spliced(indices, at, count, middle);
}

/// Whether `i[axis]` is in [start, start + count). It asks for the position
/// over the inner axes too, so that neighbours in memory share a guard and a
/// load even where those axes hold an odd number of elements.
inline Val inBand(Idxs i, ArrayRef<int64_t> shape, int64_t axis, int64_t start,
                  int64_t count) {
  int64_t end = std::clamp<int64_t>(start + count, 0, shape[axis]);
  start = std::clamp<int64_t>(start, 0, end);
  if (product(shape) == 0 || end - start == shape[axis])
    return always();
  int64_t inner = product(shape.drop_front(axis + 1));
  return inside(flatten(i.drop_front(axis), shape.drop_front(axis)) -
                    start * inner,
                (end - start) * inner);
}

/// Whether writing only `part` of `whole` saves enough to be worth a launch.
inline bool isSmallPart(ArrayRef<int64_t> part, const Tensor &whole) {
  constexpr int64_t kFewestElements = 4096;
  return FormChooser::current().prefers(
      whole.numElements() >= kFewestElements &&
      product(part) <= whole.numElements() / 4);
}

inline Shape axesBelow(int64_t rank) {
  return llvm::to_vector<6>(llvm::seq(rank));
}

/// The axes that `name` lists, or all of them if it is absent.
inline Expected<Shape> axesOrAll(const Call &call, StringRef name,
                                 int64_t rank) {
  if (call.has(name))
    return call.axes(name, rank);
  return axesBelow(rank);
}

inline Error requireRankFrom(const Call &call, StringRef name, int64_t least) {
  Tensor x = call.tensor(name);
  if (x.rank() >= least)
    return Error::success();
  return invalid("'{0}' has the shape {1}, must have a rank of at least {2}",
                 name, toString(x.shape()), least);
}

/// Whether NumPy broadcasts `from` to exactly `to`.
inline bool broadcastsTo(ArrayRef<int64_t> from, ArrayRef<int64_t> to) {
  return broadcastShapes(from, to) == Shape(to);
}

} // namespace kb::ops

#endif // KB_LIB_OPS_MOVEMENT_H
