// Which elements each kind of normalisation takes together. The operators and
// their gradients share these, and the checks of their inputs.

#ifndef KB_LIB_OPS_NORMS_H
#define KB_LIB_OPS_NORMS_H

#include "RowView.h"

namespace kb::ops {

/// A row for each channel of the floats `input`. Each of `perChannel` that is
/// given must hold a float for each.
Expected<RowView> channelRows(const Call &call, StringRef input,
                              ArrayRef<StringRef> perChannel);

/// The rows along aten's `normalized_shape`, which `weight` and `bias` have.
Expected<RowView> layerRows(const Call &call);

/// A row for each sample and group of channels, in a tensor of the shape
/// [samples, groups, channels of a group, pixels].
Expected<RowView> groupRows(const Call &call, StringRef input,
                            ArrayRef<StringRef> perChannel,
                            StringRef groupsName);
/// Those rows, for aten's `N`, `C`, `HxW` and `group`.
Expected<RowView> atenGroupRows(const Call &call);

} // namespace kb::ops

#endif // KB_LIB_OPS_NORMS_H
