// Which elements of a tensor an operator's indices name. A gather reads them
// and a scatter writes them, so each way of indexing is described once.

#ifndef KB_LIB_OPS_SELECTION_H
#define KB_LIB_OPS_SELECTION_H

#include "Movement.h"

namespace kb::ops {

/// Each point of `points` names a position on `axes` of the tensor: a slot. The
/// other axes are taken whole. Rows [5, 2] of an 8x3 matrix have `axes` [0] and
/// `points` [2], and the selected elements have the shape [2, 3].
struct Selection {
  /// Of the tensor.
  Shape whole;
  /// In rising order.
  Shape axes;
  Shape points;
  /// Where the axes of `points` stand among the other axes.
  int64_t at = 0;
  /// Inside a body: an index for each of `axes`, checked and clamped.
  std::function<IdxList(Idxs point)> slotOf;

  Shape slots() const { return onAxes<int64_t>(whole, true); }
  Shape rest() const { return onAxes<int64_t>(whole, false); }
  /// Of the selected elements.
  Shape shape() const { return splice(rest(), at, 0, points); }

  // Parts of an index of the selected elements.
  Idxs pointIn(Idxs i) const { return i.slice(at, points.size()); }
  IdxList restIn(Idxs i) const { return splice(i, at, std::ssize(points)); }
  /// The place in the tensor of the selected element `i`.
  IdxList placeOf(Idxs i) const;

  /// The entries for the tensor's axes that are among `axes`, or for the
  /// others.
  template <typename T>
  SmallVector<T, 6> onAxes(ArrayRef<T> list, bool among) const {
    SmallVector<T, 6> kept;
    for (auto [axis, entry] : llvm::enumerate(list))
      if (llvm::is_contained(axes, static_cast<int64_t>(axis)) == among)
        kept.push_back(entry);
    return kept;
  }
};

// In these, `name` is the parameter with the indices into a tensor of the shape
// `whole`.

/// Whole slices along one axis: Gather, `index_select`.
Expected<Selection> selectSlices(const Call &call, StringRef name,
                                 ArrayRef<int64_t> whole, int64_t axis,
                                 Negatives negatives);
/// Single elements, which differ from their index's place along one axis.
Expected<Selection> selectElements(const Call &call, StringRef name,
                                   ArrayRef<int64_t> whole, int64_t axis,
                                   Negatives negatives);
/// The last axis of the indices holds a tuple, which follows the batch's axes.
Expected<Selection> selectTuples(const Call &call, StringRef name,
                                 ArrayRef<int64_t> whole, int64_t batchRank);
/// NumPy's `x[:, a, b]`, from a list of tensors with holes.
Expected<Selection> selectByList(const Call &call, StringRef name,
                                 ArrayRef<int64_t> whole);

} // namespace kb::ops

#endif // KB_LIB_OPS_SELECTION_H
