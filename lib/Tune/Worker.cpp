#include "Worker.h"

#include <cmath>
#include <csignal>
#include <cstring>
#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

using namespace kb;
using namespace kb::tune;

/// Gives an `errno`. The child has a process group of its own, so that Ctrl-C
/// reaches only the tuner, and its standard output cannot mix with results.
static int spawn(pid_t &pid, const std::string &executable,
                 std::vector<std::string> arguments, int socket) {
  std::vector<char *> argv;
  argv.reserve(arguments.size() + 1);
  for (std::string &argument : arguments)
    argv.push_back(argument.data());
  argv.push_back(nullptr);

  posix_spawn_file_actions_t files;
  posix_spawn_file_actions_init(&files);
  posix_spawn_file_actions_adddup2(&files, socket, kWorkerSocket);
  posix_spawn_file_actions_addopen(&files, STDIN_FILENO, "/dev/null", O_RDONLY,
                                   0);
  posix_spawn_file_actions_addopen(&files, STDOUT_FILENO, "/dev/null", O_WRONLY,
                                   0);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP);
  int error = posix_spawn(&pid, executable.c_str(), &files, &attributes,
                          argv.data(), environ);
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&files);
  return error;
}

bool Worker::isAlive() {
  pollfd closed = {socket, POLLRDHUP, 0};
  return pid != 0 && poll(&closed, 1, 0) <= 0;
}

Error Worker::start() {
  if (isAlive())
    return Error::success();
  stop();
  int ends[2];
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0)
    return internalError("cannot create a socket: {0}", std::strerror(errno));
  int error = spawn(pid, executable,
                    {"kb-worker", kWorkerFlag, kProtocol, device.id,
                     device.target.arch, cachePath},
                    ends[1]);
  close(ends[1]);
  if (error != 0) {
    close(ends[0]);
    pid = 0;
    return internalError("cannot start the worker {0}: {1}", executable,
                         std::strerror(error));
  }
  socket = ends[0];
  return Error::success();
}

std::string Worker::stop() {
  holdsGraph = false;
  floorUs.reset();
  if (pid == 0)
    return "the worker is not running";
  kill(pid, SIGKILL);
  int status = 0;
  while (waitpid(pid, &status, 0) < 0 && errno == EINTR) {
  }
  close(std::exchange(socket, -1));
  pid = 0;
  if (WIFSIGNALED(status))
    return llvm::formatv("the worker died: {0}", strsignal(WTERMSIG(status)));
  return llvm::formatv("the worker exited with status {0}",
                       WEXITSTATUS(status));
}

std::optional<Message> Worker::exchange(const Message &request,
                                        const Wait &wait) {
  std::optional<Message> reply;
  if (pid != 0 && send(socket, request, wait))
    reply = receive(socket, wait);
  if (!reply) {
    std::string ending = stop();
    if (wait.isOver())
      return std::nullopt;
    return Message{Tag::Fault, {ending}};
  }
  if (reply->tag == Tag::Fault)
    stop();
  reply->parts.resize(1);
  return reply;
}

Expected<std::vector<double>> Worker::ask(const Message &request,
                                          size_t numbers, const Wait &wait) {
  TimingLock lock(device);
  std::optional<Message> reply = exchange(request, wait);
  if (!reply)
    return internalError("the budget ran out");
  if (reply->tag != Tag::Done || reply->numbers.size() != numbers)
    return internalError("{0}", reply->parts.front());
  return reply->numbers;
}

void Worker::setGraph(bench::TestProblem next) {
  graph = std::move(next);
  holdsGraph = false;
}

Error Worker::loadGraph(const Wait &wait) {
  KB_TRY(start());
  if (!holdsGraph)
    KB_TRY(ask({Tag::Load, {serialize(graph)}}, 0, wait).takeError());
  holdsGraph = true;
  return Error::success();
}

Expected<std::vector<double>> Worker::survey(std::vector<double> bytes,
                                             const Wait &wait) {
  KB_TRY(loadGraph(wait));
  size_t count = bytes.size();
  return ask({Tag::Survey, {}, std::move(bytes)}, count, wait);
}

void Worker::begin(bench::TestProblem next,
                   std::function<Error(bench::TestProblem &)> completeNext,
                   double budget, std::optional<size_t> nextLaunch) {
  launch = nextLaunch;
  problem = std::move(next);
  complete = std::move(completeNext);
  budgetSeconds = budget;
  floorUs.reset();
  passes = 0;
  secondsOfPasses = 0;
  // `getReady` tries again, and reports what is wrong.
  if (llvm::errorToBool(start()) ||
      !send(socket, {Tag::Anticipate, {serialize(problem)}}, {now() + budget}))
    stop();
}

void Worker::end() {
  if (pid != 0)
    exchange({Tag::Release}, {now() + 1});
  floorUs.reset();
  problem = graph = {};
  holdsGraph = false;
  complete = nullptr;
}

Expected<double> Worker::getReady(const Wait &wait) {
  if (floorUs)
    return *floorUs;
  KB_TRY(start());
  if (complete) {
    KB_TRY(complete(problem));
    complete = nullptr;
  }
  Message request = {Tag::SetUp, {serialize(problem)}};
  if (launch) {
    KB_TRY(loadGraph(wait));
    request.numbers = {static_cast<double>(*launch)};
  } else {
    holdsGraph = false;
  }
  KB_ASSIGN(std::vector<double> floor, ask(request, 1, wait));
  floorUs = floor.front();
  return floor.front();
}

/// Generous, since a busy machine must not pass for a hang; yet a hang must
/// leave some of the budget.
double Worker::timeoutSeconds() const {
  if (passes == 0)
    return std::max(3.0, budgetSeconds / 2);
  return std::max(1.5, 20 * secondsOfPasses / passes);
}

std::optional<Outcome> Worker::evaluate(const Program &program, double best,
                                        const Wait &wait) {
  TimingLock lock(device);
  double start = now();
  double timeout = timeoutSeconds();
  std::optional<Message> reply =
      exchange({Tag::Evaluate, {serialize(program)}, {best}},
               {std::min(wait.until, start + timeout), wait.meanwhile});
  if (!reply && wait.isOver())
    return std::nullopt;
  // The first check may have to measure the rounding noise.
  if (!reply)
    return Outcome{"timeout",
                   llvm::formatv("it did not end within {0:f1} s{1}", timeout,
                                 passes == 0
                                     ? "; if its check is slow, raise --budget"
                                     : "")};
  if (reply->tag != Tag::Done)
    return Outcome{reply->tag == Tag::Wrong   ? "wrong"
                   : reply->tag == Tag::Fault ? "fault"
                                              : "error",
                   reply->parts.front()};
  if (reply->numbers.size() != 1 || !std::isfinite(reply->numbers[0]) ||
      reply->numbers[0] <= 0)
    return Outcome{"error", "its timing gave no positive number"};
  ++passes;
  secondsOfPasses += now() - start;
  return Outcome{"", "", reply->numbers[0]};
}

Expected<std::vector<double>> Worker::retime(ArrayRef<Program> programs,
                                             const Wait &wait) {
  Message request = {Tag::Retime};
  for (const Program &program : programs)
    request.parts.push_back(serialize(program));
  KB_ASSIGN(std::vector<double> values, ask(request, programs.size(), wait));
  if (!llvm::all_of(values, [](double us) { return us > 0; }))
    return internalError("a timing gave no positive number");
  return values;
}

Expected<double> Worker::drift(const Wait &wait) {
  KB_ASSIGN(std::vector<double> slowdown, ask({Tag::Drift}, 1, wait));
  return slowdown.front();
}
