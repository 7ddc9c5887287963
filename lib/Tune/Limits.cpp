// Which knobs of which kernel a request narrows, and `--list-knobs`.

#include "kb/Tune/Tuner.h"

#include "kb/Support/Words.h"

#include "llvm/ADT/SetVector.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/raw_ostream.h"

using namespace kb;

/// Those of `limits` that `space` has a knob for.
static KnobLimits limitsFor(const KnobSpace &space, const KnobLimits &limits) {
  KnobLimits own;
  for (const Knob &knob : space.knobs())
    if (auto limit = limits.find(knob.name); limit != limits.end())
      own.insert(*limit);
  return own;
}

static Error checkPinsAreKnobs(const Plan &plan, const KnobLimits &pins) {
  llvm::SmallSetVector<StringRef, 16> names;
  for (const KernelPlan &kernel : plan.kernels)
    for (const Knob &knob : kernel.space->knobs())
      names.insert(knob.name);
  for (const auto &[name, values] : pins)
    // A case with no elements has no kernel, and no pin can be wrong for it.
    if (!plan.kernels.empty() && !names.contains(name))
      return invalid("unknown knob '{0}', this case has {1}{2}", name,
                     llvm::join(names, ", "), hint(name, names.getArrayRef()));
  return Error::success();
}

Expected<std::vector<KnobLimits>>
kb::limitsOfKernels(const Plan &plan, const KnobRequest &knobs) {
  KB_TRY(checkPinsAreKnobs(plan, knobs.pins));
  std::vector<KnobLimits> all;
  for (const KernelPlan &kernel : plan.kernels) {
    KnobLimits pins = kernel.pins;
    pins.merge(limitsFor(*kernel.space, knobs.pins));
    KnobLimits both = pins;
    both.merge(limitsFor(*kernel.space, knobs.hints));
    bool met =
        both == pins ||
        !llvm::errorToBool(kernel.space->defaultConfig(both).takeError());
    all.push_back(met ? both : pins);
  }
  return all;
}

static std::string formatValues(const Knob &knob, const KnobLimits &limits) {
  if (auto limit = limits.find(knob.name); limit != limits.end())
    return llvm::join(limit->second, " ") + " (limited)";
  return llvm::join(
      llvm::map_range(knob.values, [&](int v) { return knob.format(v); }), " ");
}

Error kb::listKnobs(const Plan &plan, const KnobRequest &knobs,
                    llvm::raw_ostream &os) {
  KB_ASSIGN(std::vector<KnobLimits> all, limitsOfKernels(plan, knobs));
  for (auto [kernel, limits] : llvm::zip_equal(plan.kernels, all)) {
    const KnobSpace &space = *kernel.space;
    KB_ASSIGN(std::vector<Config> configs, space.enumerate(limits));
    os << llvm::formatv("kernel {0}: {1} schedule, {2} legal config{3}\n",
                        kernel.name, space.schedule(), configs.size(),
                        configs.size() == 1 ? "" : "s");
    for (const Knob &knob : space.knobs())
      os << llvm::formatv("  {0,-12} {1,-28} {2}\n", knob.name,
                          formatValues(knob, limits), knob.help);
    os << "  default: " << space.format(configs.front()) << "\n";
  }
  return Error::success();
}
