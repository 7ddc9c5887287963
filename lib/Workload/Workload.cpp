// Naming, selecting and merging workloads.

#include "kb/Workload/Workload.h"

#include "kb/Support/Words.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/StringMap.h"
#include "llvm/Support/GlobPattern.h"

using namespace kb;

std::string Workload::where() const {
  std::string place = fileLabel(file);
  if (line > 0)
    place += ": line " + std::to_string(line);
  return place + ": case " + quote(name);
}

std::string Workload::describe(const Failure &cause) const {
  return where() + ": " + cause.message;
}

bool Workload::expects(const Failure &cause) const {
  bool refused =
      cause.kind == ErrorKind::Invalid || cause.kind == ErrorKind::Unsupported;
  // With no operator, nothing has looked at the case, let alone refused it.
  return refused && !op.empty() && !expectError.empty() &&
         StringRef(cause.message).contains(expectError);
}

int64_t Workload::totalCalls() const {
  int64_t total = models.empty() ? 1 : 0;
  for (const ModelCalls &use : models)
    total += use.calls;
  return total;
}

std::vector<FilledTensor> Workload::filledInputs() const {
  std::vector<FilledTensor> tensors;
  for (auto [input, fill] : llvm::zip_equal(graph.inputs, fills))
    tensors.push_back({input.spec, fill});
  return tensors;
}

bool kb::matchesGlob(StringRef pattern, StringRef name) {
  if (pattern == name)
    return true;
  std::optional<llvm::GlobPattern> glob =
      llvm::expectedToOptional(llvm::GlobPattern::create(pattern));
  return glob && glob->match(name);
}

bool kb::matchesPreset(const Workload &workload, StringRef preset) {
  StringRef own = workload.preset;
  return preset.empty() || preset.equals_insensitive("all") ||
         own.equals_insensitive("all") || own.equals_insensitive(preset);
}

static bool makesSameCall(const Workload &a, const Workload &b) {
  if (a.failure || b.failure)
    return a.failure && b.failure && a.failure->message == b.failure->message;
  auto sameNode = [](const Node &x, const Node &y) {
    return x.op == y.op && x.operands == y.operands && x.attrs == y.attrs;
  };
  return a.filledInputs() == b.filledInputs() &&
         llvm::equal(a.graph.nodes, b.graph.nodes, sameNode);
}

static void addUpByModel(std::vector<ModelCalls> &models) {
  std::vector<ModelCalls> sums;
  llvm::StringMap<size_t> places;
  for (ModelCalls &use : models) {
    auto [entry, isNew] = places.try_emplace(use.model, sums.size());
    if (isNew)
      sums.push_back(std::move(use));
    else
      sums[entry->second].calls += use.calls;
  }
  models = std::move(sums);
}

void kb::mergeEqualRows(std::vector<Workload> &workloads) {
  // A row's name follows from its call, so equal rows have equal names.
  llvm::StringMap<size_t> firstByName;
  size_t kept = 0;
  for (Workload &row : workloads) {
    if (!row.models.empty()) {
      auto [entry, isNew] = firstByName.try_emplace(row.name, kept);
      if (!isNew && makesSameCall(workloads[entry->second], row)) {
        llvm::append_range(workloads[entry->second].models, row.models);
        continue;
      }
    }
    if (&workloads[kept] != &row)
      workloads[kept] = std::move(row);
    ++kept;
  }
  workloads.resize(kept);
  for (Workload &row : workloads)
    if (row.models.size() > 1)
      addUpByModel(row.models);
}
