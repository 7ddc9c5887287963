#include "AddedPasses.h"

#include "kb/Analysis/Lowerable.h"
#include "kb/Support/Words.h"

#include "llvm/Support/SaveAndRestore.h"

using namespace mlir;
using namespace kb;

StringRef kb::toString(Side side) {
  return side == Side::Before ? "before" : "after";
}

/// Gives "after_kb".
static std::string keyOf(Side side, Stage stage) {
  return (toString(side) + "_" + toString(stage)).str();
}

Expected<AddedPasses> AddedPasses::parse(Side side, StringRef text) {
  auto [name, passes] = text.split('=');
  std::optional<Stage> stage = parseIrStage(name.trim());
  if (!stage || passes.trim().empty())
    return invalid("{0} must be STAGE=PASSES, where STAGE is op, kb, kernel, "
                   "kbt or llvm",
                   quote(text));
  OpPassManager trial(ModuleOp::getOperationName(),
                      OpPassManager::Nesting::Implicit);
  KB_TRY(parsePasses(passes, trial));
  // As MLIR prints them, so that a key does not depend on their spelling.
  AddedPasses added{side, *stage};
  llvm::raw_string_ostream stream(added.passes);
  llvm::interleave(
      trial, [&](Pass &pass) { pass.printAsTextualPipeline(stream); },
      [&] { stream << ","; });
  return added;
}

std::string AddedPasses::format() const {
  return (toString(stage) + "=" + passes).str();
}

static void store(ModuleOp module, const NamedAttrList &places) {
  if (places.empty())
    module->removeAttr(kPassesAttr);
  else
    module->setAttr(kPassesAttr, places.getDictionary(module.getContext()));
}

void kb::setAddedPasses(ModuleOp module, ArrayRef<AddedPasses> added) {
  NamedAttrList places;
  for (const AddedPasses &each : added) {
    std::string key = keyOf(each.side, each.stage);
    auto earlier = cast_or_null<StringAttr>(places.get(key));
    places.set(key, StringAttr::get(module.getContext(),
                                    (earlier ? earlier.str() + "," : "") +
                                        each.passes));
  }
  store(module, places);
}

Expected<GraphModule> kb::withPasses(const GraphModule &module,
                                     ArrayRef<AddedPasses> added) {
  if (added.empty())
    return module;
  Job job{Target()};
  KB_TRY(job.load(module));
  setAddedPasses(*job.module, added);
  job.forgetTarget();
  return GraphModule{job.bytecode()};
}

/// The graph's arguments and results. An early pass may lay out the results.
static Expected<SmallVector<Type>> signatureOf(ModuleOp module, Stage stage) {
  KB_ASSIGN(func::FuncOp graph, graphOf(module));
  SmallVector<Type> types(graph.getArgumentTypes());
  for (Type type : graph.getResultTypes()) {
    auto tensor = dyn_cast<RankedTensorType>(type);
    types.push_back(tensor && stage < Stage::Kbt ? tensor.dropEncoding()
                                                 : type);
  }
  return types;
}

static Error runChecked(Job &job, StringRef text, Stage stage, StringRef name) {
  llvm::SaveAndRestore isUsers(job.isUsers, true);
  KB_ASSIGN(SmallVector<Type> before, signatureOf(*job.module, stage));
  KB_TRY(job.run(
      [&](OpPassManager &passes) {
        llvm::cantFail(parsePasses(text, passes));
        if (stage < Stage::Kbt)
          passes.addPass(createCheckGraph());
      },
      name));
  KB_ASSIGN(SmallVector<Type> after, signatureOf(*job.module, stage));
  if (before != after)
    return invalid("they must keep the graph's arguments and results");
  KB_ASSIGN(func::FuncOp graph, graphOf(*job.module));
  if (stage < Stage::Kbt && !graph.getOps<kbt::LaunchOp>().empty())
    return invalid("they must not schedule kernels; --pass-pipeline may");
  // From here on the graph may be one kernel, cut out of its graph.
  if (stage >= Stage::Kbt)
    if (std::optional<Refusal> refusal = whyBodyNotLowerable(graph)) {
      emitError(refusal->location, refusal->failure.message);
      return job.diagnosed();
    }
  return Error::success();
}

Error kb::runAddedPasses(Job &job, Side side, Stage stage) {
  NamedAttrList places(
      job.module.get()->getAttrOfType<DictionaryAttr>(kPassesAttr));
  auto text = dyn_cast_or_null<StringAttr>(places.erase(keyOf(side, stage)));
  if (!text)
    return Error::success();
  store(*job.module, places);
  std::string place =
      llvm::formatv("the passes {0} {1}", toString(side), toString(stage));
  return withContext(place, runChecked(job, text, stage, place));
}
