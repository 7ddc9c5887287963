// The tuning database: winners, trials and compiled binaries in one SQLite
// file, which many processes may share.

#ifndef KB_LIB_TUNE_DATABASE_H
#define KB_LIB_TUNE_DATABASE_H

#include "Entry.h"
#include "Sqlite.h"

namespace kb::tune {

using Warn = std::function<void(StringRef message)>;

/// Every write is committed before it returns. Errors name the file.
class Database {
public:
  /// Creates the file and its folder if need be. A damaged file is set aside,
  /// with a warning. One from a newer kb, or that never was kb's, is refused.
  static Expected<Database> openOrCreate(StringRef path, const Warn &warn);
  /// Changes nothing, and works in a folder that cannot be written to.
  static Expected<Database> openToRead(StringRef path);

  /// Whether an error has shown the file to be damaged.
  bool isDamaged() const { return sql.sawDamage(); }
  /// Renames a damaged file, unless another process has, and starts a new one.
  static Expected<Database> replace(Database damaged, const Warn &warn);

  Expected<std::vector<Entry>> entries();
  /// One for each set of limits.
  Expected<std::vector<Entry>> entries(const Key &key);
  Expected<std::vector<Entry>> entriesOfSchedule(StringRef schedule);
  enum class Conflict : uint8_t {
    Replace,
    KeepBetter, ///< Finished beats unfinished, and then faster beats slower.
  };
  /// Gives how many were written.
  Expected<int64_t> put(ArrayRef<Entry> entries, Conflict conflict);
  Error erase(const Entry &entry);

  Error forEachTrial(llvm::function_ref<void(const Trial &)> visit);
  Expected<std::vector<Trial>> trials(const Key &key, StringRef context);
  /// Only the newest half million are kept.
  Error put(ArrayRef<Trial> trials);
  Error eraseTrials(const Key &key, StringRef context);

  /// Bytes that have changed since they were stored count as absent.
  Expected<std::optional<std::string>> binary(StringRef key);
  /// Drops those that were used longest ago until `limitBytes` holds all.
  Error putBinary(StringRef key, StringRef bytes, int64_t limitBytes);

private:
  Database(StringRef path, Sqlite sql) : path(path), sql(std::move(sql)) {}

  static Expected<Database> connect(StringRef path, Sqlite::Mode mode);
  /// Gives whether the file is still empty.
  Expected<bool> checkVersion();
  Error prepareToWrite();
  Expected<std::vector<Entry>> selectEntries(StringRef condition,
                                             ArrayRef<SqlValue> values);
  Error selectTrials(const llvm::Twine &condition, ArrayRef<SqlValue> values,
                     llvm::function_ref<void(const Trial &)> visit);
  Error named(Error error) const { return withContext(path, std::move(error)); }

  std::string path;
  Sqlite sql;
};

} // namespace kb::tune

#endif // KB_LIB_TUNE_DATABASE_H
