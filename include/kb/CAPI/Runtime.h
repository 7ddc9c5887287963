// The C interface of libkb_runtime.so, which runs serialised Programs on a GPU.
// It needs the CUDA driver and nothing else: no compiler and no toolkit.
//
// A handle is for one thread, and one stream, at a time. Calls leave the
// thread's current CUDA context as they found it.

#ifndef KB_CAPI_RUNTIME_H
#define KB_CAPI_RUNTIME_H

// NOLINTBEGIN(modernize-use-using): this header is C.

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/// Rises when a declaration here changes in a way that breaks callers.
#define KB_ABI_VERSION 1

/// After any but `KB_OK`, `kb_last_error` says what went wrong.
typedef enum kb_status {
  KB_OK = 0,
  KB_INVALID = 1,
  KB_UNSUPPORTED = 2,
  KB_OUT_OF_MEMORY = 3,
  KB_FAULT = 4,
  KB_INTERNAL = 5
} kb_status;

typedef enum kb_role {
  KB_ROLE_INPUT = 0,
  KB_ROLE_OUTPUT = 1,
  /// One int64: the true size of an axis of some output.
  KB_ROLE_COUNT = 2,
  /// A size that varies. In place of an address, a run takes its value. Its
  /// `shape` is the lowest value, the highest, and what each is a multiple of.
  KB_ROLE_SIZE = 3
} kb_role;

/// A buffer that the caller binds. Index `j` lies `offset + sum(j[k] *
/// strides[k])` elements from the pointer that is bound. The pointers in here
/// are valid until the program is destroyed.
typedef struct kb_buffer {
  const char *name;
  /// "float16", "bfloat16", "int64", "bool" and so on.
  const char *dtype;
  /// `rank` entries each.
  const int64_t *shape;
  const int64_t *strides;
  int64_t offset;
  /// From the bound pointer to just past the last element.
  int64_t storage_bytes;
  /// A `kb_role`.
  int32_t role;
  int32_t rank;
  /// For an output whose size depends on data, `shape` is an upper bound: this
  /// is the index of its count, and the axis that the count cuts. Else -1.
  int32_t count_buffer;
  int32_t count_axis;
  /// Not 0 for an input that keeps its values from run to run, as a weight
  /// does; see `kb_program_prepare`.
  int32_t constant;
  /// For an output: the input whose pointer may be bound for it too, which
  /// updates that input in place. Else -1.
  int32_t replaces;
} kb_buffer;

/// A Program on a device, with its own workspace and error words.
typedef struct kb_program kb_program;

/// The `KB_ABI_VERSION` that the library was built with.
int32_t kb_abi_version(void);

/// The message of this thread's latest failure, valid until its next one.
const char *kb_last_error(void);

/// Loads `size` bytes of a serialised Program into the primary context of the
/// CUDA device `device`. It waits for no stream of the caller's.
kb_status kb_program_load(const void *bytes, size_t size, int32_t device,
                          kb_program **program);

/// Inputs, then outputs, counts and sizes. Buffers that vary with the sizes are
/// described at the upper bounds.
int32_t kb_program_num_buffers(const kb_program *program);
kb_status kb_program_buffer(const kb_program *program, int32_t index,
                            kb_buffer *buffer);
/// The same at the sizes among the `count` `pointers` of a run, whose other
/// entries it ignores. Its shape and strides last until this thread's next such
/// call.
kb_status kb_program_buffer_at(const kb_program *program, int32_t index,
                               const uint64_t *pointers, int32_t count,
                               kb_buffer *buffer);
/// The kernel launches of one run, without those of `kb_program_prepare`.
int32_t kb_program_num_launches(const kb_program *program);

/// Enqueues the work that depends on constant inputs alone, and keeps its
/// results for all later runs. Call it whenever a constant's values change. The
/// arguments are those of a run, and constants stay bound in each run.
kb_status kb_program_prepare(kb_program *program, const uint64_t *pointers,
                             int32_t count, void *stream);

/// Enqueues one run on `stream`, a `CUstream`; null is the legacy default
/// stream. It does not wait, and a CUDA graph can capture it. It prepares first
/// if nobody has; in a capture, every replay then does so too.
///
/// `pointers` has a device address for each of the `count` buffers, aligned to
/// 16 bytes; that of an empty buffer may be 0. An output or count may overlap
/// no other buffer, except that it may have the pointer of the input it
/// `replaces`.
kb_status kb_program_run(kb_program *program, const uint64_t *pointers,
                         int32_t count, void *stream);

/// Waits for `stream`. A check that failed in a kernel since the last call,
/// such as an index out of range, gives `KB_INVALID`. Not for use in a capture.
kb_status kb_program_finish(kb_program *program, void *stream);

/// Null is fine. Its runs must have ended, and graphs that captured it must not
/// run afterwards.
void kb_program_destroy(kb_program *program);

#ifdef __cplusplus
}
#endif

// NOLINTEND(modernize-use-using)

#endif // KB_CAPI_RUNTIME_H
