// The C interface: checks the caller's arguments and turns errors into codes.

#include "kb/CAPI/Runtime.h"

#include "kb/Runtime/Cuda/LoadedProgram.h"

using namespace kb;

struct kb_program {
  std::unique_ptr<cuda::LoadedProgram> loaded;
  std::vector<kb_buffer> buffers;
};

static thread_local std::string lastError;

static kb_status report(Error error) {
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

static kb_status reportNull(const char *function) {
  return report(invalid("{0} was given a null pointer", function));
}

static kb_role roleOf(const ProgramBuffer &buffer) {
  if (buffer.role == ProgramBuffer::Role::Input)
    return KB_ROLE_INPUT;
  return buffer.role == ProgramBuffer::Role::Output ? KB_ROLE_OUTPUT
                                                    : KB_ROLE_COUNT;
}

static kb_buffer describe(const ProgramBuffer &buffer) {
  const TensorSpec &spec = buffer.spec;
  return {
      .name = buffer.name.c_str(),
      // NOLINTNEXTLINE(bugprone-suspicious-stringview-data-usage): a literal.
      .dtype = toString(spec.dtype).data(),
      .shape = spec.shape.data(),
      .strides = spec.strides.data(),
      .offset = spec.offset,
      .storage_bytes = spec.storageBytes(),
      .role = roleOf(buffer),
      .rank = static_cast<int32_t>(spec.shape.size()),
      .count_buffer = buffer.countBuffer,
      .count_axis = buffer.countBuffer < 0 ? -1 : buffer.countAxis};
}

static Error load(StringRef bytes, int device, kb_program &handle) {
  KB_ASSIGN(Program parsed, deserializeProgram(bytes));
  auto program = std::make_shared<const Program>(std::move(parsed));
  KB_ASSIGN(auto context, cuda::Context::open(device));
  KB_ASSIGN(handle.loaded,
            cuda::LoadedProgram::load(context, program, nullptr));
  for (size_t i = 0, count = program->numBound(); i < count; ++i)
    handle.buffers.push_back(describe(program->buffers[i]));
  // The caller's stream may not be ordered after the one that zeroes.
  return handle.loaded->finish(nullptr);
}

int32_t kb_abi_version(void) { return KB_ABI_VERSION; }

const char *kb_last_error(void) { return lastError.c_str(); }

kb_status kb_program_load(const void *bytes, size_t size, int32_t device,
                          kb_program **program) {
  if (program)
    *program = nullptr;
  if (!bytes || !program)
    return reportNull(__func__);
  auto handle = std::make_unique<kb_program>();
  kb_status status =
      report(load({static_cast<const char *>(bytes), size}, device, *handle));
  if (status == KB_OK)
    *program = handle.release();
  return status;
}

int32_t kb_program_num_buffers(const kb_program *program) {
  return program ? static_cast<int32_t>(program->buffers.size()) : 0;
}

kb_status kb_program_buffer(const kb_program *program, int32_t index,
                            kb_buffer *buffer) {
  if (!program || !buffer)
    return reportNull(__func__);
  if (index < 0 || index >= kb_program_num_buffers(program))
    return report(invalid("there is no buffer {0}: the program binds {1}",
                          index, program->buffers.size()));
  *buffer = program->buffers[index];
  return KB_OK;
}

int32_t kb_program_num_launches(const kb_program *program) {
  if (!program)
    return 0;
  const Program &source = program->loaded->program();
  int32_t count = 0;
  for (const Launch &launch : source.launches)
    count += source.kernels[launch.kernel].blocks > 0 ? 1 : 0;
  return count;
}

kb_status kb_program_run(kb_program *program, const uint64_t *pointers,
                         int32_t count, void *stream) {
  if (!program || (!pointers && count != 0))
    return reportNull(__func__);
  if (count != kb_program_num_buffers(program))
    return report(invalid("{0} buffers are bound, and the program needs {1}",
                          count, program->buffers.size()));
  SmallVector<Span, 16> spans;
  for (int32_t i = 0; i < count; ++i)
    spans.push_back({pointers[i], program->buffers[i].storage_bytes});
  return report(program->loaded->run(spans, static_cast<cuda::Stream>(stream)));
}

kb_status kb_program_finish(kb_program *program, void *stream) {
  if (!program)
    return reportNull(__func__);
  return report(program->loaded->finish(static_cast<cuda::Stream>(stream)));
}

void kb_program_destroy(kb_program *program) { delete program; }
