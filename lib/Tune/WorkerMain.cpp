// The process that runs candidates, on buffers of its own.

#include "BuildId.h"
#include "Channel.h"
#include "Measure.h"
#include "Store.h"

#include "kb/Bench/Walk.h"
#include "kb/Tune/Tuner.h"

#include "llvm/Support/raw_ostream.h"

#include <fcntl.h>
#include <poll.h>
#include <thread>
#include <unistd.h>

using namespace kb;
using namespace kb::tune;

namespace {
class Server {
public:
  Server(std::unique_ptr<Device> opened, const std::string &cachePath)
      : device(std::move(opened)),
        // The tuner uses the same database, and warns of any trouble with it.
        store(cachePath, [](StringRef) {}),
        programs(target(), cachePath.empty()
                               ? bench::ByteStore()
                               : store.binaries(buildId(), target())),
        deviceHarness(*device, programs) {}

  Message answer(const Message &request);

private:
  const Target &target() const { return device->info().target; }
  Expected<Message> dispatch(const Message &request);
  Expected<Message> anticipate(StringRef bytes);
  Expected<Message> loadGraph(StringRef bytes);
  Expected<Message> survey(ArrayRef<double> bytes);
  Expected<Message> setUp(StringRef bytes, ArrayRef<double> launch);
  Expected<double> score(Instance &instance);
  Expected<Message> evaluate(StringRef bytes, double best);
  Expected<Message> retime(ArrayRef<std::string> parts);
  Expected<std::unique_ptr<Instance>> load(StringRef bytes);

  std::unique_ptr<Device> device;
  Store store;
  bench::ProgramCache programs;
  bench::DeviceHarness deviceHarness;
  std::unique_ptr<ControlKernel> control;
  bench::TestProblem graph;
  std::optional<bench::Walk> walk;
  std::unique_ptr<bench::Harness> harness;
};
} // namespace

static Message done(std::vector<double> numbers = {}) {
  return {Tag::Done, {}, std::move(numbers)};
}

Expected<Message> Server::anticipate(StringRef bytes) {
  KB_ASSIGN(bench::TestProblem problem, bench::deserializeProblem(bytes));
  KB_TRY(compileServicesAhead(problem, programs, !device->isSimulator()));
  return done();
}

Expected<Message> Server::loadGraph(StringRef bytes) {
  harness.reset();
  KB_ASSIGN(graph, bench::deserializeProblem(bytes));
  if (!graph.reference)
    return internalError("the worker got a graph with no Program");
  walk.emplace(deviceHarness, graph.reference, graph.fills);
  return done();
}

Expected<Message> Server::survey(ArrayRef<double> bytes) {
  harness.reset();
  const Program &program = *graph.reference;
  std::vector<KernelCounts> counts;
  if (device->isSimulator()) {
    KB_ASSIGN(std::unique_ptr<Instance> instance,
              device->instantiate(graph.reference));
    KB_ASSIGN(counts, countWithoutChecking(deviceHarness, graph, *instance));
  }
  bench::TimerSettings settings = bench::TimerSettings::racing();
  std::vector<double> values;
  for (auto [launch, kernel, moved] :
       llvm::zip(bench::firstLaunches(program), program.kernels, bytes)) {
    if (device->isSimulator()) {
      values.push_back(launchScore(kernel, counts[launch], target()));
    } else if (kernel.blocks == 0) {
      values.push_back(0);
    } else {
      KB_ASSIGN(bench::Timing timing,
                walk->time(launch, static_cast<int64_t>(moved), settings));
      values.push_back(timing.latencyUs());
    }
  }
  return done(values);
}

Expected<Message> Server::setUp(StringRef bytes, ArrayRef<double> launch) {
  harness.reset();
  if (launch.empty())
    walk.reset();
  KB_ASSIGN(bench::TestProblem problem, bench::deserializeProblem(bytes));
  if (!control) {
    KB_ASSIGN(control, ControlKernel::create(*device, &programs));
  }
  Arithmetic arithmetic = problem.arithmetic;
  KB_ASSIGN(harness,
            walk ? walk->harness(static_cast<size_t>(launch.front()),
                                 std::move(problem))
                 : bench::Harness::create(deviceHarness, std::move(problem)));
  if (device->isSimulator())
    return done({0});
  // Without a floor, the search only loses its chance to stop early.
  std::optional<bench::Floor> floor =
      llvm::expectedToOptional(deviceHarness.floor(
          harness->trafficBytes(), arithmetic, tuningSettings()));
  return done({floor ? floor->us() : 0});
}

Expected<std::unique_ptr<Instance>> Server::load(StringRef bytes) {
  KB_ASSIGN(Program program, deserializeProgram(bytes));
  return device->instantiate(std::make_shared<Program>(std::move(program)));
}

Expected<double> Server::score(Instance &instance) {
  KB_ASSIGN(std::vector<KernelCounts> counts, harness->count(instance));
  return simulatorScore(instance.program(), counts, target());
}

Expected<Message> Server::evaluate(StringRef bytes, double best) {
  KB_ASSIGN(std::unique_ptr<Instance> instance, load(bytes));
  KB_ASSIGN(bench::Verdict verdict, harness->check(*instance));
  if (!verdict.passed())
    return Message{Tag::Wrong, {verdict.message}};
  if (device->isSimulator()) {
    KB_ASSIGN(double value, score(*instance));
    return done({value});
  }
  KB_ASSIGN(double us, race(*harness, *instance, best));
  KB_TRY(instance->finish());
  return done({us});
}

Expected<Message> Server::retime(ArrayRef<std::string> parts) {
  std::vector<std::unique_ptr<Instance>> owned;
  std::vector<Instance *> instances;
  for (StringRef bytes : parts) {
    KB_ASSIGN(owned.emplace_back(), load(bytes));
    instances.push_back(owned.back().get());
  }
  std::vector<double> values;
  if (!device->isSimulator()) {
    KB_ASSIGN(values, timeFinals(*harness, instances));
    return done(values);
  }
  for (Instance *instance : instances) {
    KB_ASSIGN(values.emplace_back(), score(*instance));
  }
  return done(values);
}

Expected<Message> Server::dispatch(const Message &request) {
  bool onePart = request.parts.size() == 1;
  if (request.tag == Tag::Anticipate && onePart)
    return anticipate(request.parts[0]);
  if (request.tag == Tag::Load && onePart)
    return loadGraph(request.parts[0]);
  if (request.tag == Tag::Survey && walk)
    return survey(request.numbers);
  if (request.tag == Tag::SetUp && onePart && (walk || request.numbers.empty()))
    return setUp(request.parts[0], request.numbers);
  if (request.tag == Tag::Release) {
    harness.reset();
    walk.reset();
    graph = {};
    return done();
  }
  if (!harness)
    return internalError("the worker has no problem set up");
  if (request.tag == Tag::Evaluate && onePart && !request.numbers.empty())
    return evaluate(request.parts[0], request.numbers[0]);
  if (request.tag == Tag::Retime)
    return retime(request.parts);
  if (request.tag == Tag::Drift) {
    KB_ASSIGN(double slowdown, control->drift());
    return done({slowdown});
  }
  return internalError("the worker got a request that it does not know");
}

Message Server::answer(const Message &request) {
  Expected<Message> reply = dispatch(request);
  if (reply)
    return std::move(*reply);
  Failure failure = takeFailure(reply.takeError());
  bool lost = failure.kind == ErrorKind::Fault ||
              llvm::errorToBool(device->synchronize());
  return {lost ? Tag::Fault : Tag::Refused, {failure.message}};
}

static Expected<std::unique_ptr<Device>> openDevice(StringRef id,
                                                    StringRef arch) {
  int ordinal = 0;
  if (id.consume_front("cuda:") && !id.getAsInteger(10, ordinal))
    return openCudaDevice(ordinal);
  return openSimulator({arch.str()});
}

/// The main thread may be stuck in a kernel for ever when the tuner dies.
static void exitWithTuner() {
  std::thread([] {
    pollfd closed = {kWorkerSocket, POLLRDHUP, 0};
    while (poll(&closed, 1, -1) < 0) {
    }
    _exit(0);
  }).detach();
}

static void serve(StringRef id, StringRef arch, const std::string &cachePath) {
  // Reading before the device opens lets the tuner get on with its own work.
  std::optional<Message> request = receive(kWorkerSocket, {});
  Expected<std::unique_ptr<Device>> device = openDevice(id, arch);
  std::optional<Server> server;
  Message trouble = {Tag::Fault};
  if (device)
    server.emplace(std::move(*device), cachePath);
  else
    trouble.parts = {takeFailure(device.takeError()).message};
  for (; request; request = receive(kWorkerSocket, {})) {
    Message reply = server ? server->answer(*request) : trouble;
    if (request->tag != Tag::Anticipate)
      send(kWorkerSocket, reply, {});
  }
}

void kb::runWorkerIfAsked(int argc, char **argv) {
  if (argc < 2 || StringRef(argv[1]) != kWorkerFlag)
    return;
  if (argc != 6 || StringRef(argv[2]) != kProtocol ||
      fcntl(kWorkerSocket, F_SETFD, FD_CLOEXEC) != 0) {
    llvm::errs() << "kb: error: " << kWorkerFlag
                 << " is only for a tuner of the same version\n";
    _exit(2);
  }
  exitWithTuner();
  serve(argv[3], argv[4], argv[5]);
  _exit(0);
}
