// The fields of --format jsonl. docs/kb-run.md lists them.

#include "JsonLine.h"

#include "kb/Workload/FillJson.h"

#include "llvm/ADT/StringExtras.h"

#include <nlohmann/json.hpp>

using namespace kb;
using namespace kb::driver;
using Json = nlohmann::ordered_json;

/// Rises when a field changes its meaning or goes away.
static constexpr int kFormatVersion = 1;

static Json list(ArrayRef<int64_t> values) { return values.vec(); }

static Json describe(const std::string &name, const TensorSpec &spec) {
  return {{"name", name},
          {"dtype", kb::toString(spec.dtype).str()},
          {"shape", list(spec.shape)},
          {"strides", list(spec.strides)},
          {"offset", spec.offset}};
}

namespace {

struct AttrToJson {
  Json operator()(std::monostate) const { return nullptr; }
  Json operator()(double value) const { return numberToJson(value); }
  Json operator()(int64_t value) const { return value; }
  Json operator()(const std::string &value) const { return value; }
  template <typename T> Json operator()(const std::vector<T> &values) const {
    Json items = Json::array();
    for (T value : values)
      items.push_back((*this)(value));
    return items;
  }
};

} // namespace

/// What a peer needs to rebuild the case.
static void addCase(Json &line, const CaseRun &run) {
  const Workload &workload = run.workload;
  Json &attrs = line["attrs"] = Json::object();
  if (workload.graph.nodes.size() == 1)
    for (const auto &[name, value] : workload.graph.nodes.front().attrs)
      attrs[name] = std::visit(AttrToJson(), value);

  Json &inputs = line["inputs"] = Json::array();
  for (auto [input, fill] :
       llvm::zip_equal(workload.graph.inputs, workload.fills)) {
    inputs.push_back(describe(input.name, input.spec));
    // A model's weights are too many to list.
    bool isWeight = input.constant && fill.kind == Fill::Kind::Values;
    inputs.back()["fill"] = isWeight ? Json{{"kind", "weights"}}
                                     : fillToJson(fill, input.spec.dtype);
  }
  Json &outputs = line["outputs"] = Json::array();
  for (size_t index = 0; index < run.problem.numOutputs(); ++index) {
    const ProgramBuffer &output = run.problem.output(index);
    outputs.push_back(describe(output.name, output.spec));
    if (output.countBuffer < 0)
      continue;
    outputs.back()["max_shape"] = list(output.spec.shape);
    if (index < run.outputShapes.size())
      outputs.back()["shape"] = list(run.outputShapes[index]);
  }
}

static void addTimes(Json &line, const CaseRun &run,
                     const bench::Timing &timing) {
  double latencyUs = timing.latencyUs();
  line["latency_us"] = latencyUs;
  line["floor_us"] = run.floor.us();
  line["stream_us"] = run.floor.streamUs;
  line["arithmetic_us"] = run.floor.arithmeticUs;
  line["floor_ratio"] = latencyUs / run.floor.us();
  line["gb_per_s"] = static_cast<double>(run.trafficBytes()) / latencyUs / 1e3;
  line["protocol"] =
      timing.protocol == bench::Protocol::Replay ? "replay" : "kernelbench";
  line["copies"] = timing.runsPerSample;
  if (run.drift > 0)
    line["control_drift"] = run.drift;
}

static Json describeMetrics(const CaseRun &run) {
  Json metrics = Json::array();
  for (const Metric &metric : run.workload.metrics) {
    bool bytes = metric.kind == Metric::Kind::Bytes;
    Json item = {{"type", bytes ? "bandwidth" : "gflops"},
                 {"value", metric.value}};
    if (!metric.name.empty())
      item["name"] = metric.name;
    if (run.timing)
      item["giga_per_s"] = metric.value / run.timing->latencyUs() / 1e3;
    metrics.push_back(item);
  }
  return metrics;
}

template <typename T> static Json orNull(const std::optional<T> &value) {
  return value ? Json(*value) : Json();
}

static Json describe(const Explanation &explanation, const CaseRun &run) {
  const Kernel &kernel = run.chosen.program->kernels[explanation.kernel];
  Json item = {{"kernel", kernel.name},
               {"schedule", kernel.schedule},
               {"config", kernel.config},
               {"config_source", run.configSource(explanation.kernel).str()},
               {"blocks", kernel.blocks},
               {"threads", kernel.threads},
               {"shared_bytes", kernel.sharedBytes},
               {"registers", orNull(explanation.registers)},
               {"spill_bytes", orNull(explanation.spillBytes)},
               {"blocks_per_sm", explanation.blocksPerSm},
               {"occupancy", explanation.occupancy},
               {"occupancy_limit", explanation.occupancyLimit.str()},
               {"waves", explanation.waves}};
  if (const std::optional<KernelCounts> &counts = explanation.counts) {
    item["sector_efficiency"] = orNull(explanation.sectorEfficiency());
    item["bank_conflicts"] = counts->bankConflicts;
    item["shared_passes"] = counts->sharedWavefronts;
    item["warp_instructions"] = counts->warpInstructions;
    item["limited_by"] = explanation.limitedBy.str();
  }
  return item;
}

/// The fields that only some flags or outcomes give.
static void addExtras(Json &line, const CaseRun &run) {
  if (const std::optional<TuneReport> &report = run.chosen.report) {
    if (!report->simulated && report->defaultValue > 0)
      line["default_latency_us"] = report->defaultValue;
    line["tuning"] = report->toJson();
  }
  if (run.configsChecked > 0) {
    line["configs_checked"] = run.configsChecked;
    line["configs_failed"] = run.configsFailed;
  }
  for (const SizeResult &result : run.sizes) {
    Json item = {{"confirmed", result.isConfirmed},
                 {"latency_us", orNull(result.latencyUs)}};
    for (auto [size, value] :
         llvm::zip_equal(run.chosen.program->sizes, result.values))
      item["at"][size.name] = value;
    line["sizes"].push_back(item);
  }
  for (const Explanation &explanation : run.explanations)
    line["explain"].push_back(describe(explanation, run));
  if (run.profile)
    line["profile"] = run.profile->toJson();
  if (run.slowest)
    line["slowest"] = run.slowest->toJson();
  for (auto [key, text] : {std::pair("repeat", &run.repeat),
                           {"emitted", &run.listing},
                           {"program", &run.programPath},
                           {"floor_program", &run.floorProgramPath},
                           {"export", &run.exportPath},
                           {"record", &run.recordPath}})
    if (!text->empty())
      line[key] = *text;
}

static Json describe(const CaseRun &run, const DeviceInfo &device) {
  const Workload &workload = run.workload;
  const bench::ProgramRef &program = run.chosen.program;
  Json line = {{"name", workload.name},
               {"op", workload.op},
               {"device", device.id},
               {"status", toString(run.status).str()},
               {"message", run.message},
               {"launches", program ? program->numRunLaunches() : 0},
               {"config", run.configText()},
               {"max_error", orNull(run.maxError)},
               {"compile_s", program ? Json(run.compileSeconds) : Json()}};
  if (run.timing)
    addTimes(line, run, *run.timing);
  line["file"] = workload.file;
  if (workload.line > 0)
    line["line"] = workload.line;
  line["arch"] = device.target.arch;
  line["schedule"] = run.scheduleText();
  line["config_source"] = run.configSourceText();
  if (program &&
      llvm::any_of(program->kernels, std::mem_fn(&Kernel::dependent)))
    line["dependent_launch"] = true;
  line["calls"] = workload.totalCalls();
  line["models"] = Json::array();
  for (const ModelCalls &model : workload.models)
    line["models"].push_back(model.model);
  line["notes"] = workload.notes;
  if (run.plan) {
    line["bytes"] = run.trafficBytes();
    line["flops"] = run.problem.arithmetic.flops;
    line["work"] = run.problem.numerics.work;
    line["metrics"] = describeMetrics(run);
    addCase(line, run);
  }
  addExtras(line, run);
  line["format_version"] = kFormatVersion;
  return line;
}

static std::string asLine(const Json &line) {
  return line.dump(-1, ' ', false, Json::error_handler_t::replace) + "\n";
}

std::string driver::formatJsonLine(const CaseRun &run,
                                   const DeviceInfo &device) {
  return asLine(describe(run, device));
}

std::string driver::formatCaseLine(const Workload &workload) {
  Json line = {
      {"name", workload.name}, {"op", workload.op}, {"file", workload.file}};
  if (workload.line > 0)
    line["line"] = workload.line;
  line["calls"] = workload.totalCalls();
  line["format_version"] = kFormatVersion;
  return asLine(line);
}
