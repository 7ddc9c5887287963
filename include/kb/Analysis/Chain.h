// A chain is products, maps of them, reductions of their rows and second
// products, which one kernel computes without storing anything of the first
// products' size. Attention is one. With rows `i` and a streamed axis `j`:
//
//   s[i, j] = contract over d: q[i, d] times k[j, d]           a first product
//   v[i, j] = j <= i                                           visible
//   x[i, j] = v[i, j] ? s[i, j] : -inf                         scores
//   m[i]    = max over j: x[i, j]                              maximum
//   e[i, j] = exp((x[i, j] - max(m[i], -FLT_MAX)) * 0.125)     exponentials
//   l[i]    = add over j: e[i, j]                              a reduction
//   o[i, n] = contract over j: f16(e[i, j]) times w[j, n]      a second product
//   y[i, n] = f16(o[i, n] / l[i])                              its epilogue
//
// These are plain primitives, so the reference and the checks need not know of
// chains. Every part is optional but a first product and something that sums
// over `j`. `i` and `j` may each be several axes.

#ifndef KB_ANALYSIS_CHAIN_H
#define KB_ANALYSIS_CHAIN_H

#include "kb/Analysis/Access.h"

namespace kb {

/// What reads an anchor one-to-one, in its kernel.
struct Consumer {
  /// A map or a scatter.
  Operation *op;
  Attachment attachment;
};

/// The deepest first product, and the most columns of all second products,
/// whose operands and accumulators a block holds.
constexpr int64_t kLargestChainWidth = 256;
/// The fewest terms of a second product that are worth a chain.
constexpr int64_t kShortestStream = 8;

/// What a reduction combines, or a second product multiplies, at each point.
struct ChainTerm {
  /// In its primitive's body, before any mask and rounding.
  Value value;
  Combiner combiner = Combiner::Add;
  /// Whether it is the exponential, or that times something. Its sum then
  /// changes in proportion when the maximum does.
  bool isScaled = false;
  /// Whether it is the exponential itself, which the scores' mask makes 0.
  bool isExponential = false;
};

struct Chain {
  /// Null unless `ops`, which are in order, have the form above.
  static std::optional<Chain> match(ArrayRef<Operation *> ops);

  /// Tiles cut the last axis of `stream`.
  Shape rows, stream;
  /// The left operand is of the rows, and the right one is streamed.
  SmallVector<ContractOp, 2> firsts;
  /// Where it is false, every term is its combiner's identity.
  MapOp visible;

  /// These are all there or all null. `score` is before the mask.
  MapOp scores, exponentials;
  ReduceOp maximum;
  Value score;
  double scale = 1;

  SmallVector<ReduceOp, 2> reductions;
  SmallVector<ContractOp, 2> seconds;
  /// For each of `reductions`, and then each of `seconds`.
  SmallVector<ChainTerm, 4> terms;
  /// For each second product.
  SmallVector<SmallVector<Consumer, 2>, 2> epilogues;
  /// Maps whose domain is `rows`.
  SmallVector<MapOp, 2> rowMaps;
};

/// A conjunct of a condition, by what it says of the axis `j` in one row.
struct Condition {
  enum class Kind : uint8_t {
    Bound,   ///< A comparison of `slope * j` plus something of the row.
    Flagged, ///< It holds everywhere in a row whose `flag` is set.
    Other,
  };
  Kind kind = Kind::Other;
  Value value, flag;
  int64_t slope = 0;

  /// For a bound whose two sides differ by `d` at `j = 0`: whether it gives the
  /// first `j` or the end, which is `-slope * d + offset()`.
  bool isLower() const;
  int64_t offset() const;
};

/// The body's first `rank` arguments are the row, and `j` is a later one.
SmallVector<Condition> conditionsOf(Value condition, size_t rank,
                                    mlir::BlockArgument j);

/// The share of a chain's points that bounds on indices leave visible.
double visibleShareOf(const Chain &chain);

} // namespace kb

#endif // KB_ANALYSIS_CHAIN_H
