// The table for people, and what goes round the other formats.

#include "Report.h"

#include "Explain.h"
#include "JsonLine.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/Format.h"

#include <cmath>

using namespace kb;
using namespace kb::driver;

void GeometricMean::add(double value, double weight) {
  sumOfLogs += weight * std::log(value);
  sumOfWeights += weight;
}

double GeometricMean::value() const {
  return std::exp(sumOfLogs / sumOfWeights);
}

void Tally::add(const CaseRun &run) {
  ++done;
  ++byStatus[static_cast<size_t>(run.status)];
  // A case with no elements launches nothing, and has no time to speak of.
  if (!run.timing || run.chosen.program->numRunLaunches() == 0 ||
      run.trafficBytes() == 0)
    return;
  double us = run.timing->latencyUs();
  auto calls = static_cast<double>(run.workload.totalCalls());
  latencyUs.add(us);
  latencyUsByCalls.add(us, calls);
  overFloor.add(us / run.floor.us());
  overFloorByCalls.add(us / run.floor.us(), calls);
  const std::optional<TuneReport> &report = run.chosen.report;
  if (report && report->defaultValue > 0 && report->bestValue > 0)
    speedupByTuning.add(report->defaultValue / report->bestValue);
}

bool Tally::allPassedOrSkipped() const {
  return byStatus[static_cast<size_t>(Status::Passed)] +
             byStatus[static_cast<size_t>(Status::Skipped)] ==
         static_cast<int64_t>(done);
}

Report::Report(const Options &options, const DeviceInfo &device,
               Console &console, ArrayRef<Case> cases)
    : options(options), device(device), console(console),
      numCases(cases.size()),
      timed(!options.checkOnly && !device.target.simulated) {
  constexpr size_t kMaxNameWidth = 64;
  for (const Case &selected : cases)
    nameWidth = std::max(
        nameWidth, std::min(selected.workload.name.size(), kMaxNameWidth));
}

std::string Report::tableRow(StringRef name, StringRef status,
                             ArrayRef<std::string> figures,
                             StringRef config) const {
  std::string row;
  llvm::raw_string_ostream os(row);
  os << llvm::left_justify(printable(name), nameWidth) << "  "
     << llvm::left_justify(status, 11);
  for (const std::string &figure : figures)
    os << " "
       << llvm::right_justify(figure, &figure == &figures.back() ? 13 : 9);
  os << "  " << printable(config);
  return StringRef(row).rtrim().str() + "\n";
}

void Report::printHeader() {
  if (!options.runsCases() || options.format == Format::Jsonl)
    return;
  if (options.format == Format::Csv)
    return console.print(formatCsvHeader());
  console.print(llvm::formatv("device {0}: {1}, {2}{3}\n", device.id,
                              device.product, device.target.arch,
                              device.target.simulated
                                  ? " (it checks, and gives no times)"
                                  : "")
                    .str());
  if (timed)
    console.print(tableRow(
        "case", "status",
        {"time us", "floor us", "x floor", "GB/s", "file's metric"}, "config"));
  else
    console.print(
        tableRow("case", "status", {"launches", "max error"}, "config"));
}

static std::string fixed(double value, int digits) {
  std::string text;
  llvm::raw_string_ostream(text) << llvm::format("%.*f", digits, value);
  return text;
}

static std::vector<std::string> timeFigures(const CaseRun &run) {
  if (!run.timing)
    return std::vector<std::string>(5);
  double us = run.timing->latencyUs();
  std::string metric;
  if (!run.workload.metrics.empty()) {
    const Metric &first = run.workload.metrics.front();
    metric = fixed(first.value / us / 1e3, 0) +
             (first.kind == Metric::Kind::Bytes ? " GB/s" : " GFLOP/s");
  }
  return {fixed(us, 2), fixed(run.floor.us(), 2), fixed(us / run.floor.us(), 2),
          fixed(static_cast<double>(run.trafficBytes()) / us / 1e3, 0), metric};
}

static std::vector<std::string> checkFigures(const CaseRun &run) {
  std::vector<std::string> figures(2);
  if (run.chosen.program)
    figures[0] = std::to_string(run.chosen.program->numRunLaunches());
  if (run.maxError)
    llvm::raw_string_ostream(figures[1]) << llvm::format("%.2g", *run.maxError);
  return figures;
}

std::string Report::tableRow(const CaseRun &run) const {
  std::string config = run.configText(), source = run.configSourceText();
  // A model's configs would fill a screen; --profile lists them.
  if (size_t count = run.chosen.kernels.size(); count > 4) {
    auto known = llvm::count_if(run.chosen.kernels, [](const KernelChoice &k) {
      return k.source > ConfigSource::Pinned;
    });
    config = llvm::formatv("{0} kernels, {1} of them tuned", count, known);
  } else if (!config.empty() && source != "default")
    config += " (" + source + ")";
  std::string text =
      tableRow(run.workload.name, toString(run.status),
               timed ? timeFigures(run) : checkFigures(run), config);
  auto addLine = [&](const std::string &line) {
    if (!line.empty())
      text += "  " + printable(line, /*keepLines=*/true) + "\n";
  };
  for (const std::string &note : run.workload.notes)
    addLine(note);
  addLine(run.message);
  if (run.configsChecked > 0)
    addLine(llvm::formatv("{0} of {1} configs passed",
                          run.configsChecked - run.configsFailed,
                          run.configsChecked));
  if (!run.repeat.empty())
    addLine("repeat: " + run.repeat);
  return text + printable((run.profile ? run.profile->format() : "") +
                              (run.slowest ? run.slowest->format() : "") +
                              formatExplanations(run),
                          /*keepLines=*/true);
}

void Report::printListing(const CaseRun &run) {
  if (run.listing.empty())
    return;
  std::string where = printable(run.workload.where());
  std::string heading;
  if (options.listKnobs)
    heading = where + "\n";
  else if (numCases > 1)
    heading = (listedOne ? "\n// -----\n// " : "// ") + where + "\n";
  listedOne = true;
  console.print(heading + run.listing);
}

void Report::print(const CaseRun &run) {
  if (run.chosen.report)
    console.note(run.workload.name + ": " + run.chosen.report->summary());
  bool emitsLine = options.format == Format::Jsonl && options.emit &&
                   options.emit != Stage::Cubin;
  if (!options.runsCases() && !emitsLine)
    printListing(run);
  else if (options.format == Format::Table)
    return console.print(tableRow(run));
  else if (options.format == Format::Jsonl)
    console.print(formatJsonLine(run, device));
  else
    console.print(formatCsvRow(run, device));

  // Standard output is for a program here, so a person is told separately.
  if (run.status != Status::Passed && run.status != Status::Skipped)
    console.note(
        ("kb-run: " + toString(run.status) + ": " + run.message).str());
  if (!run.repeat.empty())
    console.note("  repeat: " + run.repeat);
  if (options.format == Format::Csv && !run.explanations.empty())
    console.note(run.workload.name + "\n" +
                 StringRef(formatExplanations(run)).rtrim().str());
}

static std::string formatMeans(StringRef title, const GeometricMean &latencyUs,
                               const GeometricMean &overFloor) {
  return llvm::formatv("\n{0}: {1:F2} us, {2:F3}x the floor", title,
                       latencyUs.value(), overFloor.value());
}

void Report::printSummary(const Tally &tally) {
  if (!options.runsCases())
    return;
  std::vector<std::string> counts;
  for (auto [status, count] : llvm::enumerate(tally.byStatus))
    if (count > 0)
      counts.push_back(llvm::formatv("{0} {1}", count,
                                     toString(static_cast<Status>(status))));
  if (tally.done < numCases)
    counts.push_back(llvm::formatv("{0} not run", numCases - tally.done));
  std::string text =
      llvm::formatv("{0} case{1}{2}{3}", numCases, numCases == 1 ? "" : "s",
                    counts.empty() ? "" : ": ", llvm::join(counts, ", "));

  if (tally.latencyUs.sumOfWeights > 0)
    text += formatMeans("geometric mean", tally.latencyUs, tally.overFloor) +
            formatMeans("weighted by calls", tally.latencyUsByCalls,
                        tally.overFloorByCalls);
  if (tally.speedupByTuning.sumOfWeights > 0)
    text += llvm::formatv("\ndefault over tuned, in geometric mean: {0:F3}x",
                          tally.speedupByTuning.value());
  if (options.format == Format::Table)
    console.print("\n" + text + "\n");
  else
    console.note(text);
}
