// What a campaign gives its worker to judge a kernel in: the whole Program, or
// the kernel alone on the values that the graph gives it.

#include "BuildId.h"
#include "Campaign.h"

#include "kb/Bench/Launches.h"
#include "kb/Bench/Walk.h"

using namespace kb;
using namespace kb::tune;

std::function<Error(bench::TestProblem &)>
Workshop::referencesFor(const Target &target) {
  return [this, target](bench::TestProblem &bare) -> Error {
    bench::ProgramCache programs(target, library.binaries());
    return bare.reference ? Error::success() : addReferences(bare, programs);
  };
}

bench::TestProblem tune::comparedWith(bench::TestProblem whole,
                                      Program program) {
  whole.outputs.clear();
  whole.reference = std::make_shared<Program>(std::move(program));
  whole.numerics = {.work = whole.numerics.work, .movesOnly = true};
  return whole;
}

void Campaign::begin(bench::TestProblem problem, std::optional<size_t> launch) {
  usesWorker = true;
  holdsWhole = false;
  // A candidate's patience follows the budget, of which a part has a little.
  shop.worker.begin(std::move(problem), shop.referencesFor(plan.target),
                    launch ? std::min(budgetSeconds, 20.0) : budgetSeconds,
                    launch);
}

/// Stored winners are not trusted to make the inputs of other kernels.
Error Campaign::shareGraph() {
  if (std::exchange(sharesGraph, true))
    return Error::success();
  usesWorker = true;
  KB_TRY(defaults.complete({/*usesWinners=*/false}));
  bench::TestProblem graph = whole;
  graph.reference = std::make_shared<Program>(defaults.link());
  shop.worker.setGraph(std::move(graph));
  return Error::success();
}

/// Gives the worker the problem in which kernel `index` is judged.
Expected<SearchRequest> Campaign::engage(size_t index) {
  const KernelPlan &kernel = plan.kernels[index];
  // A lone launch is timed as it will run.
  auto timed = std::make_shared<KernelPlan>(kernel);
  timed->dependent |=
      llvm::sum_of(launches) == 1 && plan.target.allowsDependents();
  SearchRequest request{std::move(timed)};
  request.identity = {Key::of(kernel, shop.device), buildId()};
  request.identity.label = kernelLabel(storedLabel(workload), plan, index);
  request.where = kernelLabel(label, plan, index);
  request.start = start;
  request.budgetSeconds = budgetSeconds;

  if (auto part = tunesAlone ? llvm::expectedToOptional(
                                   bench::Part::of(kernel, plan.target))
                             : std::nullopt) {
    KB_TRY(shareGraph());
    begin(part->problem, bench::firstLaunches(defaults.link())[index]);
    request.link = [part = std::move(*part)](const Kernel &candidate) {
      return part.link(candidate);
    };
    return request;
  }
  if (!holdsWhole)
    begin(whole);
  holdsWhole = true;
  KB_TRY(best.complete({}, index));
  std::string &context = request.identity.context;
  if (plan.skeleton.launches.size() > 1)
    context = digestOf({context, plan.source});
  for (size_t other = 0; other < plan.kernels.size(); ++other)
    if (other != index)
      context = digestOf({context, best[other]->kernel.config});
  request.link = [this, index](const Kernel &candidate) {
    return best.link(index, &candidate);
  };
  return request;
}
