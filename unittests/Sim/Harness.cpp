// The fixture of the simulator's tests.

#include "Harness.h"

using namespace kb;
using namespace kb::test;
using llvm::cantFail;

static std::function<void(const Lane &)> currentBody;

static void enter(SimThread *thread, const uint64_t *params) {
  currentBody({*thread, params});
}

Sim::Sim() {
  kernel.name = "k";
  kernel.hasCollectives = true;
  kernel.sharedBytes = 4096;
  site(Access::Instruction, 0, -1);
  site(Access::Store, 4, -1, /*isShared=*/true);
  reopen({});
}

void Sim::reopen(const SimOptions &options) {
  allocations.clear();
  spans.clear();
  kernel.params.clear();
  program = {.arch = "sm_90a", .simulated = true, .launches = {{}}};
  device = cantFail(sim::openWithLoader(
      options, [](const Kernel &) { return sim::HostCode{enter}; }));
}

uint8_t *Sim::addBuffer(size_t bytes, ProgramBuffer::Role role) {
  unsigned index = spans.size();
  auto size = static_cast<int64_t>(bytes);
  spans.push_back(
      allocations.emplace_back(cantFail(device->allocate(size)))->span());
  program.buffers.push_back({role, "b" + std::to_string(index),
                             TensorSpec::rowMajor(DType::U8, {size})});
  program.launches[0].operands.push_back(index);
  kernel.params.push_back({KernelParam::Kind::Buffer, index});
  return sim::hostPointer(spans.back().address);
}

uint32_t Sim::site(Access kind, int bytes, int param, bool isShared) {
  uint32_t index = kernel.sites.size();
  kernel.sites.push_back(
      {kind, isShared, bytes, param, "site" + std::to_string(index)});
  return index;
}

std::unique_ptr<Instance> Sim::instantiate(Body body) {
  currentBody = std::move(body);
  program.kernels = {kernel};
  return cantFail(device->instantiate(std::make_shared<Program>(program)));
}

std::string Sim::run(Body body) {
  Error error = instantiate(std::move(body))->run(spans);
  if (!error)
    return "";
  Failure failure = takeFailure(std::move(error));
  EXPECT_EQ(failure.kind, ErrorKind::Fault) << failure.message;
  return failure.message;
}

KernelCounts Sim::count(Body body) {
  return cantFail(instantiate(std::move(body))->count(spans)).at(0);
}

testing::AssertionResult test::mentions(const std::string &message,
                                        StringRef part) {
  if (StringRef(message).contains(part))
    return testing::AssertionSuccess();
  return testing::AssertionFailure() << "the message is '" << message << "'";
}
