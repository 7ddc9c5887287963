// ONNX's attention, and the rotary embedding of its inputs.

#include "Heads.h"
#include "Movement.h"
#include "RowView.h"

using namespace kb;
using namespace kb::ops;

/// An input as [batch, heads, positions, size]. One of rank 3 has its heads
/// side by side in its last axis, and `countName` says how many they are.
static Expected<Tensor> splitHeads(const Call &call, StringRef name,
                                   StringRef countName) {
  KB_TRY(call.requireFloat(name));
  Tensor x = call.tensor(name);
  if (x.rank() == 4)
    return x;
  if (x.rank() != 3)
    return invalid("'{0}' has the shape {1}, must have rank 3 or 4", name,
                   toString(x.shape()));
  int64_t heads = call.integer(countName);
  if (heads < 1 || heads > INT32_MAX || x.size(2) % heads != 0)
    return invalid("'{0}' is {1}, must divide the last size of '{2}', {3}",
                   countName, heads, name, x.size(2));
  int64_t size = x.size(2) / heads;
  return map({x.size(0), heads, x.size(1), size}, x.dtype(),
             [&](Idxs i) { return x({i[0], i[2], i[1] * size + i[3]}); });
}

/// A map over [batch, heads, positions, size], in the layout of `like`.
static Tensor joinHeads(const Tensor &like, ArrayRef<int64_t> shape,
                        function_ref<Val(Idxs)> body) {
  if (like.rank() == 4)
    return map(shape, like.dtype(), body);
  Tensor joined = map({shape[0], shape[2], shape[1], shape[3]}, like.dtype(),
                      [&](Idxs i) { return body({i[0], i[2], i[1], i[3]}); });
  return withShape(joined, {shape[0], shape[2], product({shape[1], shape[3]})});
}

/// The angles must be a table that `position_ids` picks from, or else be given
/// for each position.
static Error checkAngles(const Call &call, const Tensor &x, int64_t pairs) {
  Shape positions = {x.size(0), x.size(2)}, angles = positions;
  KB_TRY(call.requireInteger("position_ids"));
  KB_TRY(call.requireShape("position_ids", positions));
  if (call.has("position_ids")) {
    KB_ASSIGN(Tensor table, call.tensorOfRank("cos_cache", 2));
    if (table.size(0) == 0)
      return invalid("'cos_cache' is empty, must have a row for each position");
    angles = {table.size(0)};
  }
  angles.push_back(pairs);
  for (StringRef name : {"cos_cache", "sin_cache"}) {
    KB_TRY(call.requireType(name, x.dtype()));
    KB_TRY(call.requireShape(name, angles));
  }
  return Error::success();
}

static Expected<Tensors> rotaryEmbedding(const Call &call) {
  KB_ASSIGN(Tensor x, splitHeads(call, "X", "num_heads"));
  int64_t turned = call.integer("rotary_embedding_dim");
  turned = turned == 0 ? x.size(3) : turned;
  if (turned < 2 || turned > x.size(3) || turned % 2 != 0)
    return invalid("'rotary_embedding_dim' is {0}, must be even and in [2, "
                   "{1}], the size of a head",
                   turned, x.size(3));
  int64_t pairs = turned / 2;
  KB_TRY(checkAngles(call, x, pairs));
  Tensor cosines = call.tensor("cos_cache"), sines = call.tensor("sin_cache");
  Tensor ids = call.tensor("position_ids");
  bool isInterleaved = call.flag("interleaved");
  return Tensors{joinHeads(call.tensor("X"), x.shape(), [&](Idxs i) {
    Idx d = i[3] % turned;
    Idx pair = isInterleaved ? d / 2 : d % pairs;
    Idx side = isInterleaved ? d % 2 : d / pairs;
    Idx partner =
        isInterleaved ? pair * 2 + 1 - side : pair + pairs - side * pairs;
    IdxList angle = {i[0], i[2]};
    if (ids)
      angle = {checkedIndex(ids(angle), cosines.size(0),
                            "'position_ids' holds a position outside "
                            "'cos_cache'",
                            Negatives::Refuse)};
    angle.push_back(pair);
    Val cross = x({i[0], i[1], i[2], partner}) * sines(angle);
    Val rotated = x(i) * cosines(angle) + select(side == 0, -cross, cross);
    return select(inside(i[3], turned), rotated, x(i).wide());
  })};
}

/// The keys or the values, after those of the past.
static Expected<Tensor> withPast(const Call &call, StringRef name,
                                 StringRef pastName) {
  KB_TRY(call.requireType(name, call.tensor("Q").dtype()));
  KB_ASSIGN(Tensor x, splitHeads(call, name, "kv_num_heads"));
  if (!call.has(pastName))
    return x;
  KB_ASSIGN(Tensor past, call.tensorOfRank(pastName, 4));
  Shape shape(x.shape());
  shape[2] = past.size(2);
  KB_TRY(call.requireType(pastName, x.dtype()));
  KB_TRY(call.requireShape(pastName, shape));
  shape[2] += x.size(2);
  return map(shape, x.dtype(), [&](Idxs i) {
    Val isPast = i[2] < past.size(2);
    return past.where(
        isPast, i, x.where(!isPast, {i[0], i[1], i[2] - past.size(2), i[3]}));
  });
}

static Error checkHeads(const Tensor &q, const Tensor &k, const Tensor &v) {
  if (k.size(0) != q.size(0) || k.size(3) != q.size(3) || k.size(1) == 0 ||
      q.size(1) < k.size(1) || q.size(1) % k.size(1) != 0)
    return invalid("'K' has heads of the shape {0}, which do not fit the {1} "
                   "of 'Q'",
                   toString(k.shape()), toString(q.shape()));
  if (v.shape().drop_back() != k.shape().drop_back())
    return invalid("'V' has heads of the shape {0}, which do not fit the {1} "
                   "of 'K'",
                   toString(v.shape()), toString(k.shape()));
  return Error::success();
}

/// `scores` is [batch, heads, queries, keys].
static Error checkMasks(const Call &call, ArrayRef<int64_t> scores) {
  if (call.has("nonpad_kv_seqlen") && call.has("past_key"))
    return invalid("'nonpad_kv_seqlen' must not be given with 'past_key'");
  KB_TRY(call.requireInteger("nonpad_kv_seqlen"));
  KB_TRY(call.requireShape("nonpad_kv_seqlen", scores[0]));
  for (StringRef name : {"left_window_size", "right_window_size"})
    if (call.integer(name, -1) < -1)
      return invalid("'{0}' is {1}, must be at least -1", name,
                     call.integer(name));
  Tensor mask = call.tensor("attn_mask");
  if (mask && (mask.rank() == 0 || mask.size(-1) > scores[3] ||
               broadcastShapes(scores.drop_back(), mask.shape().drop_back()) !=
                   Shape(scores.drop_back())))
    return invalid("'attn_mask' has the shape {0}, must broadcast to {1}",
                   toString(mask.shape()), toString(scores));
  return Error::success();
}

/// Whether a query may see a key, by their positions alone. The last query is
/// level with the last key that is no padding.
static Val isVisible(const Call &call, Idxs i, ArrayRef<int64_t> scores) {
  int64_t left = call.integer("left_window_size", -1);
  int64_t right =
      call.flag("is_causal") ? 0 : call.integer("right_window_size", -1);
  Val visible = always();
  if (Tensor lengths = call.tensor("nonpad_kv_seqlen")) {
    Val length = lengths(i[0]).to(DType::I64);
    Val behind = (i[2] - i[3] - scores[2]).to(DType::I64) + length;
    visible = i[3].to(DType::I64) < length;
    if (left >= 0)
      visible = visible && behind <= left;
    return right < 0 ? visible : visible && behind >= -right;
  }
  Tensor past = call.tensor("past_key");
  Idx behind = i[2] + (past ? past.size(2) : 0) - i[3];
  int64_t widest = scores[2] + scores[3];
  if (left >= 0 && left < widest)
    visible = behind <= left;
  return right < 0 || right >= widest ? visible : visible && behind >= -right;
}

/// A score with the masks applied. Keys past the end of `attn_mask` are hidden.
static Val masked(const Call &call, Val score, Idxs i,
                  ArrayRef<int64_t> scores) {
  Val visible = isVisible(call, i, scores), hidden = lowest(score.dtype);
  Tensor mask = call.tensor("attn_mask");
  if (!mask)
    return select(visible, score, hidden);
  IdxList at(i.take_back(mask.rank()));
  for (auto [index, size] : llvm::zip(at, mask.shape().drop_back()))
    if (size == 1)
      index = 0;
  Val isGiven = inside(i[3], mask.size(-1));
  Val entry = mask.where(isGiven, at);
  if (mask.dtype() == DType::Bool)
    return select(visible && entry, score, hidden);
  entry = entry.to(score.dtype);
  return select(visible && isGiven && entry != hidden, score + entry, hidden);
}

/// The stages before the softmax that `qk_matmul_output_mode` picks from: the
/// scaled scores, those capped, and those masked.
static Tensors scoreStages(const Call &call, const Heads &heads) {
  Tensor dots = heads.dots();
  Shape shape = heads.scoreShape();
  DType wide = heads.wide();
  double scale = heads.scaleOf(call), cap = call.real("softcap");
  Tensor scores = map(shape, wide, [&](Idxs i) { return dots(i) * scale; });
  Tensor capped = map(shape, wide, [&](Idxs i) {
    return cap > 0 ? tanh(scores(i) / cap) * cap : scores(i);
  });
  return {scores, capped, map(shape, wide, [&](Idxs i) {
            return masked(call, capped(i), i, shape);
          })};
}

static Expected<Tensors> attention(const Call &call) {
  if (call.has("past_key") != call.has("past_value"))
    return invalid("'past_key' and 'past_value' must be given together");
  int64_t stage = call.integer("qk_matmul_output_mode");
  if (stage < 0 || stage > 3)
    return invalid("'qk_matmul_output_mode' is {0}, must be in [0, 4)", stage);
  KB_ASSIGN(Tensor q, splitHeads(call, "Q", "q_num_heads"));
  KB_ASSIGN(Tensor k, withPast(call, "K", "past_key"));
  KB_ASSIGN(Tensor v, withPast(call, "V", "past_value"));
  KB_TRY(checkHeads(q, k, v));
  Heads heads = {q, k, v};
  Shape shape = heads.scoreShape();
  KB_TRY(checkShape("K", shape));
  KB_TRY(checkMasks(call, shape));
  KB_TRY(checkShape("V", splice(shape, 3, 1, v.size(3))));

  Tensors stages = scoreStages(call, heads);
  Heads::Attended attended =
      heads.attend(stages.back(), /*wantsLogSumExp=*/false);
  stages.push_back(attended.weights);
  Tensor y =
      joinHeads(call.tensor("Q"), attended.output.shape(), attended.output);
  if (call.wanted.empty())
    return Tensors{y};
  return Tensors{y, k, v, map(stages[stage].shape(), q.dtype(), stages[stage])};
}

void ops::registerAttention(Registry &registry) {
  registerScaledAttention(registry);
  registry.add("onnx.RotaryEmbedding",
               "X, cos_cache, sin_cache, position_ids?, interleaved: int?, "
               "num_heads: int?, rotary_embedding_dim: int? -> Y",
               rotaryEmbedding);
  registry.add(
      "onnx.Attention",
      "Q, K, V, attn_mask?, past_key?, past_value?, nonpad_kv_seqlen?, "
      "is_causal: int?, kv_num_heads: int?, q_num_heads: int?, "
      "qk_matmul_output_mode: int?, scale: float?, softcap: float?, "
      "softmax_precision: dtype?, left_window_size: int?, right_window_size: "
      "int? -> Y, present_key, present_value, qk_matmul_output",
      attention);
}
