#include "Selections.h"

#include "kb/Compiler/Parallel.h"

using namespace kb;
using namespace kb::tune;

Error Selections::complete(const Decision &decision,
                           std::optional<size_t> except) {
  return forEachInParallel(items.size(), threads, [&](size_t index) -> Error {
    if (items[index] || index == except)
      return Error::success();
    KernelPlan kernel = plan->kernels[index];
    kernel.dependent |= decision.dependent;
    return (decision.usesWinners
                ? library->select(kernel, limits[index], *pins)
                : library->byDefault(kernel, limits[index], *pins))
        .moveInto(items[index]);
  });
}

Error Selections::makeDependent() {
  return forEachInParallel(items.size(), threads, [&](size_t index) -> Error {
    KernelPlan kernel = plan->kernels[index];
    kernel.dependent = true;
    Selection &selection = items[index].value();
    KB_ASSIGN(Selection twin,
              library->withConfig(kernel, selection.choice.config));
    selection.kernel = std::move(twin.kernel);
    return Error::success();
  });
}

Program Selections::link(size_t index, const Kernel *candidate) const {
  std::vector<Kernel> kernels;
  for (auto [at, selection] : llvm::enumerate(items))
    kernels.push_back(candidate && at == index ? *candidate
                                               : selection.value().kernel);
  return linkProgram(*plan, std::move(kernels));
}

Chosen Selections::chosen() const {
  Chosen chosen = {std::make_shared<Program>(link())};
  for (const std::optional<Selection> &selection : items) {
    chosen.kernels.push_back(selection.value().choice);
    chosen.compileSeconds += selection.value().compileSeconds;
  }
  return chosen;
}
