// Reads a case file: the keys of the file, and those of a case that lie outside
// its call.

#include "CaseCall.h"
#include "FileOperator.h"
#include "Readers.h"
#include "kb/Support/Words.h"

#include <cmath>

using namespace kb;
using namespace kb::reader;

static constexpr size_t kMaxKnobValues = 32;
static constexpr size_t kMaxWarningsOfCase = 4;

static void warnOfKnob(StringRef name, FileState &file) {
  file.warnOnce(("knob " + name).str(), [&] {
    return "the knob " + quote(name) + " is not one of kb's, and is ignored" +
           hint(name, {"WORKGROUP_SIZE"});
  });
}

static Error readKnobs(Fields &fields, FileState &file, KnobLimits &limits) {
  KB_ASSIGN(Fields space, fields.child("tunableSpace"));
  for (const auto &[name, values] : space.members()) {
    if (!sameName(name, "WORKGROUP_SIZE")) {
      warnOfKnob(name, file);
      continue;
    }
    KB_ASSIGN(Shape sizes, space.integers(name));
    if (sizes.empty() || sizes.size() > kMaxKnobValues ||
        llvm::any_of(sizes, [](int64_t n) { return n < 1 || n > 1024; }))
      return wrongField(space.pathTo(name), values,
                        "a list of 1 to 32 integers in [1, 1024]");
    std::vector<std::string> &threads = limits["threads"];
    threads.clear();
    for (int64_t size : sizes)
      threads.push_back(std::to_string(size));
  }
  KB_ASSIGN(Fields fixed, fields.child("tunables"));
  for (const auto &member : fixed.members())
    file.warnOnce("tunable " + member.first, [&] {
      return "field " + quote(fixed.pathTo(member.first)) + " is ignored";
    });
  return Error::success();
}

/// Metrics see `vars` and `args` alike as "args.NAME".
static Error addNamedValues(Fields &fields, llvm::StringMap<Term> &names) {
  for (StringRef key : {"vars", "args"}) {
    KB_ASSIGN(Fields values, fields.child(key));
    for (const auto &[name, value] : values.members()) {
      std::string full = "args." + name;
      if (std::optional<double> number = asNumber(value)) {
        names[full] = *number;
      } else if (value.is_string()) {
        names[full] = excerpt(value.get_ref<const std::string &>());
      } else if (value.is_array() && value.size() <= kMaxRank) {
        Shape shape;
        for (const Json &item : value)
          shape.push_back(asInt64(item).value_or(-1));
        if (llvm::all_of(shape, [](int64_t size) { return size >= 0; }))
          names[full] = shape;
      }
    }
  }
  return Error::success();
}

static Expected<Metric> readMetric(const Json &json, const std::string &path,
                                   const llvm::StringMap<Term> &names,
                                   FileState &file) {
  KB_ASSIGN(Fields fields, Fields::of(json, path));
  Metric metric;
  KB_ASSIGN(metric.name, fields.text("name", ""));
  KB_ASSIGN(std::string type, fields.text("type"));
  if (sameName(type, "gflops"))
    metric.kind = Metric::Kind::Flops;
  else if (!sameName(type, "bandwidth"))
    return wrongField(fields.pathTo("type"), type,
                      "bandwidth or gflops" +
                          hint(type, {"bandwidth", "gflops"}));
  KB_ASSIGN(const Json *value, fields.require("value"));
  Expected<double> number =
      value->is_string()
          ? evaluate(value->get_ref<const std::string &>(), names)
          : fields.number("value");
  if (!number)
    return withContext("field " + quote(fields.pathTo("value")),
                       number.takeError());
  if (!std::isfinite(*number) || *number < 0)
    return wrongField(fields.pathTo("value"), *value, "finite, and 0 or more");
  metric.value = *number;
  fields.ignore({"provenance"});
  fields.warnOfOthers(file);
  return metric;
}

static Error readBench(Fields &fields, const llvm::StringMap<Term> &names,
                       FileState &file, Workload &workload) {
  KB_ASSIGN(Fields bench, fields.child("bench"));
  if (const Json *primary = bench.find("primary")) {
    if (!primary->is_boolean())
      return wrongField(bench.pathTo("primary"), *primary, "true or false");
    workload.primary = primary->get<bool>();
  }
  const Json *metrics = bench.find("metrics");
  if (metrics && (!metrics->is_array() || metrics->size() > 64))
    return wrongField(bench.pathTo("metrics"), *metrics,
                      "a list of at most 64 metrics");
  for (size_t i = 0; metrics && i < metrics->size(); ++i) {
    std::string path = llvm::formatv("bench.metrics[{0}]", i);
    Expected<Metric> metric = readMetric((*metrics)[i], path, names, file);
    if (metric)
      workload.metrics.push_back(std::move(*metric));
    else if (workload.warnings.size() >= kMaxWarningsOfCase)
      llvm::consumeError(metric.takeError());
    else
      workload.warnings.push_back(
          workload.where() +
          ": a metric is left out: " + takeFailure(metric.takeError()).message);
  }
  bench.ignore({"provenance"});
  bench.warnOfOthers(file);
  return Error::success();
}

/// Of a case that is one call. What is wrong with it is said when it is read.
static std::optional<CaseNames> namesOf(const Json &json) {
  std::optional<Fields> fields = llvm::expectedToOptional(Fields::of(json, ""));
  if (fields && fields->find("graph"))
    return std::nullopt;
  auto keys = [&](StringRef key) {
    SmallVector<StringRef> names;
    if (const Json *tensors = fields ? fields->find(key) : nullptr;
        tensors && tensors->is_object())
      for (const auto &member : tensors->get_ref<const Json::object_t &>())
        names.push_back(member.first);
    return names;
  };
  return CaseNames{keys("inputs"), keys("outputs")};
}

namespace {
class CaseFileReader {
public:
  CaseFileReader(const Source &source, const Document &document)
      : source(source), document(document) {
    file.where = fileLabel(source.path);
  }

  Expected<WorkloadFile> read() {
    if (!document.root.is_object())
      return invalid(
          "is a JSON list, must be an object with the field 'cases'");
    KB_ASSIGN(Fields top, Fields::of(document.root, ""));
    KB_ASSIGN(const Json *cases, top.require("cases"));
    if (!cases->is_array() || cases->empty() || cases->size() > kMaxCases)
      return wrongField("cases", *cases,
                        llvm::formatv("a list of 1 to {0} cases", kMaxCases));
    KB_TRY(readShared(top, *cases));

    WorkloadFile result;
    result.workloads.resize(cases->size());
    for (auto [index, workload] : llvm::enumerate(result.workloads))
      if (Error error = readCase((*cases)[index], index, workload))
        workload.failure = takeFailure(std::move(error));
    result.warnings = std::move(file.warnings);
    return result;
  }

private:
  Error readShared(Fields &top, const Json &cases) {
    KB_ASSIGN(std::string op, top.text("op", ""));
    std::vector<CaseNames> names;
    for (const Json &json : cases)
      if (std::optional<CaseNames> own = namesOf(json))
        names.push_back(std::move(*own));
    if (!names.empty()) {
      KB_ASSIGN(choice, chooseOperator(source.op.empty() ? op : source.op,
                                       source.path, names, source.operators));
    }
    if (choice.guessed)
      file.warnOnce("op", [&] {
        return "read as " + choice.name + ", by the names of its inputs";
      });
    KB_ASSIGN(Fields fixtures, top.child("fixtureArrays"));
    for (const auto &[name, values] : fixtures.members())
      file.fixtures[name] = &values;
    KB_TRY(readKnobs(top, file, knobLimits));
    top.ignore({"provenance", "$schema"});
    top.warnOfOthers(file);
    return Error::success();
  }

  /// A case with no name, or with that of another, gets its number.
  Error readName(Fields &fields, size_t index, Workload &workload) {
    KB_ASSIGN(std::string name, fields.text("name"));
    if (name.empty())
      return wrongField("name", name, "a name");
    auto [first, isNew] = numberByName.try_emplace(name, index + 1);
    workload.name = isNew ? name : name + workload.name;
    if (isNew)
      return Error::success();
    return invalid("field 'name' is {0}, and so is that of case number {1}",
                   quote(name), first->second);
  }

  Error readCase(const Json &json, size_t index, Workload &workload) {
    workload.file = source.path;
    workload.name = "#" + std::to_string(index + 1);
    workload.op = choice.name;
    workload.knobLimits = knobLimits;
    KB_ASSIGN(Fields fields, Fields::of(json, ""));
    KB_TRY(readName(fields, index, workload));
    file.where = workload.where();
    KB_ASSIGN(std::string preset, fields.text("preset", ""));
    workload.preset = StringRef(preset).trim();
    if (auto twice = document.ambiguousCases.find(index);
        twice != document.ambiguousCases.end())
      return makeError({ErrorKind::Invalid, twice->second});
    KB_ASSIGN(workload.expectError, fields.text("expectError", ""));

    llvm::StringMap<Term> names;
    if (fields.find("graph")) {
      workload.op = "graph";
      KB_TRY(readGraph(fields, source.operators, file, workload, names));
    } else if (choice.signature) {
      KB_TRY(readCall(fields, *choice.signature, file, workload, names));
    } else {
      // A misspelt 'graph' would leave the case with no operator.
      KB_TRY(fields.refuseMisspelt("graph"));
      return makeError(choice.failure);
    }
    KB_TRY(addNamedValues(fields, names));
    KB_TRY(readBench(fields, names, file, workload));
    KB_TRY(readKnobs(fields, file, workload.knobLimits));
    fields.ignore({"provenance", "skipGpu", "requires"});
    fields.warnOfOthers(file);
    return Error::success();
  }

  const Source &source;
  const Document &document;
  FileState file;
  OperatorChoice choice;
  KnobLimits knobLimits;
  llvm::StringMap<size_t> numberByName;
};
} // namespace

Expected<WorkloadFile> reader::readCaseFile(const Source &source,
                                            size_t start) {
  KB_ASSIGN(Document document, parseJson(source.text, start));
  return CaseFileReader(source, document).read();
}
