// Assembles a record: who computed it, where, and with what result.

#include "Documents.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/Path.h"

#include <array>
#include <cmath>
#include <ctime>
#include <set>

using namespace kb;
using namespace kb::record;

static StringRef statusName(Status status) {
  static constexpr std::array<StringRef, 9> kNames = {
      "passed",           "incorrect_shape",
      "incorrect_dtype",  "incorrect_numerical",
      "compile_error",    "runtime_error",
      "timeout",          "resource_exceeded",
      "invalid_reference"};
  return kNames[static_cast<size_t>(status)];
}

static std::string utcText(std::chrono::system_clock::time_point time) {
  auto seconds = std::chrono::floor<std::chrono::seconds>(time);
  std::time_t whole = std::chrono::system_clock::to_time_t(seconds);
  std::tm parts{};
  gmtime_r(&whole, &parts);
  std::array<char, 32> text{};
  std::strftime(text.data(), text.size(), "%Y-%m-%dT%H:%M:%S", &parts);
  return llvm::formatv("{0}.{1,0+3}Z", text.data(),
                       (time - seconds) / std::chrono::milliseconds(1));
}

static Object environmentDocument(const Environment &environment) {
  // "sm_90a" is a target of the compiler; the hardware is "sm_90".
  std::string arch = slug(StringRef(environment.arch).rtrim('a'), '_');
  std::string product =
      environment.simulated ? "simulator" : clipped(environment.product, 200);
  Object hardware{
      {"vendor", environment.simulated ? "kb" : "nvidia"},
      {"product", product},
      {"architecture", environment.simulated ? "simulated_" + arch : arch}};
  Object software;
  if (!environment.simulated && environment.memoryBytes > 0)
    hardware["memoryBytes"] = environment.memoryBytes;
  if (!environment.simulated && !environment.driverVersion.empty())
    software["driver"] = clipped(environment.driverVersion, 100);
  return makeDocument("ExecutionEnvironment", product, product,
                      Object{{"hardware", std::move(hardware)},
                             {"software", std::move(software)}});
}

/// The schema has no place for a config but a build's requirements, whose
/// values are short. So each knob is one: "kernel0_threads": "256".
static Object buildOf(const Run &run) {
  Object requirements{{"launches", std::to_string(run.launches)}};
  for (auto [place, kernel] : llvm::enumerate(run.kernels)) {
    std::string prefix = "kernel" + std::to_string(place);
    requirements[prefix] = clipped(kernel.schedule, 200);
    for (StringRef knob : llvm::split(kernel.config, ','))
      if (auto [name, value] = knob.split('='); !name.empty())
        requirements[prefix + "_" + slug(name, '_')] = clipped(value, 200);
  }
  return Object{{"name", "kb"},
                {"install", Object{{"kind", "source"}}},
                {"requirements", std::move(requirements)}};
}

static Object implementationDocument(const Workload &workload, const Run &run,
                                     ArrayRef<GraphInput> outputs,
                                     const Object &operation) {
  Object revision{
      {"version", version().str() + (hasLocalChanges() ? "+modified" : "")}};
  if (!commit().empty())
    revision["commit"] = commit();
  std::set<StringRef> dtypes;
  for (const GraphInput &tensor :
       llvm::concat<const GraphInput>(workload.graph.inputs, outputs))
    dtypes.insert(toString(tensor.spec.dtype));
  Object spec{
      {"projectRevision", std::move(revision)},
      {"operation", Object{{"specDigest", digestOfDocument(operation)}}},
      {"callable",
       Object{{"language", "mlir"}, {"symbol", clipped(workload.op, 200)}}},
      {"support",
       Object{{"hardwareArchitectures", Array{slug(run.environment.arch, '_')}},
              {"dtypes", Array(dtypes)}}},
      {"buildVariants", Array{buildOf(run)}},
      {"licensing", Object{}}};
  std::string ptx;
  for (const record::Kernel &kernel : run.kernels)
    ptx += kernel.ptx;
  if (!ptx.empty())
    spec["source"] = Object{{"contentDigest", digestOfBytes(ptx)},
                            {"sizeBytes", ptx.size()}};
  return makeDocument("ImplementationRevision",
                      "kb-" + workload.op + "-" + workload.name,
                      "kb: " + workload.name, std::move(spec));
}

static Object sourceOf(const Workload &workload, const Run &run) {
  Object metrics{{"launches", run.launches}};
  if (!workload.models.empty())
    metrics["calls"] = workload.totalCalls();
  if (run.compileSeconds && !run.environment.simulated)
    metrics["compile_s"] = *run.compileSeconds;
  if (const Timing *timing = recordedTiming(run)) {
    metrics["runs_per_sample"] = timing->runsPerSample;
    if (timing->controlDrifted)
      metrics["control_drifted"] = 1;
  }
  return Object{
      {"source", "kb"},
      {"benchmark", clipped(llvm::sys::path::filename(workload.file), 200)},
      {"externalId", clipped(workload.name, 500)},
      {"metrics", std::move(metrics)}};
}

/// `spec` holds the digests of the other documents.
static Object runDocument(const Workload &workload, const Run &run,
                          Object spec) {
  spec["status"] = statusName(run.status);
  spec["observedAt"] = utcText(run.observedAt);
  spec["sourceNative"] = sourceOf(workload, run);
  if (run.maxError) {
    Object correctness{{"comparator", comparatorOf(workload)}};
    if (std::isfinite(*run.maxError))
      correctness["maximumAbsoluteError"] = *run.maxError;
    spec["correctness"] = std::move(correctness);
  }
  std::vector<std::string> remarks = workload.notes;
  if (!run.message.empty())
    remarks.insert(remarks.begin(), run.message);
  if (const Timing *timing = recordedTiming(run)) {
    addTiming(*timing, run.protocol, spec);
    if (timing->controlDrifted)
      remarks.emplace_back(
          "the control kernel drifted, so the time is suspect");
  }
  Object document =
      makeDocument("BenchmarkRun", "kb-" + workload.op + "-" + workload.name,
                   workload.name, std::move(spec));
  if (!remarks.empty())
    (*document.getObject("metadata"))["description"] =
        clipped(llvm::join(remarks, "; "), 2000);
  return document;
}

/// The declared outputs come first, so that a case keeps its digest whether or
/// not it compiled.
static std::vector<GraphInput> outputsOf(const Workload &workload,
                                         const Run &run) {
  if (workload.outputs.empty())
    return run.outputs;
  std::vector<GraphInput> outputs;
  outputs.reserve(workload.outputs.size());
  for (const DeclaredOutput &output : workload.outputs)
    outputs.push_back({output.name, output.spec()});
  return outputs;
}

Expected<std::string> record::format(const Workload &workload, const Run &run) {
  std::vector<GraphInput> outputs = outputsOf(workload, run);
  if (workload.failure || workload.graph.inputs.empty() || outputs.empty())
    return unsupported(
        "a record needs at least one input and one known output");
  if (const Timing *timing = recordedTiming(run))
    for (double us : timing->samplesUs)
      if (!(us >= 0 && us < 1e12))
        return internalError("a sample of {0} us is no time", us);

  Object operation = operationDocument(workload, run, outputs);
  Object workloadCase = workloadDocument(workload, outputs, operation);
  Object implementation =
      implementationDocument(workload, run, outputs, operation);
  Object protocol = protocolDocument(run);
  Object environment = environmentDocument(run.environment);
  Object links{{"implementationDigest", digestOfDocument(implementation)},
               {"workloadDigest", digestOfDocument(workloadCase)},
               {"protocolDigest", digestOfDocument(protocol)},
               {"environmentDigest", digestOfDocument(environment)}};
  return indentedJson(
      Object{{"run", runDocument(workload, run, std::move(links))},
             {"protocol", std::move(protocol)},
             {"environment", std::move(environment)},
             {"workload", std::move(workloadCase)},
             {"implementation", std::move(implementation)},
             {"operation", std::move(operation)},
             {"project", makeDocument("SoftwareProject", "kb", "kb",
                                      Object{{"name", "kb"}})}});
}
