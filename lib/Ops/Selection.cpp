#include "Selection.h"

using namespace kb;
using namespace kb::ops;

IdxList Selection::placeOf(Idxs i) const {
  IdxList place = restIn(i);
  for (auto [axis, index] : llvm::zip_equal(axes, slotOf(pointIn(i))))
    place.insert(place.begin() + axis, index);
  return place;
}

static Idx checked(const Val &index, StringRef name, int64_t size,
                   Negatives negatives = Negatives::Wrap) {
  return checkedIndex(
      index, size,
      llvm::formatv("'{0}' has an entry outside [{1}, {2})", name,
                    negatives == Negatives::Wrap ? -size : 0, size),
      negatives);
}

static Error requireIndices(const Call &call, StringRef name) {
  KB_TRY(call.requireInteger(name));
  DType dtype = call.tensor(name).dtype();
  if (call.isAten() && byteWidth(dtype) < 4)
    return invalid("'{0}' is {1}, must be int32 or int64", name,
                   toString(dtype));
  return Error::success();
}

static Expected<Selection> validated(Selection selection, StringRef name) {
  KB_TRY(checkShape(name, selection.shape()));
  if (product(selection.slots()) == 0 && product(selection.shape()) > 0)
    return invalid("'{0}' points into an empty axis of the shape {1}", name,
                   toString(selection.whole));
  return selection;
}

Expected<Selection> ops::selectSlices(const Call &call, StringRef name,
                                      ArrayRef<int64_t> whole, int64_t axis,
                                      Negatives negatives) {
  KB_TRY(requireIndices(call, name));
  Tensor indices = call.tensor(name);
  auto slotOf = [=, size = whole[axis]](Idxs point) {
    return IdxList{checked(indices(point), name, size, negatives)};
  };
  return validated({Shape(whole), {axis}, Shape(indices.shape()), axis, slotOf},
                   name);
}

Expected<Selection> ops::selectElements(const Call &call, StringRef name,
                                        ArrayRef<int64_t> whole, int64_t axis,
                                        Negatives negatives) {
  KB_TRY(requireIndices(call, name));
  KB_ASSIGN(Tensor indices, call.tensorOfRank(name, std::ssize(whole)));
  for (int64_t other = 0; other < indices.rank(); ++other)
    if (other != axis && indices.size(other) > whole[other])
      return invalid("'{0}' has the shape {1}, which may exceed {2} only along "
                     "axis {3}",
                     name, toString(indices.shape()), toString(whole), axis);
  auto slotOf = [=, size = whole[axis]](Idxs point) {
    return splice(point, axis, 1,
                  checked(indices(point), name, size, negatives));
  };
  return validated({Shape(whole), axesBelow(indices.rank()),
                    Shape(indices.shape()), 0, slotOf},
                   name);
}

Expected<Selection> ops::selectTuples(const Call &call, StringRef name,
                                      ArrayRef<int64_t> whole,
                                      int64_t batchRank) {
  KB_TRY(call.requireInteger(name));
  KB_TRY(requireRankFrom(call, name, batchRank + 1));
  Tensor indices = call.tensor(name);
  int64_t depth = batchRank + indices.size(-1);
  if (depth > std::ssize(whole) ||
      indices.shape().take_front(batchRank) != whole.take_front(batchRank))
    return invalid("'{0}' has the shape {1}, which does not fit the shape {2} "
                   "with {3} batch axes",
                   name, toString(indices.shape()), toString(whole), batchRank);
  auto slotOf = [=, sizes = Shape(whole)](Idxs point) {
    IdxList slot(point.take_front(batchRank));
    for (int64_t axis = batchRank; axis < depth; ++axis)
      slot.push_back(checked(
          indices(splice(point, std::ssize(point), 0, Idx(axis - batchRank))),
          name, sizes[axis]));
    return slot;
  };
  return validated({Shape(whole), axesBelow(depth),
                    Shape(indices.shape().drop_back()), 0, slotOf},
                   name);
}

Expected<Selection> ops::selectByList(const Call &call, StringRef name,
                                      ArrayRef<int64_t> whole) {
  Tensors list = call.tensors(name);
  if (list.size() > whole.size())
    return invalid("'{0}' has {1} entries, must have at most {2}", name,
                   list.size(), whole.size());
  Selection selection{Shape(whole)};
  for (auto [axis, index] : llvm::enumerate(list)) {
    if (!index)
      continue;
    if (index.dtype() == DType::Bool || index.dtype() == DType::U8)
      return unsupported("'{0}' holds a mask, and kb takes only positions",
                         name);
    if (isFloat(index.dtype()) || byteWidth(index.dtype()) < 4)
      return invalid("'{0}' holds {1}, must hold int32 or int64", name,
                     toString(index.dtype()));
    std::optional<Shape> both =
        broadcastShapes(selection.points, index.shape());
    if (!both)
      return invalid("'{0}' has the shapes {1} and {2}, which must broadcast",
                     name, toString(selection.points), toString(index.shape()));
    selection.points = *both;
    selection.axes.push_back(static_cast<int64_t>(axis));
  }
  if (selection.axes.empty())
    return invalid("'{0}' must hold a tensor", name);
  // The points stand where the indexed axes stood, unless those lie apart.
  ArrayRef<int64_t> axes = selection.axes;
  if (axes.back() - axes.front() + 1 == std::ssize(axes))
    selection.at = axes.front();
  selection.slotOf = [=, sizes = Shape(whole)](Idxs point) {
    IdxList slot;
    for (auto [index, size] : llvm::zip(list, sizes))
      if (index)
        slot.push_back(checked(index.broadcast(point), name, size));
    return slot;
  };
  return validated(std::move(selection), name);
}
