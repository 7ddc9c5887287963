#include "Entry.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/BLAKE3.h"

#include <nlohmann/json.hpp>

#include <cmath>

using namespace kb;
using namespace kb::tune;
using Json = nlohmann::ordered_json;

static constexpr int kFormat = 1;
static constexpr const char *kSimulator = "simulator";
static constexpr size_t kMaxLineBytes = 1 << 16;

std::string tune::digestOf(ArrayRef<StringRef> parts) {
  llvm::BLAKE3 hash;
  for (StringRef part : parts) {
    hash.update(std::to_string(part.size()) + ":");
    hash.update(part);
  }
  return llvm::toHex(hash.final<16>(), /*LowerCase=*/true);
}

static std::string nameOf(const DeviceInfo &device) {
  const Target &target = device.target;
  std::string product = target.simulated ? kSimulator : device.product;
  return product + "/" + target.arch + "/" + std::to_string(target.numSms);
}

Key Key::of(const KernelPlan &kernel, const DeviceInfo &device) {
  return {nameOf(device), kernel.space->schedule().str(),
          kernel.space->version(), digestOf({kernel.ir})};
}

Key Key::of(const Plan &plan, const DeviceInfo &device) {
  std::string launches;
  for (const Launch &launch : plan.skeleton.launches)
    launches += llvm::formatv("{0} {1} {2};", launch.kernel, launch.setUp,
                              llvm::iterator_range(launch.operands));
  std::vector<StringRef> parts = {launches};
  for (const KernelPlan &kernel : plan.kernels)
    parts.emplace_back(kernel.ir);
  return {nameOf(device), "graph", /*version=*/1, digestOf(parts)};
}

Key Key::ofKnobs(const Plan &plan, const DeviceInfo &device) {
  // Knobs are named by the numbers of the source's operators.
  return {nameOf(device), "graph-knobs", /*version=*/1,
          digestOf({of(plan, device).ir, plan.source})};
}

bool Key::isSimulated() const {
  return StringRef(device).split('/').first == kSimulator;
}

bool Key::isKinOf(const Key &other) const {
  auto archOf = [](StringRef device) {
    return device.rsplit('/').first.rsplit('/').second;
  };
  return schedule == other.schedule && version == other.version &&
         isSimulated() == other.isSimulated() &&
         archOf(device) == archOf(other.device);
}

std::string tune::formatLimits(const KnobLimits &limits) {
  std::string text;
  for (auto [name, values] : limits) {
    llvm::sort(values);
    text += (text.empty() ? "" : ",") + name + "=" + llvm::join(values, "|");
  }
  return text;
}

static double rounded(double value) { return std::round(value * 1e3) / 1e3; }

/// A score must never be taken for a time.
static const char *valueField(const Key &key) {
  return key.isSimulated() ? "score" : "us";
}

static Json startLine(const Key &key, StringRef label, StringRef config) {
  return {{"format", kFormat},
          {"label", label.str()},
          {"config", config.str()},
          {"schedule", key.schedule},
          {"version", key.version},
          {"device", key.device},
          {"ir", key.ir}};
}

static std::string finishLine(const Json &line) {
  return line.dump(-1, ' ', false, Json::error_handler_t::replace);
}

std::string tune::toLine(const Entry &entry) {
  Json line = startLine(entry.key, entry.label, entry.config);
  line[valueField(entry.key)] = rounded(entry.value);
  line["features"] = Json::array();
  for (double feature : entry.features)
    line["features"].push_back(rounded(feature));
  if (!entry.limits.empty())
    line["limits"] = entry.limits;
  if (!entry.finished)
    line["finished"] = false;
  return finishLine(line);
}

std::string tune::toLine(const Trial &trial) {
  Json line = startLine(trial.key, trial.label, trial.config);
  line["context"] = trial.context;
  line["status"] = trial.cause.empty() ? "passed" : trial.cause;
  line["estimate"] = rounded(trial.estimateUs);
  if (trial.cause.empty())
    line[valueField(trial.key)] = rounded(trial.value);
  else
    line["message"] = trial.message;
  if (trial.floorUs > 0)
    line["floor_us"] = rounded(trial.floorUs);
  return finishLine(line);
}

static Error readText(const Json &line, const char *field, std::string &into) {
  auto value = line.find(field);
  if (value == line.end() || !value->is_string())
    return invalid("field '{0}' must be a string", field);
  into = value->get<std::string>();
  return Error::success();
}

static Expected<double> readNumber(const Json &line, const char *field) {
  auto value = line.find(field);
  if (value == line.end() || !value->is_number() || value->get<double>() < 0 ||
      value->get<double>() > 1e300)
    return invalid("field '{0}' must be a number that is not negative", field);
  return value->get<double>();
}

static Expected<int> readInteger(const Json &line, const char *field) {
  KB_ASSIGN(double value, readNumber(line, field));
  if (value != std::floor(value) || value > 1e9)
    return invalid("field '{0}' must be a small integer", field);
  return static_cast<int>(value);
}

static Error readFeatures(const Json &line, std::vector<double> &into) {
  auto list = line.find("features");
  if (list == line.end() || !list->is_array() ||
      !llvm::all_of(*list, [](const Json &item) { return item.is_number(); }))
    return invalid("field 'features' must be a list of numbers");
  into = list->get<std::vector<double>>();
  return Error::success();
}

static Expected<Entry> parseEntry(StringRef text) {
  if (text.size() > kMaxLineBytes)
    return invalid("it is longer than {0} bytes", kMaxLineBytes);
  // Without the depth limit, a long run of brackets would exhaust the stack.
  Json line = Json::parse(
      text.begin(), text.end(),
      [](int depth, Json::parse_event_t, Json &) { return depth < 4; },
      /*allow_exceptions=*/false);
  if (!line.is_object())
    return invalid("it is not a JSON object");
  KB_ASSIGN(int format, readInteger(line, "format"));
  if (format != kFormat)
    return invalid("field 'format' is {0}, and this kb reads only {1}", format,
                   kFormat);
  Entry entry;
  KB_TRY(readText(line, "label", entry.label));
  KB_TRY(readText(line, "config", entry.config));
  KB_TRY(readText(line, "schedule", entry.key.schedule));
  KB_TRY(readText(line, "device", entry.key.device));
  KB_TRY(readText(line, "ir", entry.key.ir));
  KB_ASSIGN(entry.key.version, readInteger(line, "version"));
  KB_ASSIGN(entry.value, readNumber(line, valueField(entry.key)));
  KB_TRY(readFeatures(line, entry.features));
  if (line.contains("limits"))
    KB_TRY(readText(line, "limits", entry.limits));
  if (auto finished = line.find("finished"); finished != line.end()) {
    if (!finished->is_boolean())
      return invalid("field 'finished' must be true or false");
    entry.finished = finished->get<bool>();
  }
  return entry;
}

Expected<std::vector<Entry>> tune::parseEntries(StringRef text,
                                                StringRef file) {
  std::vector<Entry> entries;
  size_t number = 0;
  for (StringRef line : llvm::split(text, '\n')) {
    ++number;
    if (line.trim().empty())
      continue;
    Expected<Entry> entry = parseEntry(line);
    if (!entry)
      return withContext(file + ": line " + llvm::Twine(number),
                         entry.takeError());
    entries.push_back(std::move(*entry));
  }
  return entries;
}
