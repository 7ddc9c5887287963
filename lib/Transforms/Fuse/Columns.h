// A batch norm's rows are columns in memory once its image has channels last.
// A block must then take many of them to read whole sectors.

#ifndef KB_LIB_TRANSFORMS_FUSE_COLUMNS_H
#define KB_LIB_TRANSFORMS_FUSE_COLUMNS_H

#include "kb/Analysis/KernelParts.h"

namespace kb {

bool readsColumns(ReduceOp reduce);

/// Whether `reduce` fills a GPU only if blocks split its columns.
bool hasFewLongColumns(ReduceOp reduce);

/// Whether enough clusters can hold its columns in registers to walk them
/// again.
bool fitsInClusters(ReduceOp reduce);

/// Whether `map` reads a tensor so often that its threads should take strips of
/// overlapping windows. Those of a reduction of columns cannot.
bool hasLargeWindow(MapOp map);

/// Whether the last of `parts`, if the graph returns it, would write as columns
/// the rows that a reduction reads as they lie: a sector for each element.
bool turnsRows(const KernelParts &parts);

} // namespace kb

#endif // KB_LIB_TRANSFORMS_FUSE_COLUMNS_H
