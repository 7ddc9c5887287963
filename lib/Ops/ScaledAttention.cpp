// aten's scaled dot-product attention and its gradient.

#include "Heads.h"
#include "Movement.h"

using namespace kb;
using namespace kb::ops;

static Expected<Heads> headsOf(const Call &call) {
  KB_ASSIGN(double p, probability(call, "dropout_p"));
  if (p != 0 && !call.has("seed"))
    return unsupported(
        "'dropout_p' is not 0, and random numbers need a 'seed'");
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
  if (p == 0)
    return Heads{query, key, value};
  // Counters cover whole tiles.
  shape[2] += 15;
  shape[3] += 15;
  KB_ASSIGN(Philox philox, Philox::seededBy(call, shape));
  return Heads{query, key, value, Heads::Dropout{philox, p}};
}

/// The scaled scores, with minus infinity for a key that is hidden.
static Tensor logitsOf(const Call &call, const Heads &heads) {
  Tensor dots = heads.dots(), mask = call.tensor("attn_mask");
  return map(dots.shape(), heads.wide(), [&](Idxs i) {
    Val score = dots(i) * heads.scaleOf(call), hidden = lowest(heads.wide());
    if (mask && mask.dtype() == DType::Bool)
      score = select(mask.broadcast(i), score, hidden);
    else if (mask)
      score = score + mask.broadcast(i).to(heads.wide());
    return call.flag("is_causal") ? select(i[3] <= i[2], score, hidden) : score;
  });
}

static Expected<Tensors> attention(const Call &call) {
  KB_ASSIGN(Heads heads, headsOf(call));
  bool wantsLogSumExp = call.wanted.size() != 1;
  Heads::Attended attended =
      heads.attend(logitsOf(call, heads), wantsLogSumExp);
  if (!wantsLogSumExp)
    return Tensors{attended.output};
  return Tensors{attended.output, attended.logSumExp};
}

static Expected<Tensors> attentionGradient(const Call &call, bool wantsScores) {
  KB_ASSIGN(Heads heads, headsOf(call));
  Shape queries = splice(heads.scoreShape(), 3, 1);
  for (StringRef name : {"grad_out", "out"}) {
    KB_TRY(call.requireType(name, heads.query.dtype()));
    KB_TRY(call.requireShape(name, splice(queries, 3, 0, heads.value.size(3))));
  }
  KB_TRY(call.requireFloat("logsumexp"));
  KB_TRY(call.requireShape("logsumexp", queries));
  return heads.gradients(logitsOf(call, heads), heads.scaleOf(call),
                         {{}, call.tensor("out"), call.tensor("logsumexp")},
                         call.tensor("grad_out"), wantsScores);
}

// PyTorch has a pair of these for each of its kernels. The CPU's has no
// arguments that concern only the kernel.
void ops::registerScaledAttention(Registry &registry) {
  std::string name = "aten._scaled_dot_product_flash_attention_for_cpu";
  std::string options = "dropout_p: float?, is_causal: int?, attn_mask?, "
                        "scale: float?, seed? -> ";
  registry.add(name, "query, key, value, " + options + "output, logsumexp",
               attention);
  std::string gradients = "grad_out, query, key, value, out, logsumexp, " +
                          options + "grad_query, grad_key, grad_value";
  registry.add(name + "_backward", gradients, [](const Call &call) {
    return attentionGradient(call, /*wantsScores=*/false);
  });
  // For a mask that is learnt.
  registry.add(name + "_backward.scores", gradients + ", grad_scores",
               [](const Call &call) {
                 return attentionGradient(call, /*wantsScores=*/true);
               });
}
