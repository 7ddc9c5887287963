// The queries of the tuning database.

#include "Database.h"

#include "llvm/ADT/StringExtras.h"

#include <chrono>

using namespace kb;
using namespace kb::tune;

static constexpr int64_t kMaxTrials = 500000;
/// A hit this soon after the last leaves the time of use alone, so that a warm
/// run writes nothing.
static constexpr int64_t kUseGranularityUs = 3600LL * 1000 * 1000;

static constexpr const char *kKeyIs =
    "device = ? AND schedule = ? AND version = ? AND ir = ?";

static std::vector<SqlValue> valuesOf(const Key &key,
                                      ArrayRef<SqlValue> more = {}) {
  std::vector<SqlValue> values = {key.device, key.schedule,
                                  int64_t(key.version), key.ir};
  llvm::append_range(values, more);
  return values;
}

static Key readKey(Row &row) {
  return {row.text(), row.text(), static_cast<int>(row.integer()), row.text()};
}

static std::string formatFeatures(ArrayRef<double> features) {
  std::string text;
  for (double feature : features)
    text += llvm::formatv("{0:f3} ", feature).str();
  return text;
}

static std::vector<double> parseFeatures(StringRef text) {
  std::vector<double> features;
  for (StringRef word : llvm::split(text, ' '))
    if (double feature = 0; !word.empty() && !word.getAsDouble(feature))
      features.push_back(feature);
  return features;
}

Expected<std::vector<Entry>>
Database::selectEntries(StringRef condition, ArrayRef<SqlValue> values) {
  std::vector<Entry> found;
  KB_TRY(named(sql.run("SELECT * FROM entries WHERE " + condition +
                           " ORDER BY device, label, ir, limits, version",
                       values, [&](Row row) {
                         found.push_back({readKey(row), row.text(), row.text(),
                                          row.real(), parseFeatures(row.text()),
                                          row.text(), row.integer() != 0,
                                          row.text()});
                       })));
  return found;
}

Expected<std::vector<Entry>> Database::entries() {
  return selectEntries("1", {});
}

Expected<std::vector<Entry>> Database::entries(const Key &key) {
  return selectEntries(kKeyIs, valuesOf(key));
}

Expected<std::vector<Entry>> Database::entriesOfSchedule(StringRef schedule) {
  return selectEntries("schedule = ?", {schedule});
}

Expected<int64_t> Database::put(ArrayRef<Entry> entries, Conflict conflict) {
  int64_t written = 0;
  auto putOne = [&](const Entry &entry) -> Error {
    bool keep = false;
    if (conflict == Conflict::KeepBetter)
      KB_TRY(sql.run(llvm::Twine("SELECT finished, value FROM entries WHERE ") +
                         kKeyIs + " AND limits = ?",
                     valuesOf(entry.key, {entry.limits}), [&](Row row) {
                       bool finished = row.integer() != 0;
                       keep = finished == entry.finished
                                  ? row.real() <= entry.value
                                  : finished;
                     }));
    if (keep)
      return Error::success();
    ++written;
    std::string features = formatFeatures(entry.features);
    return sql.run(
        "REPLACE INTO entries VALUES(?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
        valuesOf(entry.key,
                 {entry.limits, entry.config, entry.value, features,
                  entry.label, int64_t(entry.finished), entry.build}));
  };
  KB_TRY(named(sql.transaction([&]() -> Error {
    for (const Entry &entry : entries)
      KB_TRY(putOne(entry));
    return Error::success();
  })));
  return written;
}

Error Database::erase(const Entry &entry) {
  return named(sql.run(llvm::Twine("DELETE FROM entries WHERE ") + kKeyIs +
                           " AND limits = ?",
                       valuesOf(entry.key, {entry.limits})));
}

Error Database::selectTrials(const llvm::Twine &condition,
                             ArrayRef<SqlValue> values,
                             llvm::function_ref<void(const Trial &)> visit) {
  return named(sql.run(
      "SELECT device, schedule, version, ir, context, config, cause, message,"
      " value, estimate, floor, label FROM trials WHERE " +
          condition + " ORDER BY id",
      values, [&](Row row) {
        visit({readKey(row), row.text(), row.text(), row.text(), row.text(),
               row.real(), row.real(), row.real(), row.text()});
      }));
}

Error Database::forEachTrial(llvm::function_ref<void(const Trial &)> visit) {
  return selectTrials("1", {}, visit);
}

Expected<std::vector<Trial>> Database::trials(const Key &key,
                                              StringRef context) {
  std::vector<Trial> found;
  KB_TRY(selectTrials(llvm::Twine(kKeyIs) + " AND context = ?",
                      valuesOf(key, {context}),
                      [&](const Trial &trial) { found.push_back(trial); }));
  return found;
}

Error Database::put(ArrayRef<Trial> trials) {
  return named(sql.transaction([&]() -> Error {
    for (const Trial &trial : trials)
      KB_TRY(sql.run(
          "REPLACE INTO trials VALUES(NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, "
          "?)",
          valuesOf(trial.key, {trial.context, trial.config, trial.cause,
                               trial.message, trial.value, trial.estimateUs,
                               trial.floorUs, trial.label})));
    return sql.run(
        "DELETE FROM trials WHERE id <= (SELECT max(id) FROM trials) - ?",
        {kMaxTrials});
  }));
}

Error Database::eraseTrials(const Key &key, StringRef context) {
  return named(sql.run(llvm::Twine("DELETE FROM trials WHERE ") + kKeyIs +
                           " AND context = ?",
                       valuesOf(key, {context})));
}

static int64_t nowUs() {
  return std::chrono::duration_cast<std::chrono::microseconds>(
             std::chrono::system_clock::now().time_since_epoch())
      .count();
}

Expected<std::optional<std::string>> Database::binary(StringRef key) {
  std::optional<std::string> bytes;
  std::string digest;
  int64_t used = 0;
  KB_TRY(named(sql.run("SELECT used, digest, bytes FROM binaries WHERE key = ?",
                       {key}, [&](Row row) {
                         used = row.integer();
                         digest = row.text();
                         bytes = row.text();
                       })));
  if (!bytes || digest != digestOf({*bytes}))
    return std::nullopt;
  // The hit stands even where the file cannot be written.
  if (nowUs() - used > kUseGranularityUs)
    llvm::consumeError(
        sql.run("UPDATE binaries SET used = ? WHERE key = ?", {nowUs(), key}));
  return bytes;
}

Error Database::putBinary(StringRef key, StringRef bytes, int64_t limitBytes) {
  std::string digest = digestOf({bytes});
  return named(sql.transaction([&]() -> Error {
    KB_TRY(sql.run("REPLACE INTO binaries VALUES(?, ?, ?, ?, ?)",
                   {key, nowUs(), int64_t(bytes.size()), digest, Blob{bytes}}));
    KB_ASSIGN(int64_t total, sql.integer("SELECT sum(size) FROM binaries"));
    if (total <= limitBytes)
      return Error::success();
    return sql.run("DELETE FROM binaries WHERE rowid IN (SELECT id FROM"
                   " (SELECT rowid AS id, sum(size) OVER (ORDER BY used DESC,"
                   " rowid DESC) AS total FROM binaries) WHERE total > ?)",
                   {limitBytes});
  }));
}
