// Reads the files, filters and shards their cases, and applies the flags that
// change a case.

#include "Selection.h"

#include "GraphFile.h"

#include "kb/Compiler/GraphText.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FileSystem.h"

#include <cmath>
#include <cstdio>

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
  auto failure = [&] {
    return invalid("{0}: cannot be read: {1}", path,
                   llvm::errnoAsErrorCode().message());
  };
  std::unique_ptr<FILE, int (*)(FILE *)> opened(
      path == "-" ? nullptr : std::fopen(path.c_str(), "rb"), std::fclose);
  FILE *file = path == "-" ? stdin : opened.get();
  if (!file)
    return failure();

  std::string bytes, chunk(1 << 16, 0);
  while (!std::feof(file)) {
    bytes.append(chunk, 0, std::fread(chunk.data(), 1, chunk.size(), file));
    if (std::ferror(file))
      return failure();
    if (bytes.size() > static_cast<size_t>(kMaxFileBytes))
      return invalid("{0}: is too large, must be at most {1} MiB", path,
                     kMaxFileBytes >> 20);
  }
  if (isStream(path))
    streams[path] = bytes;
  return bytes;
}

static Expected<WorkloadFile>
readFile(const std::string &path, const Options &options, Streams &streams) {
  KB_ASSIGN(std::string bytes, readWholeFile(path, streams));
  if (looksLikeMlir(bytes))
    return parseGraphFile(bytes, path);
  return parseWorkloads(bytes, path, allSignatures(), {options.op});
}

static bool isSelected(const Workload &workload, const Options &options) {
  auto matches = [&](StringRef glob) {
    return matchesGlob(glob, workload.name);
  };
  return matchesPreset(workload, options.preset) &&
         (options.caseGlobs.empty() ||
          llvm::any_of(options.caseGlobs, matches));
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

static void applyFlags(Workload &workload, const Options &options) {
  if (workload.failure)
    return;
  workload.graph.allowTf32 |= options.tf32;
  for (auto [fill, input] :
       llvm::zip_equal(workload.fills, workload.graph.inputs)) {
    if (fill.isRandom() && options.seed != 0)
      fill.seed += streamSeed(static_cast<int64_t>(options.seed), 0);
    if (options.signedInputs && isFloat(input.spec.dtype))
      makeSigned(fill);
  }
}

/// `taken` is in lower case, since some file systems know no other.
static std::string uniqueStem(StringRef name, std::set<std::string> &taken) {
  std::string base = name.take_front(120).str();
  // With no dot in it, a stem cannot end in another's ".floor".
  std::ranges::replace_if(
      base, [](char c) { return !llvm::isAlnum(c) && c != '-'; }, '_');
  if (base.empty() || base.front() == '-')
    base.insert(0, "_");
  std::string stem = base;
  for (int number = 2; !taken.insert(StringRef(stem).lower()).second; ++number)
    stem = base + "-" + std::to_string(number);
  return stem;
}

static std::string describeFilters(const Options &options) {
  std::string text;
  for (const std::string &glob : options.caseGlobs)
    text += " --case '" + glob + "'";
  if (!options.preset.empty())
    text += " --preset '" + options.preset + "'";
  if (!options.op.empty())
    text += " --op '" + options.op + "'";
  return text;
}

Selection driver::selectCases(const Options &options, Streams &streams) {
  Selection selection;
  std::vector<Workload> workloads;
  for (const std::string &path : options.files) {
    Expected<WorkloadFile> file = readFile(path, options, streams);
    if (!file) {
      selection.errors.push_back(takeFailure(file.takeError()).message);
      continue;
    }
    llvm::append_range(selection.warnings, file->warnings);
    for (Workload &workload : file->workloads)
      if (isSelected(workload, options))
        workloads.push_back(std::move(workload));
  }
  if (workloads.empty() && selection.errors.empty())
    selection.errors.push_back(llvm::join(options.files, ", ") +
                               ": no case matches" + describeFilters(options));

  mergeEqualRows(workloads);
  std::set<std::string> taken;
  for (auto [index, workload] : llvm::enumerate(workloads)) {
    std::string stem = uniqueStem(workload.name, taken);
    if (index % options.numShards != options.shard)
      continue;
    applyFlags(workload, options);
    selection.cases.push_back({std::move(workload), stem});
  }
  return selection;
}
