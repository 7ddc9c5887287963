// Checks the kernels of a graph one by one.

#include "kb/Bench/Launches.h"

#include "kb/Bench/Walk.h"
#include "kb/Compiler/Parallel.h"

#include "llvm/ADT/StringExtras.h"

using namespace kb;
using namespace kb::bench;

Expected<Part> Part::of(const KernelPlan &kernel, const Target &target) {
  Part part;
  KB_ASSIGN(part.plan, planAlone(kernel, target));
  KB_ASSIGN(part.problem, describePart(part.plan));
  for (const KernelPlan &helper : ArrayRef(part.plan.kernels).drop_back()) {
    KB_ASSIGN(Config config, helper.space->defaultConfig());
    KB_ASSIGN(part.helpers.emplace_back(),
              compileKernel(helper, config, target));
  }
  return part;
}

Program Part::link(const Kernel &kernel) const {
  std::vector<Kernel> kernels = helpers;
  kernels.push_back(kernel);
  return linkProgram(plan, std::move(kernels));
}

Expected<std::map<size_t, Part>>
bench::partsOf(const Plan &plan, ProgramCache &cache, int threads) {
  std::map<size_t, Part> parts;
  std::mutex mutex;
  auto addPart = [&](size_t index) -> Error {
    Expected<Part> part = Part::of(plan.kernels[index], plan.target);
    if (!part) {
      Failure failure = takeFailure(part.takeError());
      return failure.kind == ErrorKind::Unsupported ? Error::success()
                                                    : makeError(failure);
    }
    KB_TRY(addReferences(part->problem, cache));
    KB_TRY(compileServicesAhead(part->problem, cache, /*timed=*/false));
    std::scoped_lock lock(mutex);
    parts.emplace(index, std::move(*part));
    return Error::success();
  };
  KB_TRY(forEachInParallel(plan.kernels.size(), threads, addPart));
  return parts;
}

static Expected<Verdict> checkPart(Walk &walk, Device &device, size_t launch,
                                   const Part &part, const Kernel &kernel) {
  KB_ASSIGN(std::unique_ptr<Harness> harness,
            walk.harness(launch, part.problem));
  KB_ASSIGN(std::unique_ptr<Instance> instance,
            device.instantiate(std::make_shared<Program>(part.link(kernel))));
  return harness->check(*instance);
}

Expected<Verdict> bench::checkLaunches(Station &station, const Plan &plan,
                                       const std::map<size_t, Part> &parts,
                                       const ProgramRef &program,
                                       ArrayRef<Fill> fills) {
  if (!hasLaunchesOf(plan, *program))
    return Verdict();
  Walk walk(station, program, fills);
  std::vector<size_t> first = firstLaunches(*program);
  // Kernels are numbered as they first appear, so the walk never goes back.
  for (auto [kernel, launch] : llvm::zip_equal(program->kernels, first)) {
    auto part = parts.find(plan.skeleton.launches[launch].kernel);
    if (part == parts.end())
      continue;
    std::string where =
        llvm::formatv("launch {0} ({1}; {2}), alone", launch,
                      llvm::join(plan.operators[launch], ", "), kernel.config);
    Expected<Verdict> verdict =
        checkPart(walk, station.device(), launch, part->second, kernel);
    if (!verdict)
      return withContext(where, verdict.takeError());
    // Masked scores are mostly infinite. The whole graph's check covers them.
    if (verdict->passed() || verdict->kind == Verdict::Kind::BadReference)
      continue;
    verdict->message = where + ": " + verdict->message;
    return verdict;
  }
  return Verdict();
}
