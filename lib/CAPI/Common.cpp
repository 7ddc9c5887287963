#include "Common.h"

using namespace kb;

static thread_local std::string lastError;

kb_status capi::report(Error error) {
  if (!error)
    return KB_OK;
  Failure failure = takeFailure(std::move(error));
  lastError = std::move(failure.message);
  switch (failure.kind) {
  case ErrorKind::Invalid:
    return KB_INVALID;
  case ErrorKind::Unsupported:
    return KB_UNSUPPORTED;
  case ErrorKind::OutOfMemory:
    return KB_OUT_OF_MEMORY;
  case ErrorKind::Fault:
    return KB_FAULT;
  case ErrorKind::Internal:
    break;
  }
  return KB_INTERNAL;
}

kb_status capi::reportNull(const char *function) {
  return report(invalid("{0} was given a null pointer", function));
}

static kb_role roleOf(const ProgramBuffer &buffer) {
  if (buffer.role == ProgramBuffer::Role::Input)
    return KB_ROLE_INPUT;
  return buffer.role == ProgramBuffer::Role::Output ? KB_ROLE_OUTPUT
                                                    : KB_ROLE_COUNT;
}

kb_buffer capi::describe(const TensorSpec &spec) {
  return {
      .name = "",
      // NOLINTNEXTLINE(bugprone-suspicious-stringview-data-usage): a literal.
      .dtype = toString(spec.dtype).data(),
      .shape = spec.shape.data(),
      .strides = spec.strides.data(),
      .offset = spec.offset,
      .storage_bytes = spec.storageBytes(),
      .rank = static_cast<int32_t>(spec.shape.size()),
      .count_buffer = -1,
      .count_axis = -1,
      .replaces = -1};
}

kb_buffer capi::describe(const ProgramBuffer &buffer) {
  kb_buffer described = describe(buffer.spec);
  described.name = buffer.name.c_str();
  described.role = roleOf(buffer);
  described.count_buffer = buffer.countBuffer;
  if (buffer.countBuffer >= 0)
    described.count_axis = buffer.countAxis;
  described.constant = buffer.constant;
  described.replaces = buffer.replaces;
  return described;
}

void capi::describeSizes(const Program &program, std::vector<Shape> &shapes,
                         std::vector<kb_buffer> &buffers) {
  shapes.resize(program.sizes.size());
  for (auto [size, shape] : llvm::zip_equal(program.sizes, shapes)) {
    shape = {size.low, size.high, size.multiple};
    kb_buffer &buffer = buffers.emplace_back(describe(TensorSpec{DType::I64}));
    buffer.name = size.name.c_str();
    buffer.role = KB_ROLE_SIZE;
    buffer.shape = buffer.strides = shape.data();
    buffer.storage_bytes = 0;
  }
}

void capi::narrow(const ProgramBuffer &buffer, ArrayRef<int64_t> steps,
                  TensorSpec &spec, kb_buffer &described) {
  spec = buffer.specAt(steps);
  described.shape = spec.shape.data();
  described.strides = spec.strides.data();
  described.storage_bytes = buffer.bytesAt(steps);
}

Error capi::bufferAt(ArrayRef<kb_buffer> buffers, int32_t index,
                     kb_buffer &buffer) {
  if (index < 0 || std::cmp_greater_equal(index, buffers.size()))
    return invalid("there is no buffer {0}: the program binds {1}", index,
                   buffers.size());
  buffer = buffers[index];
  return Error::success();
}

int32_t kb_abi_version(void) { return KB_ABI_VERSION; }

const char *kb_last_error(void) { return lastError.c_str(); }
