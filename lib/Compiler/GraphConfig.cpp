#include "kb/Compiler/GraphConfig.h"

#include "kb/Compiler/Job.h"
#include "kb/Support/Words.h"
#include "kb/Transforms/GraphKnobs.h"

#include <set>

using namespace mlir;
using namespace kb;

static Expected<std::vector<std::string>> listOthers(const Plan &plan) {
  Job job(plan.target);
  KB_TRY(job.load(plan.module));
  MLIRContext *context = job.module->getContext();
  job.module.get()->setAttr(kListKnobsAttr, UnitAttr::get(context));
  std::set<std::string> found;
  ScopedDiagnosticHandler handler(context, [&](Diagnostic &diagnostic) {
    std::string text = diagnostic.str();
    bool isKnob = diagnostic.getSeverity() == DiagnosticSeverity::Remark &&
                  (text.ends_with("=on") || text.ends_with("=off"));
    if (isKnob)
      found.insert(std::move(text));
    return success(isKnob);
  });
  for (Stage stage : {Stage::Op, Stage::Kb, Stage::Kernel})
    KB_TRY(job.advanceTo(stage));
  return std::vector(found.begin(), found.end());
}

Expected<std::vector<std::string>> kb::otherGraphConfigs(const Plan &plan) {
  return guarded([&] { return listOthers(plan); });
}

static Expected<GraphModule> withKnobs(const GraphModule &graph,
                                       StringRef config) {
  Job job{Target()};
  KB_TRY(job.load(graph));
  ModuleOp module = *job.module;
  NamedAttrList knobs(module->getAttrOfType<DictionaryAttr>(kKnobsAttr));
  for (StringRef setting : llvm::split(config, ',')) {
    auto [name, value] = setting.split('=');
    if (name.empty() || (value != "on" && value != "off"))
      return invalid("{0} must be KNOB=on or KNOB=off", quote(setting));
    knobs.set(name, BoolAttr::get(module.getContext(), value == "on"));
  }
  module->setAttr(kKnobsAttr, knobs.getDictionary(module.getContext()));
  job.forgetTarget();
  return GraphModule{job.bytecode()};
}

Expected<Plan> kb::replan(const Plan &plan, StringRef config,
                          const ByteStore &store) {
  KB_ASSIGN(GraphModule module, withKnobs(plan.module, config));
  return planModule(module, plan.target, {store, plan.lineInfo});
}
