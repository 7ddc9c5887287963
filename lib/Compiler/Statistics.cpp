// --mlir-pass-statistics. Releases of MLIR are built without their counters, so
// kb answers the flag itself, with what each pass did to the operations:
//
//   kb-fuse
//     kb.kernel                       0 -> 1
//     kb.map                          1 -> 0

#include "kb/Compiler/Pipeline.h"
#include "kb/Dialect/KBT/KBT.h"

#include "mlir/Pass/PassInstrumentation.h"
#include "mlir/Pass/PassManager.h"
#include "llvm/Support/CommandLine.h"

#include <array>
#include <map>

using namespace mlir;
using namespace kb;

std::string kb::nameOfPass(Pass &pass) {
  std::string name = pass.getArgument().str();
  if (name.empty()) {
    llvm::raw_string_ostream stream(name);
    pass.printAsTextualPipeline(stream);
  }
  return name;
}

namespace {
/// Passes over a module run one at a time, and count what is nested in them.
class OperationCounter : public PassInstrumentation {
public:
  void runBeforePass(Pass *, Operation *op) override {
    if (op->getParentOp())
      return;
    counts.clear();
    count(op, 0);
  }

  void runAfterPass(Pass *pass, Operation *op) override {
    if (op->getParentOp())
      return;
    count(op, 1);
    llvm::errs() << nameOfPass(*pass) << "\n";
    for (const auto &[name, both] : counts)
      if (both[0] != both[1])
        llvm::errs() << llvm::formatv("  {0,-24} {1,8} -> {2}\n", name, both[0],
                                      both[1]);
  }

private:
  /// kb's operations by name, and the others by dialect.
  void count(Operation *root, size_t side) {
    root->walk([&](Operation *op) {
      bool isOwn =
          llvm::isa_and_nonnull<KBDialect, kbt::KBTDialect>(op->getDialect());
      OperationName name = op->getName();
      ++counts[isOwn ? name.getStringRef() : name.getDialectNamespace()][side];
    });
  }

  std::map<StringRef, std::array<int64_t, 2>> counts;
};
} // namespace

bool kb::takeStatisticsFlag() {
  static const bool isGiven = [] {
    auto *flag = static_cast<llvm::cl::opt<bool> *>(
        llvm::cl::getRegisteredOptions().lookup("mlir-pass-statistics"));
    bool value = flag && flag->getValue();
    if (value)
      flag->setValue(false);
    return value;
  }();
  return isGiven;
}

void kb::addStatistics(PassManager &passes) {
  passes.addInstrumentation(std::make_unique<OperationCounter>());
}
