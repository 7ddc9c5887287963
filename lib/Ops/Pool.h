// The windows of a pooling operator, from its attributes.

#ifndef KB_LIB_OPS_POOL_H
#define KB_LIB_OPS_POOL_H

#include "Definition.h"
#include "WindowAxis.h"

namespace kb::ops {

/// The `auto_pad` and `pads` of ONNX's pools and convolutions.
struct OnnxPadding {
  static Expected<OnnxPadding> of(const Call &call, size_t imageRank);

  StringRef mode;
  /// Before each axis, then after each.
  Shape pads;
};

/// Refuses an empty list, as aten does. One that is left out passes.
Error requireEntries(const Call &call, ArrayRef<StringRef> names);

/// Windows over the last axes of `x`, which are its image.
struct Pool {
  static Expected<Pool> ofOnnx(const Call &call);
  static Expected<Pool> ofAten(const Call &call, size_t imageRank);

  ArrayRef<int64_t> image() const { return x.shape().take_back(axes.size()); }
  /// The last of the indices of a pixel or a window.
  Idxs inImage(Idxs at) const { return at.take_back(axes.size()); }

  /// The indices of a pixel or a window, which hold only if it `exists`.
  struct Place {
    IdxList at;
    Val exists;
  };
  /// The pixel under a tap, of `taps`.
  Place pixelUnder(Idxs window, Idxs tap) const;
  /// The `n`-th window that lies on a pixel, of `windowsOnPixel`.
  Place windowOn(Idxs pixel, Idxs n) const;
  /// Whether one of the window's taps lies on a pixel of its image.
  Val covers(Idxs window, Idxs pixelInImage) const;
  /// Dilated taps may all miss the image.
  Val hasPixel(Idxs window) const;
  /// One over the number of a window's taps that lie on the image, or on the
  /// image and its padding.
  Val shareOfTap(Idxs window, bool countsPadding) const;

  Tensor x;
  SmallVector<WindowAxis> axes;
  Shape padsAfter;
  /// That of the result.
  Shape shape;
  Shape taps, windowsOnPixel;
};

} // namespace kb::ops

#endif // KB_LIB_OPS_POOL_H
