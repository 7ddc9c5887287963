// The gradient of an operator, as an operator.

#include "Gradient.h"

#include "llvm/ADT/DenseSet.h"

using namespace kb;
using namespace kb::ops;

namespace {
/// The operations that are built from its construction on.
class Recording {
public:
  Recording() : builder(BuildScope::current().builder) {
    if (builder.getInsertionPoint() != builder.getInsertionBlock()->begin())
      before = &*std::prev(builder.getInsertionPoint());
  }
  SmallVector<Operation *> operations() const {
    auto first = before ? std::next(before->getIterator())
                        : builder.getInsertionBlock()->begin();
    return llvm::to_vector(llvm::make_pointer_range(
        llvm::make_range(first, builder.getInsertionPoint())));
  }

private:
  OpBuilder &builder;
  Operation *before = nullptr;
};
} // namespace

/// Takes a flag for each of `tensors`, and gives those whose flag is set.
static Expected<Tensors> takeFlagged(ArrayRef<Tensor> tensors,
                                     ArrayRef<int64_t> &flags) {
  if (flags.size() < tensors.size())
    return invalid("'kb.flags' needs a flag for each result and each tensor");
  Tensors flagged;
  for (auto [tensor, flag] : llvm::zip(tensors, flags)) {
    if (flag && !isFloat(tensor.dtype()))
      return invalid("a tensor of {0} has no gradient",
                     toString(tensor.dtype()));
    if (flag)
      flagged.push_back(tensor);
  }
  flags = flags.drop_front(tensors.size());
  return flagged;
}

static void eraseUnused(ArrayRef<Operation *> primitives,
                        ArrayRef<Tensor> kept) {
  for (Operation *primitive : llvm::reverse(primitives))
    if (primitive->use_empty() && llvm::none_of(kept, [&](const Tensor &x) {
          return x.value.getDefiningOp() == primitive;
        }))
      primitive->erase();
}

static Expected<Tensors> expandGradient(const Definition &forward, Call call) {
  Recording recording;
  // One tensor may be two arguments, and each has a gradient of its own.
  Tensors arguments;
  llvm::DenseSet<Value> taken;
  auto addArgument = [&](Tensor x) {
    return arguments.emplace_back(
        taken.insert(x.value).second ? x : map(x.shape(), x.dtype(), x));
  };
  for (const Parameter &parameter : forward.signature.parameters)
    if (parameter.kind == Parameter::Kind::Tensor)
      call.tensorArgs[parameter.name] = {
          addArgument(call.tensor(parameter.name))};
  size_t numKnown = arguments.size();
  for (const Tensor &seed : call.tensors("kb.seeds")) {
    if (!seed)
      return invalid("'kb.seeds' must have no hole");
    addArgument(seed);
  }

  Recording function;
  KB_ASSIGN(Tensors results, forward.body(call));
  Shape allFlags = call.integers("kb.flags");
  for (ArrayRef<int64_t> flags = allFlags; !flags.empty();) {
    KB_ASSIGN(Tensors seeded, takeFlagged(results, flags));
    KB_ASSIGN(Tensors wanted,
              takeFlagged(ArrayRef(arguments).take_front(numKnown), flags));
    if (wanted.empty() || numKnown + seeded.size() > arguments.size())
      return invalid("'kb.flags' must want a gradient, and have its seeds");
    auto seeds = ArrayRef(arguments).slice(numKnown, seeded.size());
    numKnown += seeded.size();
    for (auto [seed, result] : llvm::zip_equal(seeds, seeded))
      if (seed.shape() != result.shape() || !isFloat(seed.dtype()))
        return invalid("a result's gradient must be floats of the shape {0}",
                       toString(result.shape()));
    KB_ASSIGN(results,
              gradient::differentiate(function.operations(), wanted, seeded,
                                      seeds, call.flag("deterministic")));
  }
  eraseUnused(recording.operations(), results);
  return results;
}

void gradient::addOperator(Registry &registry, StringRef name,
                           StringRef parameters) {
  const Definition &forward = registry.definitions.at(name.str());
  bool hasSwitch =
      llvm::any_of(forward.signature.parameters, [](const Parameter &own) {
        return own.name == "deterministic";
      });
  std::string declaration = parameters.str() +
                            ", kb.seeds: tensors, kb.flags: ints" +
                            (hasSwitch ? "" : ", deterministic: int?");
  registry.add(
      (kPrefix + name).str(), declaration + " -> gradients...",
      [forward](const Call &call) { return expandGradient(forward, call); });
}
