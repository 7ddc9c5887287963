#include "HostRunner.h"

using namespace kb;
using namespace kb::capi;

static void *pointerTo(uint64_t address) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr): addresses come as integers.
  return reinterpret_cast<void *>(address);
}

Expected<std::vector<Span>> HostRunner::copyIn(const uint64_t *addresses) {
  Device &device = *executable.site.device;
  std::vector<Span> spans;
  spans.reserve(executable.held.size());
  for (const std::shared_ptr<Allocation> &memory : executable.held)
    spans.push_back(memory ? memory->span() : Span());
  KB_ASSIGN(Shape steps,
            stepsOf(*executable.program, executable.sizesIn(addresses)));
  for (uint64_t size : executable.sizesIn(addresses))
    spans.push_back({size});
  for (auto [index, place, copy] : llvm::enumerate(executable.places, copies)) {
    const kb_buffer &buffer = executable.buffers[index];
    int64_t bytes = executable.program->buffers[place].bytesAt(steps);
    if (addresses[index] == 0 && bytes > 0)
      return invalid("buffer '{0}' is bound to a null pointer", buffer.name);
    // An update in place stays one, so that the simulator tests it.
    if (buffer.replaces >= 0 &&
        addresses[index] == addresses[buffer.replaces]) {
      spans[place] = copies[buffer.replaces]->span();
      continue;
    }
    bool isCurrent = copy && prepared;
    if (!copy) {
      KB_ASSIGN(copy, device.allocate(bytes));
    }
    spans[place] = copy->span();
    if (isCurrent || buffer.role != KB_ROLE_INPUT || bytes == 0)
      continue;
    const TensorSpec &spec = executable.program->buffers[place].spec;
    int64_t skipped = spec.offset * byteWidth(spec.dtype);
    KB_TRY(device.upload(spans[place].slice(skipped, bytes - skipped),
                         pointerTo(addresses[index])));
  }
  return spans;
}

Error HostRunner::runOnCopies(const uint64_t *addresses) {
  Device &device = *executable.site.device;
  if (!instance) {
    KB_ASSIGN(instance, device.instantiate(executable.program));
  }
  ConstantsKey constants = executable.constantsKey(addresses);
  if (prepared != constants)
    prepared.reset();
  KB_ASSIGN(std::vector<Span> spans, copyIn(addresses));
  if (!prepared)
    KB_TRY(instance->prepare(spans));
  // After a failure, the next run must meet it again if it was in the set-up.
  prepared.reset();
  KB_TRY(instance->run(spans));
  KB_TRY(instance->finish());
  prepared = std::move(constants);
  for (auto [index, place] : llvm::enumerate(executable.places))
    if (executable.buffers[index].role != KB_ROLE_INPUT)
      KB_TRY(device.download(pointerTo(addresses[index]), spans[place]));
  return Error::success();
}

Error HostRunner::run(const uint64_t *addresses) {
  Site::Turn turn(executable.site);
  Error error = runOnCopies(addresses);
  for (auto [buffer, copy] : llvm::zip(executable.buffers, copies))
    if (!buffer.constant)
      copy.reset();
  return error;
}
