// Which sizes of a graph can be made smaller, and how the others follow.

#ifndef KB_LIB_WORKLOAD_SIZES_H
#define KB_LIB_WORKLOAD_SIZES_H

#include "CallView.h"

#include <functional>

namespace kb::reader {

/// It may lose any multiple of `step`.
struct FreeSize {
  int64_t value = 0;
  int64_t step = 1;
  /// Never 1, which would broadcast and make a stride meaningless.
  int64_t least = 2;
};

struct SizeModel {
  std::vector<FreeSize> sizes;
  /// The graph whose free sizes have these values. It leaves strides alone.
  std::function<Graph(ArrayRef<int64_t>)> resize;
};

/// For a graph that is one legal convolution, and outlives the model. Sizes
/// that decide alignment keep their remainders modulo `period`.
std::optional<SizeModel> modelOfConvolution(const Graph &graph, int64_t period);

/// In `twin`, equal sizes of `original` were changed alike. This mends those
/// that follow from others by more than equality. It leaves strides alone.
void mendSizes(const Graph &original, Graph &twin);

} // namespace kb::reader

#endif // KB_LIB_WORKLOAD_SIZES_H
