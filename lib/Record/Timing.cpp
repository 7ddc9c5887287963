// How a time was taken, and the statistics of its samples.

#include "Documents.h"

#include "llvm/ADT/STLExtras.h"

#include <cmath>
#include <numeric>

using namespace kb;
using namespace kb::record;

const Timing *record::recordedTiming(const Run &run) {
  if (run.environment.simulated || run.status != Status::Passed ||
      !run.timing || run.timing->samplesUs.empty())
    return nullptr;
  return &*run.timing;
}

static StringRef primaryStatistic(Protocol protocol) {
  return protocol == Protocol::GraphReplay ? "median" : "mean";
}

static Object protocolWith(StringRef family, StringRef title, StringRef notes,
                           Object measurement) {
  return makeDocument(
      "BenchmarkProtocol", family, title,
      Object{{"harness", Object{{"name", "kb-run"}}},
             {"measurement", std::move(measurement)},
             {"comparability", Object{{"family", family}, {"notes", notes}}}});
}

// A protocol holds nothing that changes from case to case or from build to
// build, so that equal digests say that two times can be compared.
Object record::protocolDocument(const Run &run) {
  const Timing *timing = recordedTiming(run);
  if (!timing)
    return protocolWith(
        "kb_check_only_v1", "kb: checked, not timed", "The run has no time.",
        Object{{"timer", "none"}, {"primaryStatistic", "none"}});
  Object measurement{{"timer", "cuda_events"},
                     {"compileIncluded", false},
                     {"setupIncluded", false},
                     {"primaryStatistic", primaryStatistic(run.protocol)}};
  if (run.protocol == Protocol::GraphReplay)
    return protocolWith(
        "kb_graph_replay_v1", "kb: CUDA graph replay",
        "One CUDA graph runs the program over rotating copies of its buffers, "
        "after the L2 is evicted. A sample is one replay's time over its runs.",
        std::move(measurement));
  measurement["warmupIterations"] = timing->warmups;
  measurement["samples"] = timing->samplesUs.size();
  return protocolWith("kb_events_v1", "kb: CUDA events around each call",
                      "As KernelBench times a kernel: the L2 is flushed, and a "
                      "sample is the time between events around one call.",
                      std::move(measurement));
}

/// Interpolates between the two nearest of `sorted`.
static double quantile(ArrayRef<double> sorted, double share) {
  double place = share * static_cast<double>(sorted.size() - 1);
  auto below = static_cast<size_t>(place);
  size_t above = std::min(below + 1, sorted.size() - 1);
  return std::lerp(sorted[below], sorted[above], place - std::floor(place));
}

static int64_t nanoseconds(double us) { return std::llround(us * 1000); }

static Object measurement(StringRef metric, StringRef unit, StringRef statistic,
                          double value) {
  return Object{{"metric", metric},
                {"unit", unit},
                {"statistic", statistic},
                {"value", value}};
}

static Array measurementsOf(const Timing &timing, double deviationUs) {
  Array list;
  auto add = [&](StringRef metric, StringRef unit, StringRef statistic,
                 double value) {
    if (std::isfinite(value))
      list.push_back(measurement(metric, unit, statistic, value));
  };
  add("latency", "ns", "std", std::round(deviationUs * 1000));
  if (timing.floorUs)
    add("floor", "ns", "value", std::round(*timing.floorUs * 1000));
  if (timing.bytes > 0)
    add("traffic", "bytes", "value", static_cast<double>(timing.bytes));
  if (timing.flops > 0)
    add("arithmetic", "flops", "value", timing.flops);
  if (timing.controlRatio)
    add("control_kernel", "ratio", "value", *timing.controlRatio);
  return list;
}

void record::addTiming(const Timing &timing, Protocol protocol, Object &spec) {
  std::vector<double> sorted = timing.samplesUs;
  llvm::sort(sorted);
  auto count = static_cast<double>(sorted.size());
  double mean = std::accumulate(sorted.begin(), sorted.end(), 0.0) / count;
  double squares = 0;
  for (double us : sorted)
    squares += (us - mean) * (us - mean);
  double deviation = std::sqrt(squares / count);
  double margin = 1.96 * deviation / std::sqrt(count);

  Object latency{{"median", nanoseconds(quantile(sorted, 0.5))},
                 {"mean", nanoseconds(mean)},
                 {"p05", nanoseconds(quantile(sorted, 0.05))},
                 {"p95", nanoseconds(quantile(sorted, 0.95))},
                 {"minimum", nanoseconds(sorted.front())},
                 {"maximum", nanoseconds(sorted.back())},
                 {"confidence95",
                  Array{nanoseconds(std::max(mean - margin, sorted.front())),
                        nanoseconds(mean + margin)}}};
  spec["timing"] = Object{{"primaryStatistic", primaryStatistic(protocol)},
                          {"samples", sorted.size()},
                          {"latencyNs", std::move(latency)}};
  spec["measurements"] = measurementsOf(timing, deviation);
}
