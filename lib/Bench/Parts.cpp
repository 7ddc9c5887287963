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
  return part;
}

Program Part::link(const Kernel &kernel) const {
  return linkProgram(plan, {kernel});
}

Error LaunchCheck::prepare(const Plan &plan, ProgramCache &cache, int threads) {
  if (parts)
    return Error::success();
  std::map<size_t, Part> made;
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
    made.emplace(index, std::move(*part));
    return Error::success();
  };
  KB_TRY(forEachInParallel(plan.kernels.size(), threads, addPart));
  parts = std::move(made);
  return Error::success();
}

static Expected<Verdict> checkPart(Walk &walk, Device &device, size_t launch,
                                   const Part &part, const Kernel &kernel) {
  KB_ASSIGN(std::unique_ptr<Harness> harness,
            walk.harness(launch, part.problem));
  KB_ASSIGN(std::unique_ptr<Instance> instance,
            device.instantiate(std::make_shared<Program>(part.link(kernel))));
  return harness->check(*instance);
}

Expected<Verdict> LaunchCheck::confirm(DeviceHarness &deviceHarness,
                                       const Plan &plan,
                                       const TestProblem &problem,
                                       const ProgramRef &program,
                                       Verdict whole) {
  // A chain rounds less than its operators, so its own reference is the
  // sharper.
  bool gainsAlone = plan.skeleton.launches.size() > 1 ||
                    llvm::any_of(plan.kernels, [](const KernelPlan &kernel) {
                      return kernel.space->schedule() == "chain";
                    });
  // After wrong values, a deep graph's launches say which is to blame.
  bool isNeeded = isAlwaysNeeded(plan, problem)
                      ? whole.showsNoFault() || whole.isByNoise ||
                            whole.kind == Verdict::Kind::WrongValues
                      : whole.showsNoFault() && whole.isByNoise && gainsAlone;
  if (!isNeeded)
    return whole;
  if (!hasLaunchesOf(plan, *program)) {
    // Later layers can damp an early fault of 5% to less than bf16's noise.
    if (whole.passed() && whole.isByNoise && problem.numerics.isDeep() &&
        llvm::any_of(plan.skeleton.buffers, [](const ProgramBuffer &buffer) {
          return buffer.spec.dtype == DType::BF16;
        })) {
      whole.kind = Verdict::Kind::Inconclusive;
      whole.message = "the results of a deep graph in bf16 cannot tell right "
                      "from wrong, and the launches cannot be checked alone, "
                      "since they are not those of the case";
    }
    return whole;
  }
  KB_TRY(prepare(plan, deviceHarness.cache()));
  bool isProven = true;
  Walk walk(deviceHarness, program, problem.fills);
  std::vector<size_t> first = firstLaunches(*program);
  // Kernels are numbered as they first appear, so the walk never goes back.
  for (auto [kernel, launch] : llvm::zip_equal(program->kernels, first)) {
    auto part = parts->find(plan.skeleton.launches[launch].kernel);
    isProven &= part != parts->end();
    if (part == parts->end())
      continue;
    std::string where =
        llvm::formatv("launch {0} ({1}; {2}), alone", launch,
                      llvm::join(plan.operators[launch], ", "), kernel.config);
    Expected<Verdict> verdict =
        checkPart(walk, deviceHarness.device(), launch, part->second, kernel);
    if (!verdict)
      return withContext(where, verdict.takeError());
    // Masked scores may be mostly infinite, which is no fault of the kernel.
    if (!verdict->showsNoFault() &&
        verdict->kind != Verdict::Kind::BadReference) {
      verdict->message = where + ": " + verdict->message;
      return verdict;
    }
    isProven &= verdict->passed();
  }
  if (whole.kind == Verdict::Kind::Inconclusive && isProven)
    return Verdict{.maxError = whole.maxError, .isByNoise = true};
  return whole;
}
