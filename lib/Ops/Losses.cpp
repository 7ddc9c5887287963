// The negative log-likelihood of each sample's class and its gradient, and the
// binary cross-entropy.

#include "RowView.h"

using namespace kb;
using namespace kb::ops;

namespace {
/// In the order of aten's numbers.
enum class Reduction : uint8_t { None, Mean, Sum };

/// What an operator calls its inputs.
struct Names {
  StringRef scores, target, weight;
};

/// Scores, as a row of classes for each sample, and what is to be found there.
struct Samples {
  RowView rows;
  Tensor scores, target, weights;
  std::optional<int64_t> ignored;
  Reduction reduction;
  StringRef targetName;

  struct Label {
    Val counts;
    /// Class 0 and a weight of 0, where the sample does not count.
    Idx place;
    Val weight;
  };
  Label labelOf(Idxs sample) const;
};
} // namespace

Samples::Label Samples::labelOf(Idxs sample) const {
  Val label = target(sample).to(DType::I64);
  Val isWanted = ignored ? label != *ignored : always();
  Val exists = label >= 0 && label < rows.length;
  check(exists || !isWanted, "'" + targetName + "' holds a class outside [0, " +
                                 llvm::Twine(rows.length) + ")");
  Val counts = exists && isWanted;
  Idx place = trustedIndex(select(counts, label, 0), rows.length);
  Val weight = weights ? weights.where(counts, place) : counts;
  return {counts, place, weight.to(computedIn(scores.dtype()))};
}

static Expected<Samples> samplesOf(const Call &call, const Names &names,
                                   Reduction reduction) {
  KB_TRY(call.requireFloat(names.scores));
  KB_TRY(call.requireInteger(names.target));
  Tensor scores = call.tensor(names.scores);
  if (scores.rank() == 0)
    return invalid("'{0}' is a scalar, must have an axis of classes",
                   names.scores);
  RowView rows(scores.shape(), scores.rank() == 1 ? 0 : 1);
  KB_TRY(call.requireShape(names.target, rows.outer));
  KB_TRY(call.requireShape(names.weight, rows.length));
  KB_TRY(call.requireType(names.weight, scores.dtype()));
  std::optional<int64_t> ignored;
  if (call.has("ignore_index"))
    ignored = call.integer("ignore_index");
  return Samples{rows,
                 scores,
                 call.tensor(names.target),
                 call.tensor(names.weight),
                 ignored,
                 reduction,
                 names.target};
}

static Expected<Samples> onnxSamples(const Call &call, const Names &names) {
  KB_ASSIGN(StringRef name, call.choice("reduction", {"mean", "sum", "none"}));
  Reduction total = name == "mean" ? Reduction::Mean : Reduction::Sum;
  return samplesOf(call, names, name == "none" ? Reduction::None : total);
}

static Expected<Reduction> atenReduction(const Call &call) {
  int64_t reduction = call.integer("reduction", 1);
  if (reduction < 0 || reduction > 2)
    return invalid("'reduction' is {0}, must be 0 (none), 1 (mean) or 2 (sum)",
                   reduction);
  return static_cast<Reduction>(reduction);
}

static Expected<Samples> atenSamples(const Call &call) {
  KB_ASSIGN(Reduction reduction, atenReduction(call));
  if (call.tensor("target").dtype() != DType::U8)
    KB_TRY(call.requireType("target", DType::I64));
  return samplesOf(call, {"self", "target", "weight"}, reduction);
}

/// The loss, and the total weight of the samples that were added up.
static Tensors lossOf(const Samples &samples, RowView::Term logProbability) {
  const RowView &rows = samples.rows;
  DType dtype = samples.scores.dtype(), wide = computedIn(dtype);
  auto terms = [&](Idxs sample) {
    auto [counts, place, weight] = samples.labelOf(sample);
    if (rows.length == 0)
      return Vals{weight, weight};
    Val score = logProbability(rows.element(sample, place));
    return Vals{select(counts, -(score * weight), 0), weight};
  };
  if (samples.reduction == Reduction::None && !rows.outer.empty())
    return {rows.perRow(dtype, [&](Idxs sample) { return terms(sample)[0]; }),
            full({}, dtype, 0)};
  Tensors sums = RowView::from(rows.outer, 0)
                     .reduce({{Combiner::Add, wide}, {Combiner::Add, wide}},
                             [&](const Element &e) { return terms(e.at); });
  Tensor loss = map({}, dtype, [&](Idxs i) {
    return samples.reduction == Reduction::Mean ? sums[0](i) / sums[1](i)
                                                : sums[0](i);
  });
  return {loss, map({}, dtype, sums[1])};
}

static Tensors lossOf(const Samples &samples) {
  return lossOf(samples,
                [&](const Element &e) { return samples.scores(e.at); });
}

static Expected<Tensors> onnxLikelihood(const Call &call) {
  KB_ASSIGN(Samples samples, onnxSamples(call, {"input", "target", "weight"}));
  return Tensors{lossOf(samples)[0]};
}

static Expected<Tensors> crossEntropy(const Call &call) {
  KB_ASSIGN(Samples samples,
            onnxSamples(call, {"scores", "labels", "weights"}));
  const RowView &rows = samples.rows;
  DType dtype = samples.scores.dtype();
  Softmax logProbability(rows, samples.scores, Softmax::Scale::Log);
  return Tensors{lossOf(samples, logProbability)[0],
                 rows.perElement(dtype, logProbability)};
}

static Expected<Tensors> atenLikelihood(const Call &call) {
  KB_ASSIGN(Samples samples, atenSamples(call));
  return lossOf(samples);
}

static Expected<Tensors> likelihoodGradient(const Call &call) {
  KB_ASSIGN(Samples samples, atenSamples(call));
  const RowView &rows = samples.rows;
  DType dtype = samples.scores.dtype();
  bool isPerSample = samples.reduction == Reduction::None;
  KB_TRY(call.requireType("grad_output", dtype));
  KB_TRY(isPerSample ? call.requireShape("grad_output", rows.outer)
                     : call.requireSingle("grad_output"));
  KB_TRY(call.requireSingle("total_weight"));
  DType wide = computedIn(dtype);
  return Tensors{rows.perElement(dtype, [&](const Element &e) {
    auto [counts, place, weight] = samples.labelOf(e.row);
    Val gradient = isPerSample ? call.tensor("grad_output")(e.row)
                               : call.element("grad_output", wide);
    if (samples.reduction == Reduction::Mean)
      gradient = gradient / call.element("total_weight", wide);
    return select(counts && place == e.place, -(gradient * weight), 0);
  })};
}

static Expected<Tensors> binaryCrossEntropy(const Call &call) {
  constexpr double kLeastLog = -100;
  KB_ASSIGN(Reduction reduction, atenReduction(call));
  KB_TRY(call.requireFloat("self"));
  Tensor x = call.tensor("self"), weight = call.tensor("weight");
  KB_TRY(call.requireType("target", x.dtype()));
  KB_TRY(call.requireShape("target", x.shape()));
  KB_TRY(call.requireFloat("weight"));
  if (weight && broadcastShapes(x.shape(), weight.shape()) != Shape(x.shape()))
    return invalid("'weight' has the shape {0}, must broadcast to {1}",
                   toString(weight.shape()), toString(x.shape()));
  auto loss = [&](const Element &e) {
    auto probability = [&](StringRef name) {
      Val p = call.tensor(name)(e.at).wide(), isNotNegative = p >= 0;
      check(isNotNegative && p <= 1, "'" + name + "' must be in [0, 1]");
      return p;
    };
    Val p = probability("self"), q = probability("target");
    Val ofZero = (q - 1) * max(log1p(-p), kLeastLog);
    Val term = ofZero - q * max(log(p), kLeastLog);
    return weight ? term * weight.broadcast(e.at) : term;
  };
  RowView all = RowView::from(x.shape(), 0);
  if (reduction == Reduction::None)
    return Tensors{all.perElement(x.dtype(), loss)};
  Tensor total = all.reduce(Combiner::Add, computedIn(x.dtype()), loss);
  return Tensors{all.perRow(x.dtype(), [&](Idxs i) {
    return reduction == Reduction::Mean ? total(i) / all.length : total(i);
  })};
}

void ops::registerLosses(Registry &registry) {
  registry.add("aten.binary_cross_entropy",
               "self, target, weight?, reduction: int? -> output",
               binaryCrossEntropy);
  registry.add("onnx.NegativeLogLikelihoodLoss",
               "input, target, weight?, ignore_index: int?, reduction: string? "
               "-> loss",
               onnxLikelihood);
  registry.add("onnx.SoftmaxCrossEntropyLoss",
               "scores, labels, weights?, ignore_index: int?, reduction: "
               "string? -> output, log_prob",
               crossEntropy);
  registry.add("aten.nll_loss_forward",
               "self, target, weight?, reduction: int, ignore_index: int -> "
               "output, total_weight",
               atenLikelihood);
  registry.add("aten.nll_loss_backward",
               "grad_output, self, target, weight?, reduction: int, "
               "ignore_index: int, total_weight -> grad_input",
               likelihoodGradient);
}
