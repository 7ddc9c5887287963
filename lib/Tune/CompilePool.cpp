#include "CompilePool.h"
#include "Wait.h"

#include "kb/Compiler/Parallel.h"

#include "llvm/Support/CrashRecoveryContext.h"

#include <unistd.h>

using namespace kb;
using namespace kb::tune;

CompilePool::CompilePool(int count, CompileFunction compile, Target target)
    : compile(std::move(compile)), target(std::move(target)) {
  // More would only outrun the device, and pick from older results.
  constexpr int kMaxThreads = 48;
  if (count <= 0)
    count = std::clamp(usableCores() - 1, 1, kMaxThreads);
  surviveCompilerCrashes();
  for (int i = 0; i < count; ++i)
    threads.emplace_back([this] { work(); });
}

CompilePool::~CompilePool() {
  {
    std::lock_guard lock(mutex);
    closing = true;
  }
  hasTask.notify_all();
  for (std::thread &thread : threads)
    thread.join();
}

/// A config that crashes the compiler costs only that candidate.
Compiled CompilePool::run(const Task &task) {
  Compiled result = {task.index};
  double start = now();
  bool survived = llvm::CrashRecoveryContext().RunSafely([&] {
    Expected<Kernel> kernel = compile(*task.plan, task.config, target);
    if (kernel)
      result.kernel = std::move(*kernel);
    else
      result.message = takeFailure(kernel.takeError()).message;
  });
  if (!survived)
    result.message = "the compiler crashed";
  result.seconds = now() - start;
  return result;
}

void CompilePool::work() {
  // The worker must never wait for a core while it is timing. Linux keeps a
  // priority for each thread.
  std::ignore = nice(3);
  std::unique_lock lock(mutex);
  while (true) {
    hasTask.wait(lock, [&] { return closing || !tasks.empty(); });
    if (closing)
      return;
    Task task = std::move(tasks.front());
    tasks.pop_front();
    int began = generation;
    lock.unlock();
    Compiled result = run(task);
    lock.lock();
    if (began != generation)
      continue;
    --unfinished;
    results.emplace(task.ticket, std::move(result));
    hasResult.notify_one();
  }
}

void CompilePool::submit(size_t index, std::shared_ptr<const KernelPlan> plan,
                         Config config) {
  std::lock_guard lock(mutex);
  tasks.push_back({index, std::move(plan), std::move(config), submitted++});
  ++unfinished;
  hasTask.notify_one();
}

std::optional<Compiled> CompilePool::take() {
  std::unique_lock lock(mutex);
  if (!hasResult.wait_for(lock, std::chrono::milliseconds(10),
                          [&] { return !results.empty(); }))
    return std::nullopt;
  return std::move(results.extract(results.begin()).mapped());
}

int CompilePool::inFlight() {
  std::lock_guard lock(mutex);
  return unfinished;
}

int CompilePool::waiting() {
  std::lock_guard lock(mutex);
  return static_cast<int>(results.size());
}

void CompilePool::abandon() {
  std::lock_guard lock(mutex);
  tasks.clear();
  results.clear();
  unfinished = 0;
  ++generation;
}
