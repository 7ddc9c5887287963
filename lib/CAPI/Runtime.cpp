// The C interface: checks the caller's arguments and turns errors into codes.

#include "kb/CAPI/Runtime.h"

#include "Common.h"

#include "kb/Runtime/Cuda/LoadedProgram.h"

using namespace kb;
using namespace kb::capi;

struct kb_program {
  std::unique_ptr<cuda::LoadedProgram> loaded;
  std::vector<kb_buffer> buffers;
  std::vector<Shape> ranges;
  /// Kept, so that a run allocates nothing.
  std::vector<Span> bound;
};

static Error load(StringRef bytes, int device, kb_program &handle) {
  KB_ASSIGN(Program parsed, deserializeProgram(bytes));
  auto program = std::make_shared<const Program>(std::move(parsed));
  KB_ASSIGN(auto context, cuda::Context::open(device));
  KB_ASSIGN(handle.loaded, cuda::LoadedProgram::load(context, program));
  for (size_t i = 0, count = program->numBound(); i < count; ++i)
    handle.buffers.push_back(describe(program->buffers[i]));
  describeSizes(*program, handle.ranges, handle.buffers);
  return Error::success();
}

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
  return report(bufferAt(program->buffers, index, *buffer));
}

static Error describeAt(const kb_program &handle, int32_t index,
                        ArrayRef<uint64_t> pointers, kb_buffer &buffer) {
  static thread_local TensorSpec spec;
  const Program &program = handle.loaded->program();
  if (pointers.size() != handle.buffers.size())
    return invalid("{0} buffers are bound, and the program needs {1}",
                   pointers.size(), handle.buffers.size());
  KB_TRY(bufferAt(handle.buffers, index, buffer));
  KB_ASSIGN(Shape steps,
            stepsOf(program, pointers.take_back(program.sizes.size())));
  if (buffer.role != KB_ROLE_SIZE)
    narrow(program.buffers[index], steps, spec, buffer);
  return Error::success();
}

kb_status kb_program_buffer_at(const kb_program *program, int32_t index,
                               const uint64_t *pointers, int32_t count,
                               kb_buffer *buffer) {
  if (!program || !pointers || !buffer)
    return reportNull(__func__);
  return report(describeAt(*program, index,
                           ArrayRef(pointers, std::max(count, 0)), *buffer));
}

int32_t kb_program_num_launches(const kb_program *program) {
  return program
             ? static_cast<int32_t>(program->loaded->program().numRunLaunches())
             : 0;
}

static Error bind(kb_program &program, const uint64_t *pointers,
                  int32_t count) {
  if (count != kb_program_num_buffers(&program))
    return invalid("{0} buffers are bound, and the program needs {1}", count,
                   program.buffers.size());
  program.bound.resize(count);
  for (int32_t i = 0; i < count; ++i)
    program.bound[i] = {pointers[i], program.buffers[i].storage_bytes};
  return Error::success();
}

kb_status kb_program_prepare(kb_program *program, const uint64_t *pointers,
                             int32_t count, void *stream) {
  if (!program || (!pointers && count != 0))
    return reportNull(__func__);
  if (Error error = bind(*program, pointers, count))
    return report(std::move(error));
  return report(program->loaded->prepare(program->bound,
                                         static_cast<cuda::Stream>(stream)));
}

kb_status kb_program_run(kb_program *program, const uint64_t *pointers,
                         int32_t count, void *stream) {
  if (!program || (!pointers && count != 0))
    return reportNull(__func__);
  if (Error error = bind(*program, pointers, count))
    return report(std::move(error));
  return report(
      program->loaded->run(program->bound, static_cast<cuda::Stream>(stream)));
}

kb_status kb_program_finish(kb_program *program, void *stream) {
  if (!program)
    return reportNull(__func__);
  return report(program->loaded->finish(static_cast<cuda::Stream>(stream)));
}

void kb_program_destroy(kb_program *program) { delete program; }
