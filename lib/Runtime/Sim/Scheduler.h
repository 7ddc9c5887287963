// Runs clusters on one host core. A few are resident at a time, and their
// blocks take turns in an order that the seed decides.

#ifndef KB_RUNTIME_SIM_SCHEDULER_H
#define KB_RUNTIME_SIM_SCHEDULER_H

#include "State.h"

#include <random>

namespace kb::sim {

/// A cluster to run.
struct Job {
  /// Its place in the order of dispatch, and its index in the grid.
  int64_t position = 0;
  int64_t cluster = 0;
  Counter *counter = nullptr;
};

class Scheduler {
public:
  using NextJob = llvm::function_ref<std::optional<Job>()>;

  Scheduler(const Grid &grid, Stacks &stacks, int64_t numResident);

  /// Runs jobs until there is none left, or one faults.
  Error run(NextJob next);

  /// The position of the job that faulted.
  int64_t faultPosition() const { return current ? current->position : 0; }
  /// The operations that the threads of finished jobs have run.
  uint64_t stepsDone() const { return steps; }

private:
  void buildBlock(Block &block, size_t firstStack);
  void startCluster(Cluster &cluster, const Job &job);
  void retireCluster(Cluster &cluster);
  bool runRound(NextJob next);
  void takeTurn(Block &block);
  void reportIdlePolls();

  Worker worker;
  Stacks &stacks;
  std::vector<Cluster> clusters;
  /// All blocks, in the order of this round.
  std::vector<Block *> turns;
  /// With these every access takes the slow way, where it is counted.
  std::vector<Window> closedWindows;
  std::mt19937_64 random;
  Cluster *current = nullptr;
  uint64_t steps = 0;
};

} // namespace kb::sim

#endif // KB_RUNTIME_SIM_SCHEDULER_H
