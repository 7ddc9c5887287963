// Deals the clusters of a launch to the host's cores, or picks a sample of
// them.

#include "Grid.h"

#include "Counters.h"
#include "Scheduler.h"

#include "llvm/ADT/STLExtras.h"

#include <atomic>
#include <mutex>
#include <numeric>
#include <thread>

using namespace kb;
using namespace kb::sim;

static bool hasGlobalSite(const Kernel &kernel, SimSite::Kind kind) {
  return llvm::any_of(kernel.sites, [&](const SimSite &site) {
    return site.kind == kind && !site.shared;
  });
}

bool Grid::blocksWait() const {
  return kernel.waitsForEarlierBlocks ||
         llvm::any_of(kernel.sites, [](const SimSite &site) {
           return site.kind == SimSite::Kind::Poll;
         });
}

/// Clusters can tell that they overlap only through polls and atomics. Then
/// small blocks are held in numbers that a look-back of 32 cannot cover at
/// once.
static int64_t residentClusters(const Grid &grid) {
  constexpr int kThreads = 8192, kMostClusters = 72;
  const Kernel &kernel = grid.kernel;
  if (!grid.blocksWait() && !hasGlobalSite(kernel, SimSite::Kind::Atomic))
    return 1;
  int fit = kThreads / (kernel.threads * kernel.clusterBlocks);
  return std::min<int64_t>(std::clamp(fit, 2, kMostClusters),
                           grid.numClusters());
}

namespace {

/// One run of a grid. The calling thread starts alone, and takes helpers once
/// the launch has proved long enough to pay for them.
class Dispatcher {
public:
  Dispatcher(const Grid &grid, llvm::MutableArrayRef<Stacks> stacks);
  Error run();

private:
  void work(size_t core);

  const Grid &grid;
  llvm::MutableArrayRef<Stacks> stacks;
  const int64_t count;
  /// Position p runs cluster `(first + p * stride) % count`: a permutation that
  /// needs no table, since the stride is coprime to the count.
  int64_t first = 0, stride = 1;
  /// Cores claim this many positions at a time.
  const int64_t batch;
  std::atomic<int64_t> unclaimed = 0;
  std::vector<std::thread> helpers;

  std::mutex mutex;
  /// By position. Every earlier position was claimed before a failed one, and
  /// runs to its end, so the first failure is the same however cores race.
  std::map<int64_t, Failure> failures;
};

} // namespace

Dispatcher::Dispatcher(const Grid &grid, llvm::MutableArrayRef<Stacks> stacks)
    : grid(grid),
      // On one core, a poll that nobody answers is known to be a hang.
      stacks(grid.blocksWait() ? stacks.take_front() : stacks),
      count(grid.numClusters()),
      batch(std::clamp<int64_t>(count / 1024, 1, 64)) {
  if (grid.kernel.waitsForEarlierBlocks)
    return;
  std::mt19937_64 random(grid.options.seed);
  first = static_cast<int64_t>(random() % count);
  stride = static_cast<int64_t>(random() % count);
  while (std::gcd(stride, count) != 1)
    ++stride;
}

void Dispatcher::work(size_t core) {
  constexpr uint64_t kStepsAlone = 1 << 20;
  Scheduler scheduler(grid, stacks[core], residentClusters(grid));
  int64_t position = 0, end = 0;
  Error error = scheduler.run([&]() -> std::optional<Job> {
    if (core == 0 && helpers.empty() && scheduler.stepsDone() > kStepsAlone) {
      int64_t left = count - unclaimed;
      for (size_t i = 1; i < stacks.size() && --left > 0; ++i)
        helpers.emplace_back([this, i] { work(i); });
    }
    if (position >= end) {
      position = unclaimed.fetch_add(batch);
      end = std::min(position + batch, count);
    }
    if (position >= end)
      return std::nullopt;
    Job job = {position, (first + position * stride) % count};
    ++position;
    return job;
  });
  if (!error)
    return;
  unclaimed = count;
  std::scoped_lock lock(mutex);
  failures[scheduler.faultPosition()] = takeFailure(std::move(error));
}

Error Dispatcher::run() {
  work(0);
  for (std::thread &helper : helpers)
    helper.join();
  return failures.empty() ? Error::success()
                          : makeError(failures.begin()->second);
}

Error sim::runGrid(const Grid &grid, llvm::MutableArrayRef<Stacks> stacks) {
  if (grid.kernel.blocks == 0)
    return Error::success();
  return Dispatcher(grid, stacks).run();
}

/// One cluster from each of a few equal parts of the grid. The place in a part
/// moves by the golden ratio, or all samples of a tiled grid could lie on its
/// ragged edge.
static SmallVector<int64_t> sampleClusters(const Grid &grid) {
  int64_t count = grid.numClusters();
  int64_t parts = std::min<int64_t>(count, grid.kernel.hasCollectives ? 4 : 8);
  SmallVector<int64_t> samples;
  for (int64_t part = 0; part < parts; ++part) {
    int64_t begin = part * count / parts, end = (part + 1) * count / parts;
    int64_t thousandths = (part + 1) * 618 % 1000;
    samples.push_back(begin + (end - begin) * thousandths / 1000);
  }
  return samples;
}

Expected<KernelCounts> sim::countGrid(const Grid &grid, Stacks &stacks,
                                      bool runAll) {
  if (grid.kernel.blocks == 0)
    return KernelCounts();
  runAll |= grid.blocksWait();
  SmallVector<int64_t> samples = sampleClusters(grid);
  auto numSamples = static_cast<int64_t>(samples.size());
  // In rising order and one at a time, no block spins, which would be counted.
  bool overlaps = grid.blocksWait() && !grid.kernel.waitsForEarlierBlocks;
  Scheduler scheduler(grid, stacks, overlaps ? residentClusters(grid) : 1);
  Counter counter;
  int64_t position = 0;
  KB_TRY(scheduler.run([&]() -> std::optional<Job> {
    if (position == (runAll ? grid.numClusters() : numSamples))
      return std::nullopt;
    int64_t cluster = runAll ? position : samples[position];
    return Job{position++, cluster,
               llvm::is_contained(samples, cluster) ? &counter : nullptr};
  }));
  return counter.total(static_cast<double>(grid.numClusters()) /
                       static_cast<double>(numSamples));
}
