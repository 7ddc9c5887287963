#include "kb/Transforms/GraphKnobs.h"

#include "kb/Analysis/Locations.h"

using namespace mlir;
using namespace kb;

bool kb::hasGraphKnobs(Operation *op) {
  auto module = op->getParentOfType<ModuleOp>();
  return module &&
         (module->hasAttr(kKnobsAttr) || module->hasAttr(kListKnobsAttr));
}

bool kb::decide(Operation *op, StringRef kind, bool byDefault) {
  if (!hasGraphKnobs(op))
    return byDefault;
  auto module = op->getParentOfType<ModuleOp>();
  auto knobs = module->getAttrOfType<DictionaryAttr>(kKnobsAttr);
  std::string name;
  BoolAttr value;
  for (const OperatorUse &use : operatorsIn(op->getLoc())) {
    name = (kind + "." + Twine(use.number)).str();
    value = knobs ? knobs.getAs<BoolAttr>(name) : BoolAttr();
    if (value && !value.getValue())
      return false;
  }
  if (value)
    return true;
  if (!name.empty() && module->hasAttr(kListKnobsAttr))
    emitRemark(UnknownLoc::get(op->getContext()))
        << name << (byDefault ? "=off" : "=on");
  return byDefault;
}
