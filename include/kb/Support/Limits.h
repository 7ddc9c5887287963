// Limits that inputs of several kinds share. docs/limits.md lists them all.

#ifndef KB_SUPPORT_LIMITS_H
#define KB_SUPPORT_LIMITS_H

#include <cstddef>

namespace kb {

constexpr size_t kMaxFileBytes = size_t(64) << 20;
/// Of a graph, and also its inputs.
constexpr size_t kMaxNodes = 100000;
/// Of one node, and also its results. A definition spells out each of them.
constexpr size_t kMaxOperands = 4096;

} // namespace kb

#endif // KB_SUPPORT_LIMITS_H
