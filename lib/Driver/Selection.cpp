// Reads the files, filters and shards their cases, and applies the flags that
// change a case.

#include "Selection.h"

#include "CaseFilter.h"

#include "kb/Driver/GraphFile.h"
#include "kb/Support/Text.h"
#include "kb/Support/Words.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringMap.h"
#include "llvm/Support/FileSystem.h"

#include <cmath>

using namespace kb;
using namespace kb::driver;

static bool isStream(const std::string &path) {
  llvm::sys::fs::file_status status;
  return path == "-" || (!llvm::sys::fs::status(path, status) &&
                         llvm::sys::fs::is_other(status));
}

Expected<std::string> driver::readWholeFile(const std::string &path,
                                            Streams &streams) {
  if (auto known = streams.find(path); known != streams.end())
    return known->second;
  KB_ASSIGN(std::string bytes, readFile(path));
  if (isStream(path))
    streams[path] = bytes;
  return bytes;
}

static Expected<WorkloadFile>
readCases(const std::string &path, const Options &options, Streams &streams) {
  KB_ASSIGN(std::string bytes, readWholeFile(path, streams));
  return parseCases(bytes, path, {options.op}, options.tf32);
}

/// Widens a range to the one round zero that holds it: [0, 1) becomes [-1, 1).
static void makeSigned(Fill &fill) {
  if (fill.kind == Fill::Kind::Uniform) {
    double reach =
        std::max(std::abs(fill.offset), std::abs(fill.offset + fill.scale));
    fill.offset = -reach;
    fill.scale = 2 * reach;
  } else if (fill.kind == Fill::Kind::Integer && fill.min >= 0) {
    int64_t last = fill.min + static_cast<int64_t>(fill.range - 1);
    fill.min = -last;
    fill.range = 2 * static_cast<uint64_t>(last) + 1;
  }
}

void driver::applyFlags(Workload &workload, const Options &options) {
  if (workload.failure)
    return;
  for (auto [fill, input] :
       llvm::zip_equal(workload.fills, workload.graph.inputs)) {
    if (fill.isRandom() && options.seed != 0)
      fill.seed += streamSeed(static_cast<int64_t>(options.seed), 0);
    if (options.signedInputs && isFloat(input.spec.dtype))
      makeSigned(fill);
  }
}

/// `taken` is in lower case, since some file systems know no other. It has the
/// last number that was tried after each stem.
static std::string uniqueStem(StringRef name, llvm::StringMap<int> &taken) {
  std::string base = name.take_front(120).str();
  // With no dot in it, a stem cannot end in another's ".floor".
  std::ranges::replace_if(
      base, [](char c) { return !llvm::isAlnum(c) && c != '-'; }, '_');
  if (base.empty() || base.front() == '-')
    base.insert(0, "_");
  std::string stem = base;
  while (!taken.try_emplace(StringRef(stem).lower(), 1).second)
    stem = base + "-" + std::to_string(++taken[StringRef(base).lower()]);
  return stem;
}

Selection driver::selectCases(const Options &options, Streams &streams) {
  Selection selection;
  std::vector<Workload> workloads;
  CaseFilter filter(options);
  for (const std::string &path : options.files) {
    Expected<WorkloadFile> file = readCases(path, options, streams);
    if (!file) {
      selection.errors.push_back(takeFailure(file.takeError()).message);
      continue;
    }
    llvm::append_range(selection.warnings, file->warnings);
    for (Workload &workload : file->workloads)
      if (filter.selects(workload))
        workloads.push_back(std::move(workload));
  }
  if (workloads.empty() && selection.errors.empty())
    selection.errors.push_back(llvm::join(options.files, ", ") + ": " +
                               filter.whyNoneMatches());
  else if (!workloads.empty())
    llvm::append_range(selection.warnings, filter.warnings());

  mergeEqualRows(workloads);
  llvm::StringMap<int> taken;
  for (auto [index, workload] : llvm::enumerate(workloads)) {
    std::string stem = uniqueStem(workload.name, taken);
    if (index % options.numShards != options.shard)
      continue;
    applyFlags(workload, options);
    selection.cases.push_back({std::move(workload), stem});
  }
  return selection;
}
