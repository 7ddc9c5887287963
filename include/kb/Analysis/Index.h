// Integer expressions that simplify themselves, using the ranges of their
// variables. With t in [0, 256) and b in [0, 8), and x = 1024 * b + 4 * t + 1:
//
//   x / 4           is 256 * b + t
//   x % 1024        is 4 * t + 1
//   x / 48          is (256 * b + t) / 12, the same for the next two elements
//   48 * (x / 48) + x % 48   recombines to x
//
// That is how a schedule learns that neighbouring elements share a guard, lie
// side by side in memory, and need no division.

#ifndef KB_ANALYSIS_INDEX_H
#define KB_ANALYSIS_INDEX_H

#include "kb/Support/Tensor.h"

#include <deque>
#include <map>
#include <vector>

namespace kb {

/// Both ends belong to it. Ends saturate at `kUnbounded`.
struct Interval {
  static constexpr int64_t kUnbounded = int64_t(1) << 62;
  int64_t min = -kUnbounded;
  int64_t max = kUnbounded;

  Interval operator+(Interval other) const;
  Interval operator*(int64_t factor) const;
  Interval floorDiv(int64_t divisor) const;
  bool within(int64_t low, int64_t high) const {
    return min >= low && max <= high;
  }
};

struct Atom;

/// A constant plus a sum of multiples of atoms. `/` rounds down and `%` is
/// never negative; both take positive constants.
class Index {
public:
  struct Term {
    const Atom *atom;
    int64_t factor;
    bool operator==(const Term &) const = default;
  };

  Index(int64_t constant = 0) : offset(constant) {}
  explicit Index(const Atom &atom) : termList{{&atom, 1}} {}

  ArrayRef<Term> terms() const { return termList; }
  int64_t constant() const { return offset; }
  bool isConstant() const { return termList.empty(); }
  /// All but the constant.
  Index variablePart() const { return *this - offset; }
  Interval range() const;
  /// The greatest common divisor of the terms' factors; 0 with no terms.
  int64_t commonFactor() const;
  bool isMultipleOf(int64_t divisor) const;
  /// Whether there is no division or remainder in it.
  bool isLinear() const;
  /// The factor of `variable`, which is one atom, outside any division.
  int64_t factorOf(const Index &variable) const;
  bool dependsOn(const Index &variable) const;

  /// An equal expression in which quotients and remainders of one dividend are
  /// put back together, where that saves any.
  Index recombined() const;

  friend Index operator+(const Index &a, const Index &b);
  friend Index operator-(const Index &a, const Index &b) { return a + b * -1; }
  Index operator*(int64_t factor) const;
  Index operator/(int64_t divisor) const;
  Index operator%(int64_t divisor) const;
  bool operator==(const Index &) const = default;

private:
  SmallVector<Term, 4> termList; // In the order of the atoms' numbers.
  int64_t offset = 0;
};

using Indices = SmallVector<Index, 2>;

class IndexPool;

struct Atom {
  enum class Kind : uint8_t { Variable, Quotient, Remainder };
  Kind kind;
  /// The order of creation, so that the output does not depend on addresses.
  unsigned number;
  Interval range;
  Index dividend;
  int64_t divisor;
  IndexPool *pool;
};

/// Owns atoms, so that equal ones are one object.
class IndexPool {
public:
  IndexPool() = default;
  IndexPool(const IndexPool &) = delete;
  IndexPool &operator=(const IndexPool &) = delete;

  /// A new variable, or a constant if `range` has one value.
  Index variable(Interval range);
  /// A new variable in [0, size).
  Index below(int64_t size) {
    return variable({0, std::max<int64_t>(size, 1) - 1});
  }

private:
  friend class Index;
  Index divide(Atom::Kind kind, const Index &dividend, int64_t divisor);

  std::deque<Atom> atoms;
  std::map<std::vector<int64_t>, const Atom *> divisions;
};

/// A new variable for each axis.
Indices anyPointOf(ArrayRef<int64_t> shape, IndexPool &pool);

/// The row-major position of `indices`.
Index linearize(ArrayRef<Index> indices, ArrayRef<int64_t> shape);
/// The inverse. The outermost axis that is longer than 1 is not wrapped, so a
/// position past the end stays a linear function of it.
Indices delinearize(const Index &position, ArrayRef<int64_t> shape);

/// The element's address, from an index for each axis or one row-major
/// position.
Index addressOf(const TensorSpec &spec, ArrayRef<Index> indices);

} // namespace kb

#endif // KB_ANALYSIS_INDEX_H
