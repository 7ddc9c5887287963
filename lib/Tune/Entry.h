// What the tuner remembers, and its form as JSON Lines.

#ifndef KB_LIB_TUNE_ENTRY_H
#define KB_LIB_TUNE_ENTRY_H

#include "kb/Compiler/Compiler.h"
#include "kb/Runtime/Device.h"

namespace kb::tune {

/// The first 128 bits of a hash of `parts`, in hexadecimal.
std::string digestOf(ArrayRef<StringRef> parts);

/// All that decides which config is the fastest.
struct Key {
  /// "NVIDIA H100 80GB HBM3/sm_90a/132": product, architecture and
  /// multiprocessors. The simulator's product is "simulator".
  std::string device;
  std::string schedule;
  int version = 0;
  /// A digest of the kernel's IR, which has its strides and alignment.
  std::string ir;

  static Key of(const KernelPlan &kernel, const DeviceInfo &device);
  /// Of a whole Program, whose schedule is called "graph".
  static Key of(const Plan &plan, const DeviceInfo &device);
  /// Of the graph's own knobs, where `plan` has none set by the tuner.
  static Key ofKnobs(const Plan &plan, const DeviceInfo &device);
  bool isSimulated() const;
  /// Whether configs of `other` are worth starting a search from.
  bool isKinOf(const Key &other) const;
  bool operator==(const Key &) const = default;
};

/// The config of a graph with no knob set.
constexpr llvm::StringLiteral kDefaultGraph = "default";

/// Gives "items=4,threads=64|128".
std::string formatLimits(const KnobLimits &limits);

/// The winner of one search.
struct Entry {
  Key key;
  /// What the search was confined to, as `formatLimits` gives it.
  std::string limits;
  std::string config;
  /// Microseconds of the Program that it was tuned in, or the simulator's
  /// score.
  double value = 0;
  std::vector<double> features;
  std::string label;
  /// If not, it is the best so far, and the next search goes on from it.
  bool finished = true;
  /// The build of kb that last checked it. Exports leave it out.
  std::string build;
};

struct Trial {
  Key key;
  /// A digest of kb's build and of the rest of the Program. Times compare only
  /// within one context.
  std::string context;
  std::string config;
  /// Empty if it passed; else as in `TuneReport::FailedTrial`.
  std::string cause;
  std::string message;
  double value = 0;
  double estimateUs = 0;
  double floorUs = 0;
  std::string label;
};

std::string toLine(const Entry &entry);
std::string toLine(const Trial &trial);
/// An error names `file`, the line and the field.
Expected<std::vector<Entry>> parseEntries(StringRef text, StringRef file);

/// The files of tuned/, as they were when kb was built.
Expected<std::vector<Entry>> shippedEntries();

} // namespace kb::tune

#endif // KB_LIB_TUNE_ENTRY_H
