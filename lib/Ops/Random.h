// Random numbers as pure functions of a seed and a position. They fuse like any
// other arithmetic, and a backward pass can compute them again.

#ifndef KB_LIB_OPS_RANDOM_H
#define KB_LIB_OPS_RANDOM_H

#include "Definition.h"

namespace kb::ops {

/// Philox2x32-10, which gives 64 random bits for each counter. Its wider
/// sibling costs as much for each bit, but a thread that holds tensor-core
/// fragments has too few neighbouring elements to use 128 bits.
///
/// Neighbours share a block by having one counter. The emitter computes a block
/// once for all of a thread's elements whose counters it can prove equal.
class Philox {
public:
  struct Block {
    /// Two u32.
    Val first, second;
  };

  /// From the tensor `seed`: three i32, which are the key and the two words
  /// that are added to those of each counter. All counters will be below
  /// the number of elements of `shape`.
  static Expected<Philox> seededBy(const Call &call, ArrayRef<int64_t> shape);

  Block block(const Idx &counter) const;

  /// True with the probability `p`. Four draws share a `counter`, and `row` and
  /// `column`, each 0 or 1, tell them apart.
  Val chance(double p, const Idx &counter, const Idx &row,
             const Idx &column) const;

private:
  Philox(Tensor seed, bool isLong) : seed(seed), isLong(isLong) {}

  Tensor seed;
  /// Whether a counter may need its second word.
  bool isLong;
};

/// Refuses a number outside [0, 1].
Expected<double> probability(const Call &call, StringRef name);

/// What dropout multiplies the elements that it keeps by.
inline double dropoutScale(double p) { return p == 1 ? 0 : 1 / (1 - p); }

void registerRandom(Registry &registry);

} // namespace kb::ops

#endif // KB_LIB_OPS_RANDOM_H
