#include "Library.h"
#include "Synthetic.h"

#include <fstream>
#include <sstream>

using namespace kb;
using namespace kb::test;
using namespace kb::tune;

static std::string contentsOf(const std::string &path) {
  std::ostringstream text;
  text << std::ifstream(path, std::ios::binary).rdbuf();
  return text.str();
}

namespace {
class DatabaseTest : public testing::Test {
protected:
  DatabaseTest() {
    options.warn = warn;
    options.compile = [&](const KernelPlan &plan, const Config &config,
                          const Target &) -> Expected<Kernel> {
      ++compiles;
      return Kernel{"k", "line", plan.space->format(config)};
    };
  }

  Entry entry(int n, double us = 5) {
    return {Key::of(kernel, device), "",    "n=" + std::to_string(n), us,
            space->features(),       "case"};
  }
  /// Gives "source config", as a new process would find it.
  std::string selected(const KnobLimits &limits = {}) {
    Store store(path, warn);
    Selection selection = must(
        Library(device, options, store, shipped).select(kernel, limits, {}));
    return toString(selection.choice.source).str() + " " +
           selection.kernel.config;
  }
  std::string command(std::vector<std::string> args) {
    std::string text;
    llvm::raw_string_ostream os(text);
    args.insert(args.begin(), {"--db", path});
    std::string error = messageOf(runDatabaseCommand(args, os));
    return text + error;
  }
  bool warned(StringRef text) { return StringRef(warnings).contains(text); }

  TempFolder folder;
  std::string path = folder / "a dir?x=1/tuning%.db";
  std::string warnings;
  Warn warn = [&](StringRef message) { warnings += message.str() + "\n"; };
  DeviceInfo device = fakeGpu();
  std::shared_ptr<LineSpace> space = std::make_shared<LineSpace>(8);
  KernelPlan kernel = {"k", "ir", space};
  TunerOptions options;
  std::vector<Entry> (*shipped)(const Warn &) = [](const Warn &) {
    return std::vector<Entry>();
  };
  int compiles = 0;
};
} // namespace

TEST_F(DatabaseTest, ChangingAnyPartOfTheKeyMisses) {
  Store(path, warn).put(entry(5));
  auto missesWith = [&](auto &part, auto other) {
    auto old = std::exchange(part, other);
    bool missed = selected() == "default n=1";
    part = old;
    return missed && selected() == "database n=5";
  };
  EXPECT_TRUE(missesWith(kernel.ir, "ir with other strides"));
  EXPECT_TRUE(missesWith(space->name, "other"));
  EXPECT_TRUE(missesWith(space->number, 2));
  EXPECT_TRUE(missesWith(device.product, "Other GPU"));
  EXPECT_TRUE(missesWith(device.target.arch, "sm_80"));
  EXPECT_TRUE(missesWith(device.target.numSms, 114));
  EXPECT_TRUE(missesWith(device.target.simulated, true));
  EXPECT_EQ(warnings, "");
}

TEST_F(DatabaseTest, ALimitedWinnerServesOnlyItsLimits) {
  Entry limited = entry(3);
  limited.limits = "n=2|3";
  Store(path, warn).put(limited);
  EXPECT_EQ(selected(), "default n=1");
  EXPECT_EQ(selected({{"n", {"3", "2"}}}), "database n=3");
  Store(path, warn).put(entry(5));
  EXPECT_EQ(selected({{"n", {"4", "5"}}}), "database n=5");
  EXPECT_EQ(selected({{"n", {"6", "7"}}}), "default n=6");
}

TEST_F(DatabaseTest, ShippedConfigsRankBetweenTheDatabaseAndTheDefault) {
  static std::vector<Entry> list;
  list = {entry(4)};
  shipped = [](const Warn &) { return list; };
  EXPECT_EQ(selected(), "shipped n=4");
  options.useShipped = false;
  EXPECT_EQ(selected(), "default n=1");
  options.useShipped = true;
  Store(path, warn).put(entry(5));
  EXPECT_EQ(selected(), "database n=5");
}

TEST(Shipped, AllParseAndNoneIsSimulated) {
  for (const Entry &entry : must(shippedEntries()))
    EXPECT_FALSE(entry.key.isSimulated()) << entry.label;
}

TEST_F(DatabaseTest, AConfigThatIsNoLongerLegalGivesWayToTheDefault) {
  Store(path, warn).put(entry(99));
  EXPECT_EQ(selected(), "default n=1");
  EXPECT_TRUE(warned("too large"));
}

TEST_F(DatabaseTest, NeighboursComeNearestFirstAndNeverFromTheSimulator) {
  Store store(path, warn);
  for (auto [n, feature] : {std::pair(2, 9.0), {3, 1.0}, {4, 4.0}, {5, 0.0}}) {
    kernel.ir = std::to_string(n);
    space->feature = feature;
    device.target.simulated = n == 5;
    store.put(entry(n));
  }
  kernel.ir = "new";
  device.target.simulated = false;
  EXPECT_EQ(Library(device, options, store, shipped).neighbours(kernel),
            (std::vector<std::string>{"n=3", "n=4", "n=2"}));
}

TEST_F(DatabaseTest, BinariesAreCompiledOnceUnlessTheCacheIsOff) {
  selected();
  selected();
  EXPECT_EQ(compiles, 1);
  options.useBinaryCache = false;
  selected();
  EXPECT_EQ(compiles, 2);
}

TEST_F(DatabaseTest, BinariesOfAnotherBuildOrWithChangedBytesMiss) {
  Store store(path, warn);
  store.binaries("one", device.target).save("key", StringRef("a\0b", 3));
  EXPECT_EQ(store.binaries("one", device.target).load("key"),
            std::string("a\0b", 3));
  EXPECT_FALSE(store.binaries("two", device.target).load("key"));
  llvm::cantFail(must(Sqlite::open(path, Sqlite::Mode::Create))
                     .run("UPDATE binaries SET bytes = 'abc'"));
  EXPECT_FALSE(store.binaries("one", device.target).load("key"));
}

TEST_F(DatabaseTest, TheBinaryCacheDropsTheOldestBeyondItsLimit) {
  Database database = must(Database::openOrCreate(path, warn));
  for (const char *key : {"a", "b", "c"})
    llvm::cantFail(database.putBinary(key, "0123456789", 25));
  EXPECT_FALSE(must(database.binary("a")));
  EXPECT_TRUE(must(database.binary("b")));
  EXPECT_TRUE(must(database.binary("c")));
}

TEST_F(DatabaseTest, ADamagedFileIsSetAsideWhereverItsPagesAreDamaged) {
  for (auto [from, aside] : {std::pair(72, ".damaged"), {4096, ".damaged2"}}) {
    Store(path, warn).put(entry(5));
    std::string bytes = contentsOf(path);
    std::fill(bytes.begin() + from, bytes.end(), 'x');
    std::ofstream(path, std::ios::binary) << bytes;

    EXPECT_EQ(selected(), "default n=1");
    EXPECT_TRUE(warned("it is now " + path + aside));
    EXPECT_TRUE(contentsOf(path + aside) == bytes);
    Store(path, warn).put(entry(6));
    EXPECT_EQ(selected(), "database n=6");
  }
}

TEST_F(DatabaseTest, AFileOfANewerKbOrAnotherProgramIsRefusedUntouched) {
  Store(path, warn).put(entry(5));
  for (auto [pragma, reason] :
       {std::pair("PRAGMA user_version = 2", "newer kb"),
        {"PRAGMA application_id = 7", "not a tuning database"}}) {
    llvm::cantFail(must(Sqlite::open(path, Sqlite::Mode::Create)).run(pragma));
    std::string bytes = contentsOf(path);
    EXPECT_EQ(selected(), "default n=1");
    EXPECT_TRUE(warned(reason));
    EXPECT_TRUE(StringRef(command({"list"})).contains(reason));
    EXPECT_TRUE(contentsOf(path) == bytes);
  }
}

TEST_F(DatabaseTest, ExportIsSortedAndImportGivesItBack) {
  Entry second = entry(5, 2.34567);
  second.label = "z \"quoted\"\n'); DROP TABLE entries;";
  second.key.ir = "b";
  Entry first = entry(2);
  first.key.ir = "a";
  first.limits = "n=2|3";
  first.finished = false;
  Store(path, warn).put(second);
  Store(path, warn).put(first);
  std::string text = command({"export"});
  EXPECT_EQ(
      text,
      R"({"format":1,"label":"case","config":"n=2","schedule":"line",)"
      R"("version":1,"device":"Test GPU/sm_90a/132","ir":"a","us":5.0,)"
      R"("features":[0.0],"limits":"n=2|3","finished":false})"
      "\n"
      R"({"format":1,"label":"z \"quoted\"\n'); DROP TABLE entries;",)"
      R"("config":"n=5","schedule":"line","version":1,)"
      R"("device":"Test GPU/sm_90a/132","ir":"b","us":2.346,"features":[0.0]})"
      "\n");

  std::ofstream(folder / "export") << text;
  path = folder / "other.db";
  command({"import", folder / "export"});
  EXPECT_EQ(command({"export"}), text);
}

TEST_F(DatabaseTest, MergeKeepsTheFasterAndImportReplaces) {
  Store(folder / "slow.db", warn).put(entry(2, 9));
  Store(folder / "fast.db", warn).put(entry(3, 1));
  Store(folder / "fast.db", warn).put(Trial{entry(3).key, "", "n=3"});
  EXPECT_EQ(command({"merge", folder / "fast.db", folder / "slow.db"}),
            "took 1 of 2 entries and 1 trials\n");
  EXPECT_EQ(selected(), "database n=3");
  command({"import", folder / "slow.db"});
  EXPECT_EQ(selected(), "database n=2");
}

TEST_F(DatabaseTest, ABadImportNamesLineAndFieldAndChangesNothing) {
  std::string file = folder / "bad";
  for (const auto &[line, reason] :
       {std::pair<std::string, std::string>(
            R"({"format":2})", "field 'format' is 2, and this kb reads only 1"),
        {R"({"format":1,"label":3})", "field 'label' must be a string"},
        {std::string(60000, '['), "it is not a JSON object"}}) {
    std::ofstream(file) << toLine(entry(5)) << "\n" << line;
    EXPECT_EQ(command({"import", file}), file + ": line 2: " + reason);
  }
  EXPECT_EQ(selected(), "default n=1");
}
