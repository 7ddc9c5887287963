#include "Store.h"

#include <csignal>

using namespace kb;
using namespace kb::tune;

static constexpr int64_t kBinaryCacheBytes = int64_t(256) << 20;

void Store::warnOnce(Error error) {
  std::string cause = takeFailure(std::move(error)).message;
  if (!std::exchange(warned, true))
    warn(
        "results may not be saved, since the tuning database cannot be used: " +
        cause);
}

void Store::open() {
  if (path == "none")
    return;
  // Past a limit on the size of files, a write then fails as on a full disk,
  // instead of ending the process.
  std::signal(SIGXFSZ, SIG_IGN);
  Expected<Database> writable = Database::openOrCreate(path, warn);
  if (writable) {
    database = std::move(*writable);
    return;
  }
  warnOnce(writable.takeError());
  database = llvm::expectedToOptional(Database::openToRead(path));
}

void Store::use(llvm::function_ref<Error(Database &)> action) {
  std::lock_guard lock(mutex);
  if (!std::exchange(opened, true))
    open();
  if (!database)
    return;
  Error error = action(*database);
  if (error && database->isDamaged()) {
    llvm::consumeError(std::move(error));
    Expected<Database> fresh = Database::replace(std::move(*database), warn);
    database.reset();
    if (!fresh)
      return warnOnce(fresh.takeError());
    error = action(database.emplace(std::move(*fresh)));
  }
  if (error)
    warnOnce(std::move(error));
}

template <typename T, typename Query> T Store::read(Query query) {
  T result;
  use([&](Database &from) { return query(from).moveInto(result); });
  return result;
}

std::vector<Entry> Store::entries(const Key &key) {
  return read<std::vector<Entry>>(
      [&](Database &from) { return from.entries(key); });
}

std::vector<Entry> Store::entriesOfSchedule(StringRef schedule) {
  return read<std::vector<Entry>>(
      [&](Database &from) { return from.entriesOfSchedule(schedule); });
}

void Store::put(const Entry &entry) {
  use([&](Database &into) {
    return into.put(entry, Database::Conflict::Replace).takeError();
  });
}

void Store::erase(const Entry &entry) {
  use([&](Database &from) { return from.erase(entry); });
}

std::vector<Trial> Store::trials(const Key &key, StringRef context) {
  return read<std::vector<Trial>>(
      [&](Database &from) { return from.trials(key, context); });
}

void Store::put(const Trial &trial) {
  use([&](Database &into) { return into.put(trial); });
}

void Store::eraseTrials(const Key &key, StringRef context) {
  use([&](Database &from) { return from.eraseTrials(key, context); });
}

bench::ByteStore Store::binaries(StringRef build, const Target &target) {
  std::string prefix =
      llvm::formatv("{0} {1} {2} {3} {4} {5} {6} {7} {8}", build, target.arch,
                    target.simulated, target.numSms, target.maxThreadsPerSm,
                    target.sharedBytesPerBlock, target.sharedBytesPerSm,
                    target.bytesPerUs, target.clocksPerUs);
  auto load = [this, prefix](StringRef key) {
    return read<std::optional<std::string>>(
        [&](Database &from) { return from.binary(digestOf({prefix, key})); });
  };
  auto save = [this, prefix](StringRef key, StringRef bytes) {
    use([&](Database &into) {
      return into.putBinary(digestOf({prefix, key}), bytes, kBinaryCacheBytes);
    });
  };
  return {load, save};
}
