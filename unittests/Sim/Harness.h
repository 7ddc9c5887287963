// Runs kernels that are written in C++ and call the simulator's hooks.

#ifndef KB_UNITTESTS_SIM_HARNESS_H
#define KB_UNITTESTS_SIM_HARNESS_H

#include "HostMemory.h"
#include "SimDevice.h"

#include <gtest/gtest.h>

namespace kb::test {

using I = SimInstruction;
using Access = SimSite::Kind;
using Words = std::vector<uint64_t>;

/// The address of a byte of shared memory.
constexpr uint64_t shared(uint64_t offset) { return kSimSharedBase + offset; }

/// One thread's view of the machine.
struct Lane {
  SimThread &thread;
  const uint64_t *params;
  uint32_t id = thread.threadId, block = thread.blockId;

  template <typename T = int> T &at(uint32_t site, uint64_t address) const {
    return *static_cast<T *>(sim::accessHook(&thread, address, site));
  }
  /// Element `index` of a buffer or of shared memory, with no check.
  template <typename T = int> T &global(size_t param, size_t index) const {
    return reinterpret_cast<T *>(sim::hostPointer(params[param]))[index];
  }
  int &sharedWord(size_t index) const {
    return at(kSharedSite, shared(4 * index));
  }

  /// Runs an instruction. The operands stay on the stack, which a fault drops.
  std::array<uint64_t, 12> run(I instruction,
                               std::array<uint64_t, 12> words = {},
                               uint32_t site = kInstructionSite) const {
    sim::instructionHook(&thread, static_cast<uint32_t>(instruction), site,
                         words.data());
    return words;
  }
  void barrier() const { run(I::Barrier); }
  void clusterBarrier() const {
    run(I::ClusterArrive);
    run(I::ClusterWait);
  }

  static constexpr uint32_t kInstructionSite = 0, kSharedSite = 1;
};

/// A program of one launch. Each buffer is the next parameter.
class Sim : public testing::Test {
protected:
  using Body = std::function<void(const Lane &)>;

  Sim();

  uint8_t *addBuffer(size_t bytes,
                     ProgramBuffer::Role role = ProgramBuffer::Role::Output);
  /// Adds an output of `count` zeros.
  llvm::MutableArrayRef<int> buffer(size_t count) {
    return {reinterpret_cast<int *>(addBuffer(count * sizeof(int))), count};
  }
  uint32_t site(Access kind, int bytes, int param, bool isShared = false);

  /// The message of the fault, or "".
  std::string run(Body body);
  KernelCounts count(Body body);
  std::unique_ptr<Instance> instantiate(Body body);

  /// Starts again, with no buffers.
  void reopen(const SimOptions &options);

  Kernel kernel;
  Program program;
  std::vector<Span> spans;

private:
  std::unique_ptr<Device> device;
  std::vector<std::unique_ptr<Allocation>> allocations;
};

testing::AssertionResult mentions(const std::string &message, StringRef part);

} // namespace kb::test

#endif // KB_UNITTESTS_SIM_HARNESS_H
