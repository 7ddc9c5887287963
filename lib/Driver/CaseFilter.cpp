#include "CaseFilter.h"

#include "kb/Support/Words.h"
#include "kb/Workload/Reader.h"

using namespace kb;
using namespace kb::driver;

bool CaseFilter::selects(const Workload &workload) {
  bool named = options.caseGlobs.empty();
  for (auto [place, glob] : llvm::enumerate(options.caseGlobs))
    if (matchesGlob(glob, workload.name))
      named = globMatched[place] = true;
  if (!options.caseGlobs.empty())
    names.push_back(saver.save(workload.name));
  if (!workload.preset.empty())
    presets.push_back(saver.save(workload.preset));
  return named && matchesPreset(workload, options.preset);
}

std::vector<std::pair<std::string, std::string>> CaseFilter::unmatched() const {
  std::vector<std::pair<std::string, std::string>> flags;
  for (auto [place, glob] : llvm::enumerate(options.caseGlobs))
    if (!globMatched[place])
      flags.emplace_back("--case " + quote(glob), hint(glob, names));
  StringRef preset = options.preset;
  auto isAsked = [&](StringRef own) { return own.equals_insensitive(preset); };
  if (!preset.empty() && !isAsked("all") && llvm::none_of(presets, isAsked))
    flags.emplace_back("--preset " + quote(preset), hint(preset, presets));
  return flags;
}

std::string CaseFilter::whyNoneMatches() const {
  std::string text = "no case matches";
  for (const std::string &glob : options.caseGlobs)
    text += " --case " + quote(glob);
  if (!options.preset.empty())
    text += " --preset " + quote(options.preset);
  if (!options.op.empty())
    text += " --op " + quote(options.op);
  for (const auto &[flag, meant] : unmatched())
    text += meant;
  return text + operatorHint(options.op, allSignatures());
}

std::vector<std::string> CaseFilter::warnings() const {
  std::vector<std::string> lines;
  for (const auto &[flag, meant] : unmatched())
    lines.push_back(llvm::formatv("{0} names no case{1}", flag, meant));
  return lines;
}
