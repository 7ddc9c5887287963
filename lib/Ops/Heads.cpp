#include "Heads.h"
#include "Movement.h"
#include "RowView.h"

#include "kb/Analysis/Chain.h"

#include <cmath>

using namespace kb;
using namespace kb::ops;

static int64_t sharingOf(const Heads &heads) {
  return heads.query.size(1) / heads.key.size(1);
}

/// The product of each row of `ofQueries` with each row of `ofKeys`.
static Tensor pairs(const Heads &heads, const Tensor &ofQueries,
                    const Tensor &ofKeys) {
  return sum(heads.scoreShape(), ofKeys.size(3), heads.wide(),
             [&](Idxs i, Idxs d) {
               return ofQueries({i[0], i[1], i[2], d[0]}) *
                      ofKeys({i[0], i[1] / sharingOf(heads), i[3], d[0]});
             });
}

static Tensor rounded(const Tensor &sums, double factor, DType dtype) {
  return factor == 1 ? convert(sums, dtype)
                     : map(sums.shape(), dtype,
                           [&](Idxs i) { return sums(i) * factor; });
}

/// For each query, the rows of `ofKeys` added up with its `weights`.
static Tensor overKeys(const Heads &heads, const Tensor &weights,
                       const Tensor &ofKeys, double factor = 1) {
  DType dtype = heads.query.dtype();
  Tensor sums =
      sum(splice(weights.shape(), 3, 1, ofKeys.size(3)), weights.size(3), dtype,
          [&](Idxs i, Idxs k) {
            return weights({i[0], i[1], i[2], k[0]}) *
                   ofKeys({i[0], i[1] / sharingOf(heads), k[0], i[3]});
          });
  return rounded(sums, factor, dtype);
}

/// For each key, the rows of `ofQueries` added up with its `weights`.
static Tensor overQueries(const Heads &heads, const Tensor &weights,
                          const Tensor &ofQueries, double factor = 1) {
  DType dtype = heads.query.dtype();
  int64_t sharing = sharingOf(heads);
  Tensor sums = sum(splice(heads.key.shape(), 3, 1, ofQueries.size(3)),
                    {sharing, weights.size(2)}, dtype, [&](Idxs i, Idxs k) {
                      Idx head = i[1] * sharing + k[0];
                      return weights({i[0], head, k[1], i[2]}) *
                             ofQueries({i[0], head, k[1], i[3]});
                    });
  return rounded(sums, factor, dtype);
}

/// `x` after the dropout of the weight at `i`.
///
/// Queries q and q + 8 share a counter at keys k and k + 8. In a 16x16 tile of
/// tensor-core fragments one thread holds all four, and it does so too in the
/// transposed tile that the gradients of keys and values take.
static Val dropped(const Heads &heads, Idxs i, const Val &x) {
  if (!heads.dropout)
    return x;
  auto pairOf = [](const Idx &place) { return place / 16 * 8 + place % 8; };
  Idx counter =
      flatten({i[0], i[1], pairOf(i[2]), pairOf(i[3])}, heads.scoreShape());
  auto [philox, p] = *heads.dropout;
  Val keeps = philox.chance(1 - p, counter, i[2] / 8 % 2, i[3] / 8 % 2);
  return x * select(keeps, constant(dropoutScale(p), heads.wide()), 0);
}

double Heads::scaleOf(const Call &call) const {
  return call.real("scale", 1 / std::sqrt(static_cast<double>(query.size(3))));
}

Tensor Heads::dots() const { return pairs(*this, query, key); }

Heads::Attended Heads::attend(const Tensor &logits, bool wantsLogSumExp) const {
  RowView rows(logits.shape(), 3);
  Softmax softmax(rows, logits, Softmax::Scale::Linear);
  auto isBlind = [&](Idxs row) {
    return softmax.greatest(row) == lowest(wide());
  };
  // So few keys gain nothing from tensor cores, nor do their errors average
  // out.
  DType dtype = FormChooser::current().prefers(key.size(2) < kShortestStream)
                    ? wide()
                    : query.dtype();
  Tensor weights = rows.perElement(dtype, [&](const Element &e) {
    return select(isBlind(e.row), 0, dropped(*this, e.at, softmax(e)));
  });
  Tensor output = overKeys(*this, weights, value);
  if (!wantsLogSumExp)
    return {weights, output};
  Tensor totals = rows.reduce(Combiner::Add, wide(), [&](const Element &e) {
    return exp(logits(e.at) - softmax.greatest(e.row));
  });
  Tensor logs = rows.perRow(wide(), [&](Idxs row) {
    return select(isBlind(row), 0, log(totals(row)) + softmax.greatest(row));
  });
  return {weights, output, rows.result(logs, wide(), false)};
}

Tensors Heads::gradients(const Tensor &logits, double scale,
                         const Attended &saved, const Tensor &gradient,
                         bool wantsLogits) const {
  auto weight = [&](Idxs i) {
    return exp(logits(i) - saved.logSumExp(i.drop_back()));
  };
  Tensor weights = map(logits.shape(), query.dtype(),
                       [&](Idxs i) { return dropped(*this, i, weight(i)); });
  Tensor ofWeights = pairs(*this, gradient, value);
  // A query's sum of weight times `ofWeights`, which is cheaper to take here.
  Tensor means =
      sum(saved.logSumExp.shape(), value.size(3), wide(), [&](Idxs i, Idxs d) {
        IdxList at = splice(i, 3, 0, d[0]);
        return gradient(at) * saved.output(at);
      });
  if (wantsLogits) {
    // The scores' gradient is stored, so it serves the products too.
    Tensor ofLogits = map(logits.shape(), query.dtype(), [&](Idxs i) {
      Val ofWeight = dropped(*this, i, ofWeights(i));
      return (dropout ? weight(i) : weights(i)) *
             (ofWeight - means(i.drop_back()));
    });
    return {overKeys(*this, ofLogits, key, scale),
            overQueries(*this, ofLogits, query, scale),
            overQueries(*this, weights, gradient), ofLogits};
  }
  Tensor ofDots = map(logits.shape(), query.dtype(), [&](Idxs i) {
    Val ofWeight = dropped(*this, i, ofWeights(i));
    return weight(i) * (ofWeight - means(i.drop_back())) * scale;
  });
  return {overKeys(*this, ofDots, key), overQueries(*this, ofDots, query),
          overQueries(*this, weights, gradient)};
}
