// Applies --case and --preset, and tells which of them matched nothing.

#ifndef KB_LIB_DRIVER_CASEFILTER_H
#define KB_LIB_DRIVER_CASEFILTER_H

#include "Options.h"

#include "kb/Workload/Workload.h"

#include "llvm/Support/StringSaver.h"

namespace kb::driver {

class CaseFilter {
public:
  explicit CaseFilter(const Options &options)
      : options(options), globMatched(options.caseGlobs.size()) {}

  /// It remembers the names that it is shown, for hints.
  bool selects(const Workload &workload);

  std::string whyNoneMatches() const;
  /// Of flags that matched no case, though some case was selected.
  std::vector<std::string> warnings() const;

private:
  /// Each flag that matched nothing, and its hint.
  std::vector<std::pair<std::string, std::string>> unmatched() const;

  const Options &options;
  std::vector<bool> globMatched;
  llvm::BumpPtrAllocator allocator;
  llvm::StringSaver saver{allocator};
  std::vector<StringRef> names;
  std::vector<StringRef> presets;
};

} // namespace kb::driver

#endif // KB_LIB_DRIVER_CASEFILTER_H
