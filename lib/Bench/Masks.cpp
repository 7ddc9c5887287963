// Attention masks a score by adding -10,000 or the type's lowest value. If such
// elements counted towards the size of a result, its tolerance would be larger
// than every score that matters.

#include "TestData.h"

#include <cmath>

using namespace kb;
using namespace kb::bench;

/// A mask of -10,000 may have been scaled as the scores were.
static constexpr double kSmallestMask = 512;

Expected<Summary> TestData::withoutMasks(Station &station,
                                         const TestProblem &problem,
                                         size_t output) const {
  TensorSpec view = problem.output(output).spec;
  view.shape = shapes[output];
  KB_ASSIGN(Summary all,
            station.summarize(withinShape(problem.output(output), view.shape),
                              view.dtype, want.spans[output]));
  if (all.maxAbs < kSmallestMask)
    return all;
  KB_ASSIGN(std::string elements,
            downloadElements(station.device(), view, want.spans[output]));
  Summary rest;
  for (size_t at = 0; at < elements.size(); at += byteWidth(view.dtype)) {
    double value = decodeElement(view.dtype, &elements[at]);
    double size = std::abs(value);
    if (!std::isfinite(value) || value < -all.maxAbs / 4)
      continue;
    // Masks stand far apart from the rest.
    if (size > all.maxAbs / 16)
      return all;
    ++rest.finite;
    rest.sumOfSquares += size * size;
    rest.maxAbs = std::max(rest.maxAbs, size);
  }
  return rest.maxAbs > 0 ? rest : all;
}
