// A pass that misbehaves at each math.tanh, in the way that its option names.

#include "mlir/Pass/Pass.h"
#include "mlir/Tools/Plugins/PassPlugin.h"

#include <csignal>

using namespace mlir;

namespace {
struct Faulty : PassWrapper<Faulty, OperationPass<>> {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(Faulty)

  Faulty() = default;
  Faulty(const Faulty &other) : PassWrapper(other) {}

  StringRef getArgument() const override { return "faulty"; }
  void runOnOperation() override {
    getOperation()->walk([&](Operation *op) {
      if (op->getName().getStringRef() != "math.tanh")
        return;
      if (way == "crash")
        std::raise(SIGSEGV);
      else if (way == "fail")
        signalPassFailure();
      else
        op->emitRemark("here is a tanh");
    });
  }

  Option<std::string> way{*this, "way"};
};
} // namespace

extern "C" PassPluginLibraryInfo mlirGetPassPluginInfo() {
  return {MLIR_PLUGIN_API_VERSION, "Faulty", "1.0",
          [] { PassRegistration<Faulty>(); }};
}
