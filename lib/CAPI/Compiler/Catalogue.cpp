// What this copy of kb has: its version, its operators, and what it found on
// the machine.

#include "kb/CAPI/Compiler.h"

#include "../Common.h"
#include "Forks.h"
#include "Text.h"

#include "kb/Bench/Tolerance.h"
#include "kb/Compiler/GraphTypes.h"
#include "kb/Ops/Notation.h"
#include "kb/Record/Record.h"
#include "kb/Runtime/Cuda/Driver.h"
#include "kb/Target/Codegen.h"
#include "kb/Tune/Tuner.h"

using namespace kb;
using namespace kb::capi;
namespace json = llvm::json;

const char *kb_version(void) {
  static const std::string version = record::version().str();
  return version.c_str();
}

int32_t kb_num_gpus(void) {
  Visit visit;
  return wasForkedInVisit() ? 0 : countCudaDevices();
}

double kb_baseline_tolerance(const char *dtype) {
  std::optional<DType> type = parseDType(dtype ? dtype : "");
  return type ? bench::baselineTolerance(*type) : 0;
}

static json::Object describeGpu(int ordinal, Target &newest) {
  json::Object gpu{{"id", "cuda:" + std::to_string(ordinal)}};
  Expected<std::unique_ptr<Device>> device = openCudaDevice(ordinal);
  if (!device) {
    gpu["error"] = asUtf8(takeFailure(device.takeError()).message);
    return gpu;
  }
  const DeviceInfo &info = (*device)->info();
  if (ordinal == 0 || info.target.capability > newest.capability)
    newest = info.target;
  gpu["product"] = asUtf8(info.product);
  gpu["arch"] = info.target.arch;
  gpu["memory_bytes"] = info.memoryBytes;
  gpu["driver"] = info.driverVersion;
  return gpu;
}

kb_status kb_describe_system(const char **json) {
  KB_ENTER();
  if (!json)
    return reportNull(__func__);
  json::Array gpus, assemblers;
  Target target = llvm::cantFail(Target::forArch("sm_90a"));
  for (int ordinal = 0, count = countCudaDevices(); ordinal < count; ++ordinal)
    gpus.push_back(describeGpu(ordinal, target));
  for (const std::string &path : installedAssemblers())
    assemblers.push_back(asUtf8(path));
  json::Object system{{"gpus", std::move(gpus)},
                      {"assembler", asUtf8(findAssembler(target))},
                      {"installed_assemblers", std::move(assemblers)},
                      {"libdevice", asUtf8(findLibdevice())},
                      {"database", asUtf8(defaultDatabasePath())}};
  if (Error error = checkDatabasePath(""))
    system["database_error"] = asUtf8(takeFailure(std::move(error)).message);
  if (Error error = cuda::Driver::load().takeError())
    system["driver_error"] = asUtf8(takeFailure(std::move(error)).message);
  *json = keepJson(std::move(system));
  return KB_OK;
}

static StringRef nameOf(Parameter::Kind kind) {
  switch (kind) {
  case Parameter::Kind::Tensor:
    return "tensor";
  case Parameter::Kind::TensorList:
    return "tensors";
  case Parameter::Kind::Constant:
    return "constant";
  case Parameter::Kind::Attribute:
    break;
  }
  return "attribute";
}

static json::Value describeOperator(const Signature &signature) {
  json::Array parameters;
  for (const Parameter &parameter : signature.parameters)
    parameters.push_back(json::Object{{"name", parameter.name},
                                      {"kind", nameOf(parameter.kind)},
                                      {"optional", parameter.optional}});
  return json::Object{{"name", signature.name},
                      {"parameters", std::move(parameters)},
                      {"results", json::Array(signature.results)},
                      {"variadic", signature.variadic}};
}

kb_status kb_operators(const char **json) {
  KB_ENTER();
  if (!json)
    return reportNull(__func__);
  *json =
      keepJson(json::Array(llvm::map_range(allSignatures(), describeOperator)));
  return KB_OK;
}

kb_status kb_define(const char *text, const char *file_name,
                    const char **json) {
  KB_ENTER();
  if (!text || !file_name || !json)
    return reportNull(__func__);
  Expected<std::vector<std::string>> names =
      defineOperatorsAnew(text, file_name);
  if (!names)
    return report(names.takeError());
  json::Array added;
  for (const std::string &name : *names) {
    json::Value item = describeOperator(*signatureOf(name));
    DefinedOperator defined = *findDefinedOperator(name);
    (*item.getAsObject())["text"] = defined.text;
    (*item.getAsObject())["shapes"] = defined.shapes;
    added.push_back(std::move(item));
  }
  *json = keepJson(std::move(added));
  return KB_OK;
}
