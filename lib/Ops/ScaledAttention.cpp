// aten's scaled dot-product attention and its gradient. As in PyTorch's fused
// kernels, scores stay in f32, and what is multiplied again is first rounded to
// the inputs' type, so that every product can use the tensor cores.

#include "ScaledAttention.h"
#include "Movement.h"
#include "RowView.h"

#include <cmath>

using namespace kb;
using namespace kb::ops;

namespace {
/// The inputs are [batch, heads, positions, size], and `shape`, that of the
/// scores, is [batch, heads, queries, keys].
struct Heads {
  Tensor query, key, value, mask;
  Shape shape;
  /// How many heads of the query have one head of the key and the value.
  int64_t sharing;
  double scale;
  bool isCausal;

  DType wide() const { return computedIn(query.dtype()); }

  /// The product of each row of `ofQueries` with each row of `ofKeys`.
  Tensor pairs(const Tensor &ofQueries, const Tensor &ofKeys) const {
    return sum(shape, ofKeys.size(3), wide(), [&](Idxs i, Idxs d) {
      return ofQueries({i[0], i[1], i[2], d[0]}) *
             ofKeys({i[0], i[1] / sharing, i[3], d[0]});
    });
  }

  /// For each query, the rows of `ofKeys` added up with its `weights`.
  Tensor overKeys(const Tensor &weights, const Tensor &ofKeys) const {
    return sum({shape[0], shape[1], shape[2], ofKeys.size(3)}, shape[3],
               query.dtype(), [&](Idxs i, Idxs k) {
                 return weights({i[0], i[1], i[2], k[0]}) *
                        ofKeys({i[0], i[1] / sharing, k[0], i[3]});
               });
  }

  /// For each key, the rows of `ofQueries` added up with its `weights`.
  Tensor overQueries(const Tensor &weights, const Tensor &ofQueries) const {
    return sum({shape[0], key.size(1), shape[3], ofQueries.size(3)},
               {sharing, shape[2]}, query.dtype(), [&](Idxs i, Idxs k) {
                 Idx head = i[1] * sharing + k[0];
                 return weights({i[0], head, k[1], i[2]}) *
                        ofQueries({i[0], head, k[1], i[3]});
               });
  }

  /// The scaled scores, with minus infinity for a key that is hidden.
  Tensor logits() const {
    Tensor dots = pairs(query, key);
    return map(shape, wide(), [&](Idxs i) {
      Val score = dots(i) * scale, hidden = lowest(wide());
      if (mask && mask.dtype() == DType::Bool)
        score = select(mask.broadcast(i), score, hidden);
      else if (mask)
        score = score + mask.broadcast(i).to(wide());
      return isCausal ? select(i[3] <= i[2], score, hidden) : score;
    });
  }
};
} // namespace

static Expected<Heads> headsOf(const Call &call) {
  if (call.real("dropout_p") != 0)
    return unsupported("'dropout_p' is not 0, which needs random numbers");
  KB_TRY(call.requireFloat("query"));
  KB_ASSIGN(Tensor query, call.tensorOfRank("query", 4));
  KB_ASSIGN(Tensor key, call.tensorOfRank("key", 4));
  KB_ASSIGN(Tensor value, call.tensorOfRank("value", 4));
  int64_t batch = query.size(0), heads = query.size(1), shared = key.size(1);
  if (shared == 0 || heads < shared || heads % shared != 0)
    return invalid("'key' has {0} heads, must have a divisor of the {1} of "
                   "'query'",
                   shared, heads);
  for (StringRef name : {"key", "value"})
    KB_TRY(call.requireType(name, query.dtype()));
  KB_TRY(call.requireShape("key", {batch, shared, key.size(2), query.size(3)}));
  KB_TRY(
      call.requireShape("value", {batch, shared, key.size(2), value.size(3)}));
  Shape shape = {batch, heads, query.size(2), key.size(2)};
  KB_TRY(checkShape("key", shape));
  KB_TRY(checkShape("value", splice(shape, 3, 1, value.size(3))));
  Tensor mask = call.tensor("attn_mask");
  if (mask && !broadcastsTo(mask.shape(), shape))
    return invalid("'attn_mask' has the shape {0}, must broadcast to {1}",
                   toString(mask.shape()), toString(shape));
  double scale =
      call.real("scale", 1 / std::sqrt(static_cast<double>(query.size(3))));
  return Heads{query, key,
               value, mask,
               shape, heads / shared,
               scale, call.flag("is_causal")};
}

/// A query that sees no key gives zeros, and a `logsumexp` of 0.
static Expected<Tensors> attention(const Call &call) {
  KB_ASSIGN(Heads heads, headsOf(call));
  DType dtype = heads.query.dtype(), wide = heads.wide();
  Tensor logits = heads.logits();
  RowView rows(heads.shape, 3);
  Softmax softmax(rows, logits, Softmax::Scale::Linear);
  auto isBlind = [&](Idxs row) {
    return softmax.greatest(row) == lowest(wide);
  };
  Tensor weights = rows.perElement(dtype, [&](const Element &e) {
    return select(isBlind(e.row), 0, softmax(e));
  });
  Tensor output = convert(heads.overKeys(weights, heads.value), dtype);
  if (call.wanted.size() == 1)
    return Tensors{output};
  Tensor totals = rows.reduce(Combiner::Add, wide, [&](const Element &e) {
    return exp(logits(e.at) - softmax.greatest(e.row));
  });
  Tensor logs = rows.perRow(wide, [&](Idxs row) {
    return select(isBlind(row), 0, log(totals(row)) + softmax.greatest(row));
  });
  return Tensors{output, rows.result(logs, wide, false)};
}

static Expected<Tensors> attentionGradient(const Call &call) {
  KB_ASSIGN(Heads heads, headsOf(call));
  DType dtype = heads.query.dtype(), wide = heads.wide();
  Shape queries = splice(heads.shape, 3, 1);
  for (StringRef name : {"grad_out", "out"}) {
    KB_TRY(call.requireType(name, dtype));
    KB_TRY(call.requireShape(name, splice(queries, 3, 0, heads.value.size(3))));
  }
  KB_TRY(call.requireFloat("logsumexp"));
  KB_TRY(call.requireShape("logsumexp", queries));
  Tensor gradient = call.tensor("grad_out"), out = call.tensor("out");
  Tensor logs = call.tensor("logsumexp"), logits = heads.logits();

  Tensor weights = map(heads.shape, dtype, [&](Idxs i) {
    return exp(logits(i) - logs(i.drop_back()));
  });
  Tensor ofWeights = heads.pairs(gradient, heads.value);
  // A query's sum of weight times `ofWeights`, which is cheaper to take here.
  Tensor means = sum(queries, out.size(3), wide, [&](Idxs i, Idxs d) {
    IdxList at = splice(i, 3, 0, d[0]);
    return gradient(at) * out(at);
  });
  Tensor ofDots = map(heads.shape, dtype, [&](Idxs i) {
    Idxs row = i.drop_back();
    return exp(logits(i) - logs(row)) * (ofWeights(i) - means(row)) *
           heads.scale;
  });
  return Tensors{convert(heads.overKeys(ofDots, heads.key), dtype),
                 convert(heads.overQueries(ofDots, heads.query), dtype),
                 convert(heads.overQueries(weights, gradient), dtype)};
}

// PyTorch has a pair of these for each of its kernels. The CPU's has no
// arguments that concern only the kernel.
void ops::registerScaledAttention(Registry &registry) {
  std::string name = "aten._scaled_dot_product_flash_attention_for_cpu";
  std::string options =
      "dropout_p: float?, is_causal: int?, attn_mask?, scale: float? -> ";
  registry.add(name, "query, key, value, " + options + "output, logsumexp",
               attention);
  registry.add(name + "_backward",
               "grad_out, query, key, value, out, logsumexp, " + options +
                   "grad_query, grad_key, grad_value",
               attentionGradient);
}
