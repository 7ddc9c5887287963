// Until its kernels are scheduled, a graph is run as its own reference, which
// no later pass touches. From then on, only the standard lowerings can run it.

#include "PassCheck.h"

#include "kb/BenchIR/Reference.h"

using namespace kb;
using namespace kb::driver;

static Expected<bench::Verdict> check(const PassResult &result,
                                      const Plan &plan, bench::Harness &harness,
                                      Device &device) {
  KB_ASSIGN(Program program,
            result.stage < Stage::Kbt
                ? compileReference(result.bytecode, plan.target)
                : compileTraced(plan, {.fromText = result.bytecode,
                                       .fromName = "its result"}));
  KB_TRY(checkSameBuffers(program, plan));
  KB_ASSIGN(std::unique_ptr<Instance> instance,
            device.instantiate(std::make_shared<Program>(std::move(program))));
  return harness.check(*instance);
}

Error driver::checkPasses(CaseRun &run, bench::Harness &harness,
                          Device &device) {
  bool hasRunLowerings = false;
  for (const PassResult &result : run.passResults) {
    std::string place =
        llvm::formatv("after pass {0}, {1}", result.number, result.pass);
    if (result.stage >= Stage::Kbt && !std::exchange(hasRunLowerings, true))
      place += " (or the lowerings that it needs to run)";
    Expected<bench::Verdict> verdict =
        check(result, *run.plan, harness, device);
    KB_TRY(withContext(place, verdict.takeError()));
    // The case's own check says so, if its inputs prove nothing.
    if (verdict->showsNoFault() ||
        verdict->kind == bench::Verdict::Kind::BadReference)
      continue;
    verdict->message = place + ": " + verdict->message;
    run.settle(*verdict);
    return Error::success();
  }
  run.workload.notes.push_back(
      llvm::formatv("checked after each of {0} passes that changed the IR",
                    run.passResults.size()));
  return Error::success();
}
