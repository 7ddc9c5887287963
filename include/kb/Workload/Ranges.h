// A case whose axes vary, and the fixed cases that it stands for.

#ifndef KB_WORKLOAD_RANGES_H
#define KB_WORKLOAD_RANGES_H

#include "kb/Workload/Workload.h"

namespace kb {

/// Axes of inputs that all have one size.
struct AxisRange {
  /// "INPUT.AXIS,...=LOW:HIGH", and optionally ":MULTIPLE". An input goes by
  /// its name or its place.
  static Expected<AxisRange> parse(StringRef text);

  std::string text;
  std::vector<std::pair<std::string, unsigned>> axes;
  SizeRange values;
};

/// Inputs that change keep the order of their axes in memory, and have no gaps.
/// The workload then has no module yet, and declares no outputs or metrics.
Error addRanges(Workload &workload, ArrayRef<AxisRange> ranges);

/// The graph with these values of its sizes, none of which then varies.
Expected<Graph> graphAt(Graph graph, ArrayRef<int64_t> values);

} // namespace kb

#endif // KB_WORKLOAD_RANGES_H
