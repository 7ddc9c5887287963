// Limits that inputs of several kinds share. docs/limits.md lists them all.

#ifndef KB_SUPPORT_LIMITS_H
#define KB_SUPPORT_LIMITS_H

#include <cstddef>

namespace kb {

constexpr size_t kMaxFileBytes = size_t(64) << 20;
/// Of a graph; and also its inputs, and the operands of one node.
constexpr size_t kMaxNodes = 100000;

} // namespace kb

#endif // KB_SUPPORT_LIMITS_H
