// Sums of products over labelled axes.

#include "Definition.h"

#include "llvm/ADT/StringExtras.h"

using namespace kb;
using namespace kb::ops;

/// A letter, or a negative number for an axis under "...": -1 is the last, so
/// that such axes line up as NumPy broadcasts them.
using Label = int;
using Labels = SmallVector<Label>;

/// `hidden` is the number of axes that "..." stands for.
static Expected<Labels> parseTerm(StringRef term, int64_t hidden) {
  Labels labels;
  bool hasDots = false;
  while (!term.empty()) {
    if (!hasDots && term.consume_front("...")) {
      hasDots = true;
      llvm::append_range(labels, llvm::seq(static_cast<Label>(-hidden), 0));
    } else if (llvm::isAlpha(term.front())) {
      labels.push_back(term.front());
      term = term.drop_front();
    } else {
      return invalid("'equation' must have only letters and one '...' in a "
                     "term");
    }
  }
  return labels;
}

namespace {
class Equation {
public:
  static Expected<Equation> parse(StringRef text, const Tensors &inputs);
  /// The sums, in the accumulator's type.
  Expected<Tensor> evaluate(const Tensors &inputs) const;

private:
  Error addInput(StringRef term, const Tensor &input);
  Error setOutput(StringRef term);
  void setImplicitOutput();
  Shape sizesOf(const Labels &labels) const {
    return Shape(
        llvm::map_range(labels, [&](Label label) { return sizes.at(label); }));
  }

  SmallVector<Labels> terms;
  Labels output;
  std::map<Label, int64_t> sizes;
};
} // namespace

Error Equation::addInput(StringRef term, const Tensor &input) {
  int64_t hidden = input.rank() - llvm::count_if(term, llvm::isAlpha);
  KB_ASSIGN(Labels labels, parseTerm(term, std::max<int64_t>(hidden, 0)));
  if (std::ssize(labels) != input.rank())
    return invalid("'equation' has {0} labels for input {1}, which has the "
                   "shape {2}",
                   labels.size(), terms.size(), toString(input.shape()));
  for (auto [label, size] : llvm::zip_equal(labels, input.shape())) {
    int64_t &known = sizes.try_emplace(label, size).first->second;
    if (known != size && known != 1 && size != 1)
      return invalid("'equation' gives one label to axes of the sizes {0} and "
                     "{1}",
                     known, size);
    known = known == 1 ? size : known;
  }
  terms.push_back(labels);
  return Error::success();
}

Error Equation::setOutput(StringRef term) {
  int64_t hidden = std::distance(sizes.begin(), sizes.lower_bound(0));
  KB_ASSIGN(output, parseTerm(term, hidden));
  for (Label label : output)
    if (!sizes.contains(label) || llvm::count(output, label) > 1)
      return invalid("'equation' has '{0}' in its output, where each label "
                     "must be an input's and occur once",
                     static_cast<char>(label));
  return Error::success();
}

/// The axes under "...", then the letters that occur once, in their order.
void Equation::setImplicitOutput() {
  for (Label label : llvm::make_first_range(sizes)) {
    int64_t uses = 0;
    for (const Labels &term : terms)
      uses += llvm::count(term, label);
    if (label < 0 || uses == 1)
      output.push_back(label);
  }
}

Expected<Equation> Equation::parse(StringRef text, const Tensors &inputs) {
  std::string packed = text.str();
  llvm::erase(packed, ' ');
  auto [left, right] = StringRef(packed).split("->");
  SmallVector<StringRef> terms;
  left.split(terms, ',');
  if (terms.size() != inputs.size())
    return invalid("'equation' has {0} terms, must have one for each of the "
                   "{1} inputs",
                   terms.size(), inputs.size());
  Equation equation;
  for (auto [term, input] : llvm::zip_equal(terms, inputs))
    KB_TRY(equation.addInput(term, input));
  if (left.size() == packed.size())
    equation.setImplicitOutput();
  else
    KB_TRY(equation.setOutput(right));
  return equation;
}

Expected<Tensor> Equation::evaluate(const Tensors &inputs) const {
  Labels summed;
  for (Label label : llvm::make_first_range(sizes))
    if (!llvm::is_contained(output, label))
      summed.push_back(label);
  KB_TRY(checkShape("equation", sizesOf(output)));
  KB_TRY(checkShape("equation", sizesOf(summed)));
  DType wide = accumulatorFor(inputs[0].dtype());
  auto productAt = [&](Idxs i, Idxs k) {
    std::map<Label, Idx> indexOf;
    for (auto [label, index] :
         llvm::zip_equal(llvm::concat<const Label>(output, summed),
                         llvm::concat<const Idx>(i, k)))
      indexOf.emplace(label, index);
    Vals factors;
    for (auto [term, input] : llvm::zip_equal(terms, inputs)) {
      IdxList at;
      for (Label label : term)
        at.push_back(indexOf.at(label));
      factors.push_back(input.broadcast(at).to(wide));
    }
    Val result = factors[0];
    for (const Val &factor : llvm::drop_begin(factors))
      result = result * factor;
    return result;
  };
  if (summed.empty())
    return map(sizesOf(output), wide, [&](Idxs i) { return productAt(i, {}); });
  return sum(sizesOf(output), sizesOf(summed), wide, productAt);
}

static Expected<Tensors> einsum(const Call &call) {
  Tensors inputs = call.tensors("Inputs");
  if (inputs.empty() || !llvm::all_of(inputs, [](const Tensor &input) {
        return static_cast<bool>(input);
      }))
    return invalid("'Inputs' must be one or more tensors");
  DType dtype = inputs[0].dtype();
  for (const Tensor &input : inputs)
    if (input.dtype() != dtype || dtype == DType::Bool)
      return invalid("'Inputs' holds {0}, must hold numbers of one type",
                     toString(input.dtype()));
  KB_ASSIGN(Equation equation,
            Equation::parse(call.string("equation"), inputs));
  KB_ASSIGN(Tensor sums, equation.evaluate(inputs));
  return Tensors{convert(sums, dtype)};
}

void ops::registerEinsum(Registry &registry) {
  registry.add("onnx.Einsum", "Inputs: tensors, equation: string -> Output",
               einsum);
}
