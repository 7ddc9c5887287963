// The configs that are known without a search, and their compiled kernels.

#ifndef KB_LIB_TUNE_LIBRARY_H
#define KB_LIB_TUNE_LIBRARY_H

#include "Store.h"

#include "kb/Tune/Tuner.h"

namespace kb::tune {

/// A kernel with its config, ready to link.
struct Selection {
  KernelChoice choice;
  Kernel kernel;
  double compileSeconds = 0;
  /// Where the config came from, if from the database.
  std::optional<Entry> entry;
};

/// What timing a Plan's whole Program has decided.
struct Decision {
  /// False where the winners together were slower than the defaults.
  bool usesWinners = true;
  /// `KernelPlan::dependent`, for every kernel.
  bool dependent = false;
  /// The build of kb that measured it; empty if none has.
  std::string build;
};

/// Threads may share it. Its arguments must outlive it.
class Library {
public:
  Library(const DeviceInfo &device, const TunerOptions &options, Store &store,
          std::vector<Entry> (*loadShipped)(const Warn &) = builtInConfigs)
      : device(device), options(options), store(store),
        loadShipped(loadShipped) {}

  /// The database's winner within `limits`, if it is still legal and compiles.
  std::optional<Selection> stored(const KernelPlan &kernel,
                                  const KnobLimits &limits);
  /// That, else a shipped config, else the default.
  Expected<Selection> select(const KernelPlan &kernel, const KnobLimits &limits,
                             const KnobLimits &pins);
  /// The cost model's choice.
  Expected<Selection> byDefault(const KernelPlan &kernel,
                                const KnobLimits &limits,
                                const KnobLimits &pins);
  Expected<Selection> withConfig(const KernelPlan &kernel,
                                 const Config &config);

  /// From the database, else from the shipped configs.
  Decision decision(const Plan &plan, const KnobLimits &pins);
  /// `value` is that of the Program that it gives.
  void decide(const Plan &plan, const KnobLimits &pins,
              const Decision &decision, double value, StringRef label);

  /// What tuning has found for the graph's own knobs, from the same two places.
  std::optional<Entry> graphEntry(const Plan &plan);

  /// Configs of the most similar tuned kernels, the nearest first.
  std::vector<std::string> neighbours(const KernelPlan &kernel);

  /// Adds to the binary cache.
  void keep(const KernelPlan &plan, const Kernel &kernel);
  bench::ByteStore binaries();

private:
  static std::vector<Entry> builtInConfigs(const Warn &warn);
  ArrayRef<Entry> shipped();
  std::optional<Selection> firstUsable(const KernelPlan &kernel,
                                       const KnobLimits &limits,
                                       ArrayRef<Entry> entries);
  /// `name` stands for the config in the cache's key.
  Expected<Selection> build(const KernelPlan &plan, StringRef name,
                            llvm::function_ref<Expected<Config>()> config);

  const DeviceInfo &device;
  const TunerOptions &options;
  Store &store;
  std::vector<Entry> (*loadShipped)(const Warn &);
  std::once_flag shippedOnce;
  std::vector<Entry> shippedList;
};

} // namespace kb::tune

#endif // KB_LIB_TUNE_LIBRARY_H
