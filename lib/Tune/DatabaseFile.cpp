// Opening the tuning database: its schema, its version, and damaged files.

#include "Database.h"
#include "FileLock.h"

#include "kb/Tune/Tuner.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/Endian.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/Path.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/vfs.h>

using namespace kb;
using namespace kb::tune;
namespace fs = llvm::sys::fs;

static constexpr int64_t kApplicationId = 0x6b627475; // "kbtu"
static constexpr int64_t kSchemaVersion = 1;

static constexpr const char *kSchema = R"(
CREATE TABLE entries(
  device TEXT, schedule TEXT, version INTEGER, ir TEXT, limits TEXT,
  config TEXT, value REAL, features TEXT, label TEXT, finished INTEGER,
  build TEXT,
  PRIMARY KEY(ir, device, schedule, version, limits));
CREATE TABLE trials(
  id INTEGER PRIMARY KEY, device TEXT, schedule TEXT, version INTEGER, ir TEXT,
  context TEXT, config TEXT, cause TEXT, message TEXT, value REAL,
  estimate REAL, floor REAL, label TEXT,
  UNIQUE(ir, device, schedule, version, context, config));
CREATE TABLE binaries(
  key TEXT PRIMARY KEY, used INTEGER, size INTEGER, digest TEXT, bytes BLOB);
CREATE INDEX binaries_by_use ON binaries(used, size))";

static std::string pathInCache() {
  llvm::SmallString<128> path;
  if (!llvm::sys::path::cache_directory(path))
    path = ".cache";
  llvm::sys::path::append(path, "kb", "tuning.db");
  return path.str().str();
}

std::string kb::defaultDatabasePath() {
  const char *path = std::getenv("KB_DB");
  return path && *path ? path : pathInCache();
}

/// Whether the file is empty or was a tuning database, however damaged now.
/// SQLite cannot tell: it takes a file of one byte for an empty database, and
/// any other for a damaged one. The file in the cache folder is kb's by name.
static bool isOurs(const Sqlite &sql, StringRef path) {
  uint64_t size = 0;
  if (path == pathInCache() || fs::file_size(path, size) || size == 0)
    return true;
  std::string header = sql.header();
  uint32_t id = llvm::support::endian::read32be(&header[68]);
  // A new database is one page, and its id may still be in the log.
  return id == kApplicationId ||
         (id == 0 && header.starts_with("SQLite format 3") &&
          size == llvm::support::endian::read16be(&header[16]));
}

static Error notOurs(StringRef path) {
  return invalid("{0}: it is not a tuning database of kb, and is left as it is",
                 path);
}

Error kb::checkDatabasePath(StringRef given) {
  std::string path = given.empty() ? defaultDatabasePath() : given.str();
  if (path == "none" || path == pathInCache() || !fs::exists(path))
    return Error::success();
  if (!fs::is_regular_file(path))
    return notOurs(path);
  // A file that cannot be read costs a warning when it is first used.
  auto sql = llvm::expectedToOptional(Sqlite::open(path, Sqlite::Mode::Query));
  return !sql || isOurs(*sql, path) ? Error::success() : notOurs(path);
}

/// The write-ahead log needs memory that all users of the file share, so it
/// corrupts a database that two machines have open.
static bool isOnLocalDisk(const std::string &path) {
  constexpr int64_t kZfsMagic = 0x2fc12fc1;
  struct statfs system = {};
  return statfs(path.c_str(), &system) == 0 &&
         llvm::is_contained<int64_t>(
             {EXT4_SUPER_MAGIC, XFS_SUPER_MAGIC, BTRFS_SUPER_MAGIC,
              F2FS_SUPER_MAGIC, kZfsMagic, TMPFS_MAGIC, OVERLAYFS_SUPER_MAGIC},
             system.f_type);
}

static std::string folderOf(StringRef path) {
  StringRef folder = llvm::sys::path::parent_path(path);
  return folder.empty() ? "." : folder.str();
}

/// SQLite does not wait for others when it turns the log on, and only one
/// process must set a damaged file aside.
static FileLock lockFolderOf(StringRef path) {
  return {open(folderOf(path).c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC),
          [](double seconds) { return seconds < 5; }};
}

static Error setAside(const std::string &path, const Warn &warn) {
  std::string aside = path + ".damaged";
  for (int number = 2; fs::exists(aside); ++number)
    aside = path + ".damaged" + std::to_string(number);
  if (std::error_code code = fs::rename(path, aside))
    return invalid("{0}: it is damaged, and cannot be set aside: {1}", path,
                   code.message());
  for (const char *suffix : {"-wal", "-shm", "-journal"})
    std::ignore = fs::rename(path + suffix, aside + suffix);
  warn("the tuning database " + path + " is damaged; it is now " + aside +
       ", and a new one takes its place");
  return Error::success();
}

Expected<Database> Database::connect(StringRef path, Sqlite::Mode mode) {
  if (fs::exists(path) && !fs::is_regular_file(path))
    return invalid("{0}: it is not a regular file", path);
  Expected<Sqlite> sql = Sqlite::open(path, mode);
  if (!sql)
    return withContext(path, sql.takeError());
  if (!isOurs(*sql, path))
    return notOurs(path);
  return Database(path, std::move(*sql));
}

Expected<bool> Database::checkVersion() {
  KB_ASSIGN(int64_t id, sql.integer("PRAGMA application_id"));
  KB_ASSIGN(int64_t version, sql.integer("PRAGMA user_version"));
  KB_ASSIGN(int64_t tables, sql.integer("SELECT count(*) FROM sqlite_master"));
  if (id == 0 && version == 0 && tables == 0)
    return true;
  if (id == kApplicationId && version == kSchemaVersion)
    return false;
  sql.leaveUntouched();
  if (id == kApplicationId && version > kSchemaVersion)
    return invalid("it is from a newer kb (version {0}, and this kb reads {1})",
                   version, kSchemaVersion);
  return invalid("it is not a tuning database of kb");
}

Error Database::prepareToWrite() {
  KB_ASSIGN(bool empty, checkVersion());
  KB_TRY(sql.run(isOnLocalDisk(path) ? "PRAGMA journal_mode = WAL"
                                     : "PRAGMA journal_mode = DELETE"));
  // A commit to the log then needs no fsync. A power cut may undo it.
  KB_TRY(sql.run("PRAGMA synchronous = NORMAL"));
  if (!empty)
    return Error::success();
  return sql.transaction([&]() -> Error {
    KB_ASSIGN(bool stillEmpty, checkVersion());
    if (!stillEmpty)
      return Error::success();
    for (StringRef statement : llvm::split(kSchema, ';'))
      KB_TRY(sql.run(statement));
    KB_TRY(sql.run("PRAGMA application_id = " + llvm::Twine(kApplicationId)));
    return sql.run("PRAGMA user_version = " + llvm::Twine(kSchemaVersion));
  });
}

Expected<Database> Database::openOrCreate(StringRef path, const Warn &warn) {
  if (std::error_code code = fs::create_directories(folderOf(path)))
    return invalid("{0}: cannot create its folder: {1}", path, code.message());
  FileLock lock = lockFolderOf(path);
  for (bool first = true;; first = false) {
    KB_ASSIGN(Database database, connect(path, Sqlite::Mode::Create));
    Error error = database.prepareToWrite();
    if (!error)
      return database;
    if (!first || !database.isDamaged())
      return database.named(std::move(error));
    llvm::consumeError(std::move(error));
    database.sql.leaveUntouched();
    KB_TRY(setAside(database.path, warn));
  }
}

Expected<Database> Database::openToRead(StringRef path) {
  if (!fs::exists(path))
    return invalid("{0}: there is no such file", path);
  KB_ASSIGN(Database database, connect(path, Sqlite::Mode::Query));
  Expected<bool> empty = database.checkVersion();
  if (empty && !*empty)
    return database;
  if (bool hasLog = database.sql.header()[18] == 2; !empty && !hasLog)
    return database.named(empty.takeError());
  llvm::consumeError(empty.takeError());
  // Even a reader of the log must create a file beside it.
  KB_ASSIGN(database, connect(path, Sqlite::Mode::Immutable));
  Expected<bool> emptyWithoutLog = database.checkVersion();
  if (!emptyWithoutLog)
    return database.named(emptyWithoutLog.takeError());
  if (*emptyWithoutLog)
    return invalid("{0}: it is empty", path);
  return database;
}

Expected<Database> Database::replace(Database damaged, const Warn &warn) {
  damaged.sql.leaveUntouched();
  {
    FileLock lock = lockFolderOf(damaged.path);
    if (!damaged.sql.hasMoved())
      KB_TRY(setAside(damaged.path, warn));
  }
  return openOrCreate(damaged.path, warn);
}
