#include "Library.h"
#include "BuildId.h"
#include "Wait.h"

using namespace kb;
using namespace kb::tune;

static constexpr size_t kNeighbours = 6;

std::vector<Entry> Library::builtInConfigs(const Warn &warn) {
  Expected<std::vector<Entry>> entries = shippedEntries();
  if (entries)
    return std::move(*entries);
  warn(takeFailure(entries.takeError()).message);
  return {};
}

ArrayRef<Entry> Library::shipped() {
  if (options.useShipped)
    std::call_once(shippedOnce,
                   [&] { shippedList = loadShipped(options.warn); });
  return shippedList;
}

bench::ByteStore Library::binaries() {
  if (!options.useBinaryCache)
    return {};
  return store.binaries(buildId(), device.target);
}

static std::string binaryKey(const KernelPlan &plan, StringRef config) {
  StringRef order = !plan.dependent      ? ""
                    : plan.selfContained ? "beside"
                                         : "dependent";
  return "kernel " + digestOf({plan.name, plan.ir, plan.locatedIr, config,
                               order, plan.backward ? "backward" : ""});
}

void Library::keep(const KernelPlan &plan, const Kernel &kernel) {
  if (bench::ByteStore cache = binaries(); cache.save)
    cache.save(binaryKey(plan, kernel.config), serialize(kernel));
}

static Expected<Selection> readCached(const KnobSpace &space, StringRef bytes) {
  Selection selection;
  KB_ASSIGN(selection.kernel, deserializeKernel(bytes));
  KB_ASSIGN(selection.choice.config, space.parse(selection.kernel.config));
  selection.choice.fromBinaryCache = true;
  return selection;
}

Expected<Selection>
Library::build(const KernelPlan &plan, StringRef name,
               llvm::function_ref<Expected<Config>()> config) {
  bench::ByteStore cache = binaries();
  std::string key = binaryKey(plan, name);
  if (auto bytes = cache.load ? cache.load(key) : std::nullopt)
    if (auto hit = llvm::expectedToOptional(readCached(*plan.space, *bytes)))
      return std::move(*hit);
  double start = now();
  Selection selection;
  KB_ASSIGN(selection.choice.config, config());
  KB_ASSIGN(selection.kernel,
            options.compile(plan, selection.choice.config, device.target));
  selection.compileSeconds = now() - start;
  if (cache.save)
    cache.save(key, serialize(selection.kernel));
  return selection;
}

Expected<Selection> Library::withConfig(const KernelPlan &kernel,
                                        const Config &config) {
  return build(kernel, kernel.space->format(config), [&] { return config; });
}

static bool isWithin(const KnobSpace &space, const Config &config,
                     const KnobLimits &limits) {
  for (auto [knob, value] : llvm::zip_equal(space.knobs(), config))
    if (auto limit = limits.find(knob.name); limit != limits.end())
      if (llvm::none_of(limit->second, [&](StringRef text) {
            return llvm::expectedToOptional(knob.parse(text)) == value;
          }))
        return false;
  return true;
}

// The winner of an unlimited search also serves any limits that it happens to
// meet. The reverse would let one pinned search spoil all later runs.
std::optional<Selection> Library::firstUsable(const KernelPlan &kernel,
                                              const KnobLimits &limits,
                                              ArrayRef<Entry> entries) {
  Key key = Key::of(kernel, device);
  std::string exact = formatLimits(limits);
  std::vector<const Entry *> fitting;
  for (const Entry &entry : entries)
    if (entry.key == key && (entry.limits == exact || entry.limits.empty()))
      fitting.push_back(&entry);
  llvm::sort(fitting, [&](const Entry *a, const Entry *b) {
    return std::pair(a->finished, a->limits == exact) >
           std::pair(b->finished, b->limits == exact);
  });
  for (const Entry *entry : fitting) {
    Expected<Config> config = kernel.space->parse(entry->config);
    if (config && !isWithin(*kernel.space, *config, limits))
      continue;
    Expected<Selection> selection =
        config ? withConfig(kernel, *config) : config.takeError();
    if (selection) {
      selection->entry = *entry;
      return std::move(*selection);
    }
    options.warn(entry->label + ": its tuned config no longer works: " +
                 takeFailure(selection.takeError()).message);
  }
  return std::nullopt;
}

std::optional<Selection> Library::stored(const KernelPlan &kernel,
                                         const KnobLimits &limits) {
  std::optional<Selection> selection =
      firstUsable(kernel, limits, store.entries(Key::of(kernel, device)));
  if (selection)
    selection->choice.source = ConfigSource::Database;
  return selection;
}

static size_t countPinned(const KernelPlan &kernel, const KnobLimits &pins) {
  return llvm::count_if(kernel.space->knobs(), [&](const Knob &knob) {
    return pins.contains(knob.name);
  });
}

Expected<Selection> Library::select(const KernelPlan &kernel,
                                    const KnobLimits &limits,
                                    const KnobLimits &pins) {
  if (countPinned(kernel, pins) < kernel.space->knobs().size()) {
    if (std::optional<Selection> selection = stored(kernel, limits))
      return std::move(*selection);
    if (auto selection = firstUsable(kernel, limits, shipped())) {
      selection->choice.source = ConfigSource::Shipped;
      selection->entry.reset();
      return std::move(*selection);
    }
  }
  return byDefault(kernel, limits, pins);
}

Expected<Selection> Library::byDefault(const KernelPlan &kernel,
                                       const KnobLimits &limits,
                                       const KnobLimits &pins) {
  // Cached under the limits, since even finding the default takes a while.
  KB_ASSIGN(Selection selection,
            build(kernel, "default " + formatLimits(limits),
                  [&] { return kernel.space->defaultConfig(limits); }));
  selection.choice.source = countPinned(kernel, pins) > 0
                                ? ConfigSource::Pinned
                                : ConfigSource::Default;
  return selection;
}

static std::string formatDecision(const Decision &decision) {
  return llvm::formatv("configs={0},dependent={1}",
                       decision.usesWinners ? "tuned" : "default",
                       decision.dependent ? "on" : "off");
}

Decision Library::decision(const Plan &plan, const KnobLimits &pins) {
  bool dependent = plan.target.allowsDependents();
  if (plan.skeleton.launches.size() < 2)
    return {.dependent = dependent};
  Key key = Key::of(plan, device);
  std::vector<Entry> entries = store.entries(key);
  for (ArrayRef<Entry> list : {ArrayRef(entries), shipped()})
    for (const Entry &entry : list)
      if (StringRef text = entry.config;
          entry.key == key && entry.limits == formatLimits(pins))
        return {!text.contains("configs=default"),
                dependent && text.contains("dependent=on"), entry.build};
  return {.dependent = dependent};
}

void Library::decide(const Plan &plan, const KnobLimits &pins,
                     const Decision &decision, double value, StringRef label) {
  store.put(Entry{Key::of(plan, device), formatLimits(pins),
                  formatDecision(decision), value, /*features=*/{}, label.str(),
                  /*finished=*/true, buildId()});
}

std::optional<Entry> Library::graphEntry(const Plan &plan) {
  Key key = Key::ofKnobs(plan, device);
  std::vector<Entry> entries = store.entries(key);
  for (ArrayRef<Entry> list : {ArrayRef(entries), shipped()})
    for (const Entry &entry : list)
      if (entry.key == key)
        return entry;
  return std::nullopt;
}

std::vector<std::string> Library::neighbours(const KernelPlan &kernel) {
  Key key = Key::of(kernel, device);
  std::vector<double> features = kernel.space->features();
  std::vector<Entry> entries = store.entriesOfSchedule(key.schedule);
  std::vector<std::pair<double, StringRef>> ranked;
  for (ArrayRef<Entry> list : {ArrayRef(entries), shipped()})
    for (const Entry &entry : list) {
      if (!key.isKinOf(entry.key) || entry.features.size() != features.size())
        continue;
      double squares = entry.key == key ? -1 : 0;
      for (auto [ours, theirs] : llvm::zip_equal(features, entry.features))
        squares += (ours - theirs) * (ours - theirs);
      ranked.emplace_back(squares, entry.config);
    }
  llvm::sort(ranked);
  std::vector<std::string> configs;
  for (auto [squares, config] : ranked)
    if (configs.size() < kNeighbours && !llvm::is_contained(configs, config))
      configs.push_back(config.str());
  return configs;
}
