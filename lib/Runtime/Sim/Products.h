// The arithmetic of one tensor-core instruction.

#ifndef KB_RUNTIME_SIM_PRODUCTS_H
#define KB_RUNTIME_SIM_PRODUCTS_H

#include "kb/Program/SimAbi.h"

#include <array>
#include <cstddef>

namespace kb::sim {

/// 8 rows of A or columns of B, by up to 32 terms: element (x, k) is at 8k + x.
using Panel = std::array<float, size_t(8) * 32>;
/// 8 x 8 sums of f32 or i32, row by row.
using SumBits = std::array<uint32_t, 64>;

void addProducts(SimMmaType type, const Panel &a, const Panel &b,
                 SumBits &sums);

} // namespace kb::sim

#endif // KB_RUNTIME_SIM_PRODUCTS_H
