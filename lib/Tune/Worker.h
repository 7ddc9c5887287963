// The tuner's side of the process that runs candidates.

#ifndef KB_LIB_TUNE_WORKER_H
#define KB_LIB_TUNE_WORKER_H

#include "Channel.h"
#include "Evaluator.h"

#include "kb/Bench/TestProblem.h"

#include <sys/types.h>

namespace kb::tune {

/// One process serves problem after problem, and is replaced when it faults,
/// hangs or dies.
class Worker : public Evaluator {
public:
  /// `cachePath` is the database that caches binaries, or empty.
  Worker(std::string executable, DeviceInfo device, std::string cachePath)
      : executable(std::move(executable)), device(std::move(device)),
        cachePath(std::move(cachePath)) {}
  ~Worker() override { stop(); }

  /// Makes `graph.reference` the Program whose launches are later problems.
  void setGraph(bench::TestProblem graph);
  /// Measures each of its kernels alone; `bytes` is what each one moves.
  Expected<std::vector<double>> survey(std::vector<double> bytes,
                                       const Wait &wait);

  /// Starts on a problem, and returns at once. `complete` adds its references,
  /// when `getReady` first needs them. A part of the graph names its `launch`.
  void begin(bench::TestProblem problem,
             std::function<Error(bench::TestProblem &)> complete,
             double budgetSeconds, std::optional<size_t> launch = {});
  /// Returns once the problem's memory is free.
  void end();

  Expected<double> getReady(const Wait &wait) override;
  std::optional<Outcome> evaluate(const Program &program, double best,
                                  const Wait &wait) override;
  Expected<std::vector<double>> retime(ArrayRef<Program> programs,
                                       const Wait &wait) override;
  Expected<double> drift(const Wait &wait) override;

private:
  Error start();
  /// Says how the process ended.
  std::string stop();
  bool isAlive();
  Error loadGraph(const Wait &wait);
  /// Gives nothing if the wait ended. A worker that dies gives a `Fault`.
  std::optional<Message> exchange(const Message &request, const Wait &wait);
  Expected<std::vector<double>> ask(const Message &request, size_t numbers,
                                    const Wait &wait);
  double timeoutSeconds() const;

  std::string executable;
  DeviceInfo device;
  std::string cachePath;
  pid_t pid = 0;
  int socket = -1;

  bench::TestProblem graph;
  bool holdsGraph = false;
  bench::TestProblem problem;
  std::optional<size_t> launch;
  std::function<Error(bench::TestProblem &)> complete;
  /// Set while the process holds the problem.
  std::optional<double> floorUs;
  double budgetSeconds = 0;
  int passes = 0;
  double secondsOfPasses = 0;
};

} // namespace kb::tune

#endif // KB_LIB_TUNE_WORKER_H
