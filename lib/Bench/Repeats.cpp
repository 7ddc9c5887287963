// A race between threads or blocks may lose one run in a thousand, and only
// while another stream competes for the multiprocessors.

#include "TestData.h"

#include "llvm/ADT/STLExtras.h"

#include <thread>

using namespace kb;
using namespace kb::bench;

/// A sum takes 8 bytes, and a bound buffer is aligned to 16.
static constexpr int64_t kSlotBytes = 16;

namespace {
/// One stream's buffers and Instance. Its runs never wait for the host.
struct Lane {
  Error setUp(const TestProblem &problem, const ProgramRef &program, int runs);
  Error enqueue(int run);
  /// Adds the checksums of the first `runs` to `sums`.
  Error collect(int runs);

  DeviceHarness &deviceHarness;
  Device &device;
  /// Its `want` takes the results.
  TestData data;
  std::unique_ptr<Instance> instance, checksum;
  /// The number of chunks to sum, then a slot for each run.
  std::unique_ptr<Allocation> slots;
  std::vector<uint64_t> sums;
};
} // namespace

Error Lane::setUp(const TestProblem &problem, const ProgramRef &program,
                  int runs) {
  KB_ASSIGN(data, TestData::allocate(device, problem));
  for (const auto &input : data.inputs)
    KB_TRY(input->write(deviceHarness));
  KB_ASSIGN(instance, device.instantiate(program));
  KB_ASSIGN(ProgramRef service,
            deviceHarness.cache().service(Service::Checksum, kChecksumType));
  KB_ASSIGN(checksum, device.instantiate(service));
  KB_ASSIGN(slots, device.allocate((runs + 1) * kSlotBytes));
  KB_TRY(device.setBytes(slots->span(), 0));
  int64_t chunks = data.want.memory->span().bytes / 16;
  return device.upload(slots->span().slice(0, sizeof chunks), &chunks);
}

Error Lane::enqueue(int run) {
  Span results = data.want.memory->span();
  KB_TRY(device.setBytes(results, kPoison));
  KB_TRY(instance->run(data.bind(data.want)));
  return checksum->run({slots->span().slice(0, kSlotBytes), results,
                        slots->span().slice((run + 1) * kSlotBytes, 8)});
}

Error Lane::collect(int runs) {
  KB_TRY(instance->finish());
  std::vector<std::array<uint64_t, 2>> all(runs);
  KB_TRY(device.download(all.data(),
                         slots->span().slice(kSlotBytes, runs * kSlotBytes)));
  for (const auto &slot : all)
    sums.push_back(slot[0]);
  return Error::success();
}

Expected<Verdict> bench::checkRepeats(DeviceHarness &first,
                                      DeviceHarness &second,
                                      const TestProblem &problem,
                                      const ProgramRef &program, int runs) {
  Lane one{first, first.device()}, other{second, second.device()};
  KB_TRY(one.setUp(problem, program, runs));
  KB_TRY(other.setUp(problem, program, runs));
  // The first run has the device to itself, as a checked one had.
  KB_TRY(one.enqueue(0));
  KB_TRY(one.device.synchronize());
  auto runFrom = [runs](Lane &lane, int run) -> Error {
    for (; run < runs; ++run)
      KB_TRY(lane.enqueue(run));
    return lane.collect(runs);
  };
  std::optional<Failure> failure;
  std::thread thread([&] {
    if (Error error = runFrom(other, 0))
      failure = takeFailure(std::move(error));
  });
  Error error = runFrom(one, 1);
  thread.join();
  KB_TRY(std::move(error));
  if (failure)
    return withContext("on the second stream", makeError(*failure));

  auto differs = [&](uint64_t sum) { return sum != one.sums.front(); };
  auto different =
      llvm::count_if(one.sums, differs) + llvm::count_if(other.sums, differs);
  if (different == 0 || !problem.numerics.reproducible)
    return Verdict();
  return Verdict{Verdict::Kind::WrongValues,
                 llvm::formatv("{0} of {1} runs on two streams gave other bits "
                               "than the first",
                               different, 2 * runs)};
}
