// Threads that compile candidates while the device measures.

#ifndef KB_LIB_TUNE_COMPILEPOOL_H
#define KB_LIB_TUNE_COMPILEPOOL_H

#include "kb/Tune/Tuner.h"

#include <condition_variable>
#include <deque>
#include <map>
#include <mutex>
#include <thread>

namespace kb::tune {

struct Compiled {
  size_t index = 0;
  /// Empty if it did not compile, and `message` then says why.
  std::optional<Kernel> kernel;
  std::string message;
  double seconds = 0;
};

class CompilePool {
public:
  /// With 0 `threads`, all the cores that this process may use, but one.
  CompilePool(int threads, CompileFunction compile, Target target);
  ~CompilePool();

  int size() const { return static_cast<int>(threads.size()); }
  void submit(size_t index, std::shared_ptr<const KernelPlan> plan,
              Config config);
  /// Of those that are compiled, the first submitted: the best hopes come
  /// first, and may compile the longest. Waits a few milliseconds at most.
  std::optional<Compiled> take();
  /// Submitted and not yet compiled; compiled and not yet taken.
  int inFlight();
  int waiting();
  /// Forgets all that was submitted, at once. What is being compiled runs on.
  void abandon();

private:
  struct Task {
    size_t index = 0;
    std::shared_ptr<const KernelPlan> plan;
    Config config;
    int64_t ticket = 0;
  };
  void work();
  Compiled run(const Task &task);

  CompileFunction compile;
  Target target;
  std::mutex mutex;
  std::condition_variable hasTask;
  std::condition_variable hasResult;
  std::deque<Task> tasks;
  /// By their tasks' tickets.
  std::map<int64_t, Compiled> results;
  int64_t submitted = 0;
  int unfinished = 0;
  /// Rises with each `abandon`.
  int generation = 0;
  bool closing = false;
  std::vector<std::thread> threads;
};

} // namespace kb::tune

#endif // KB_LIB_TUNE_COMPILEPOOL_H
