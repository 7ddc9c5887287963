// `kb-run db`: the tuning database from the command line.

#include "Database.h"

#include "kb/Support/Text.h"
#include "kb/Support/Words.h"
#include "kb/Tune/Tuner.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/MemoryBuffer.h"
#include "llvm/Support/raw_ostream.h"

using namespace kb;
using namespace kb::tune;

static constexpr const char *kUsage =
    R"(usage: kb-run db COMMAND [--db PATH]

  list             show the winners
  export           print the winners as JSON Lines, sorted
  export --trials  print every trial, with the cost model's estimate
  import FILE...   add exported winners, replacing any with the same key
  merge FILE...    add the winners and trials of databases, or exported winners;
                   of two with the same key, the faster stays

The database is --db, else $KB_DB, else kb/tuning.db in the cache folder.
)";

namespace {
struct Arguments {
  std::string command;
  std::vector<std::string> files;
  std::string path = defaultDatabasePath();
  bool trials = false;
  bool help = false;
};

struct Contents {
  std::vector<Entry> entries;
  std::vector<Trial> trials;
};
} // namespace

static Expected<Arguments> parseArguments(ArrayRef<std::string> args) {
  Arguments parsed;
  for (size_t i = 0; i < args.size(); ++i) {
    StringRef arg = args[i];
    if (arg == "--help" || arg == "-h")
      parsed.help = true;
    else if (arg == "--trials")
      parsed.trials = true;
    else if (arg == "--db")
      parsed.path = ++i < args.size() ? args[i] : "";
    else if (arg.consume_front("--db="))
      parsed.path = arg;
    else if (arg.starts_with("-") && arg != "-")
      return invalid("db: unknown flag '{0}'; see kb-run db --help", arg);
    else if (parsed.command.empty())
      parsed.command = arg;
    else
      parsed.files.push_back(arg.str());
  }
  if (parsed.path.empty())
    return invalid("db: --db needs a path");
  return parsed;
}

static void list(ArrayRef<Entry> entries, llvm::raw_ostream &os) {
  StringRef device;
  for (const Entry &entry : entries) {
    if (std::exchange(device, entry.key.device) != entry.key.device)
      os << printable(device) << "\n";
    os << "  " << printable(entry.label) << ": "
       << printable(entry.key.schedule) << " " << printable(entry.config);
    if (!entry.key.isSimulated())
      os << llvm::formatv(", {0:f2} us", entry.value);
    if (!entry.limits.empty())
      os << " (within " << printable(entry.limits) << ")";
    os << (entry.finished ? "\n" : " (unfinished)\n");
  }
  os << entries.size() << (entries.size() == 1 ? " entry\n" : " entries\n");
}

static Error show(const Arguments &args, llvm::raw_ostream &os) {
  if (!args.files.empty())
    return invalid("db {0} takes no file, but got '{1}'; it reads --db and "
                   "writes to standard output",
                   args.command, args.files.front());
  std::vector<Entry> entries;
  // Before the first run there is no database, which is the same as an empty
  // one; but a path that was typed wrongly should not pass for that.
  if (args.path != defaultDatabasePath() || llvm::sys::fs::exists(args.path)) {
    KB_ASSIGN(Database database, Database::openToRead(args.path));
    if (args.trials) {
      // A pager must not keep the database locked.
      std::string lines;
      KB_TRY(database.forEachTrial(
          [&](const Trial &trial) { lines += toLine(trial) + "\n"; }));
      os << lines;
      return Error::success();
    }
    KB_ASSIGN(entries, database.entries());
  }
  if (args.command == "list")
    list(entries, os);
  else
    for (const Entry &entry : entries)
      os << toLine(entry) << "\n";
  return Error::success();
}

static Error readInto(Contents &contents, const std::string &file) {
  auto buffer = llvm::MemoryBuffer::getFileOrSTDIN(file);
  if (!buffer)
    return invalid("{0}: {1}", file, buffer.getError().message());
  StringRef bytes = (*buffer)->getBuffer();
  std::vector<Entry> entries;
  if (bytes.starts_with("SQLite format 3")) {
    KB_ASSIGN(Database database, Database::openToRead(file));
    KB_ASSIGN(entries, database.entries());
    KB_TRY(database.forEachTrial(
        [&](const Trial &trial) { contents.trials.push_back(trial); }));
  } else {
    std::string text;
    KB_TRY(withContext(file, decodeText(bytes).moveInto(text)));
    KB_ASSIGN(entries, parseEntries(text, file));
  }
  llvm::append_range(contents.entries, entries);
  return Error::success();
}

static Error add(const Arguments &args, llvm::raw_ostream &os) {
  if (args.files.empty())
    return invalid("db {0} needs at least one file", args.command);
  // All are read first, so that one bad file changes nothing.
  Contents contents;
  for (const std::string &file : args.files)
    KB_TRY(readInto(contents, file));
  KB_ASSIGN(Database database,
            Database::openOrCreate(args.path, [](StringRef message) {
              llvm::errs() << "kb-run: warning: " << message << "\n";
            }));
  auto conflict = args.command == "merge" ? Database::Conflict::KeepBetter
                                          : Database::Conflict::Replace;
  KB_ASSIGN(int64_t written, database.put(contents.entries, conflict));
  KB_TRY(database.put(contents.trials));
  os << llvm::formatv("took {0} of {1} entries and {2} trials\n", written,
                      contents.entries.size(), contents.trials.size());
  return Error::success();
}

Error kb::runDatabaseCommand(ArrayRef<std::string> args,
                             llvm::raw_ostream &os) {
  KB_ASSIGN(Arguments parsed, parseArguments(args));
  if (parsed.help) {
    os << kUsage;
    return Error::success();
  }
  if (parsed.trials && parsed.command != "export")
    return invalid("db: --trials goes only with export");
  if (parsed.command == "list" || parsed.command == "export")
    return show(parsed, os);
  if (parsed.command == "import" || parsed.command == "merge")
    return add(parsed, os);
  return invalid("db: the command is '{0}', must be list, export, import or "
                 "merge",
                 parsed.command);
}
