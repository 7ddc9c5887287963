#include "ResultFile.h"

#include "JsonLine.h"

#include "llvm/Support/Path.h"

#include <nlohmann/json.hpp>

using namespace kb;
using namespace kb::driver;
using Json = nlohmann::ordered_json;

/// A simulated kernel is compiled once more, for the GPU that it stands for.
static Json ptxOf(const CaseRun &run, size_t index, Target target) {
  const Kernel &kernel = run.chosen.program->kernels[index];
  if (!kernel.ptx.empty())
    return kernel.ptx;
  if (!run.plan || index >= run.chosen.kernels.size())
    return nullptr;
  target.simulated = false;
  Expected<Kernel> compiled = compileKernel(
      run.plan->kernels[index], run.chosen.kernels[index].config, target);
  return llvm::errorToBool(compiled.takeError()) ? Json() : Json(compiled->ptx);
}

Error driver::writeResult(const CaseRun &run, StringRef directory,
                          const DeviceInfo &device) {
  if (directory.empty())
    return Error::success();
  Json line = Json::parse(formatJsonLine(run, device));
  Json &kernels = line["kernels"] = Json::array();
  if (const bench::ProgramRef &program = run.chosen.program)
    for (auto [index, kernel] : llvm::enumerate(program->kernels))
      kernels.push_back({{"name", kernel.name},
                         {"schedule", kernel.schedule},
                         {"config", kernel.config},
                         {"ptx", ptxOf(run, index, device.target)}});
  StringRef stem = llvm::sys::path::filename(run.recordPath);
  return record::writeNew(
             directory,
             stem.consume_back(".record.json") ? stem.str()
                                               : record::stemOf(run.workload),
             ".result.jsonl",
             line.dump(-1, ' ', false, Json::error_handler_t::replace) + "\n")
      .takeError();
}
