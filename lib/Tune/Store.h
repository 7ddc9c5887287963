// The database as a run uses it: whatever goes wrong with the file costs one
// warning, and the run goes on without what it would have remembered.

#ifndef KB_LIB_TUNE_STORE_H
#define KB_LIB_TUNE_STORE_H

#include "Database.h"

#include "kb/Bench/ProgramCache.h"

#include <mutex>

namespace kb::tune {

/// Threads may share it. It opens the file when first used.
class Store {
public:
  Store(std::string path, Warn warn)
      : path(std::move(path)), warn(std::move(warn)) {}

  std::vector<Entry> entries(const Key &key);
  std::vector<Entry> entriesOfSchedule(StringRef schedule);
  void put(const Entry &entry);
  void erase(const Entry &entry);

  std::vector<Trial> trials(const Key &key, StringRef context);
  void put(const Trial &trial);
  void eraseTrials(const Key &key, StringRef context);

  /// The binary cache. It adds `build` and `target` to each key.
  bench::ByteStore binaries(StringRef build, const Target &target);

private:
  void open();
  void use(llvm::function_ref<Error(Database &)> action);
  template <typename T, typename Query> T read(Query query);
  void warnOnce(Error error);

  std::string path;
  Warn warn;
  std::mutex mutex;
  std::optional<Database> database;
  bool opened = false;
  bool warned = false;
};

} // namespace kb::tune

#endif // KB_LIB_TUNE_STORE_H
