// How a kernel on the simulator prints. Code for a GPU leaves the calls out.

#ifndef KB_PROGRAM_SIMPRINT_H
#define KB_PROGRAM_SIMPRINT_H

#include <cstdint>

namespace kb {

/// `void (SimPiece, uint64_t bits)`: adds a piece to the thread's line.
constexpr const char *kSimPrintHook = "kb_sim_print";

enum class SimPiece : uint32_t {
  Text,    ///< Up to 8 characters, from the lowest byte to the first zero.
  Integer, ///< Signed.
  Float,   ///< The bits of a double that a float holds.
  Double,
  End, ///< Writes the line to standard error.
};

} // namespace kb

#endif // KB_PROGRAM_SIMPRINT_H
