// The header of an export, as a string. Export.cpp fills in each key.
R"c(// Exported by kb: $title$
//
// Compile $name$.c as C11, and link with -ldl. It needs the CUDA driver and nothing else.
//
// A run takes a device pointer for each of these buffers, in this order:$buffer_list$

#ifndef $NAME$_H_INCLUDED
#define $NAME$_H_INCLUDED

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

// What all exports share.
#ifndef KBX_FORMAT_VERSION
#define KBX_FORMAT_VERSION $version$

typedef enum kbx_status {
  KBX_OK = 0,
  KBX_INVALID = 1,     // A wrong argument or file, or a check that failed in a kernel.
  KBX_UNSUPPORTED = 2, // No driver, or a GPU that cannot run these kernels.
  KBX_OUT_OF_MEMORY = 3,
  KBX_CUDA_ERROR = 4
} kbx_status;

// A count is one int64: the true size of an axis of some output.
enum { KBX_INPUT = 0, KBX_OUTPUT = 1, KBX_COUNT = 2 };

// Index j lies offset + sum(j[k] * strides[k]) elements from the pointer that is bound.
typedef struct kbx_buffer {
  const char *name;
  const char *dtype; // "float16", "int64", "bool" and so on.
  const int64_t *shape;
  const int64_t *strides;
  int64_t offset;
  int64_t storage_bytes; // From the pointer to just past the last element.
  int32_t role;
  int32_t rank;
  // Where an output's size depends on data, its shape is an upper bound, and this count cuts
  // this axis. Else both are -1.
  int32_t count_buffer;
  int32_t count_axis;
  int32_t constant;      // Whether a change of its values must be followed by prepare.
  int32_t replaces;      // The input whose pointer may be bound for this output too, or -1.
  int64_t weight_offset; // Where it lies in the weights' file, after 16 bytes; or -1.
} kbx_buffer;

#elif KBX_FORMAT_VERSION != $version$
#error "exports of two format versions cannot be included in one file"
#endif

// A size that varies is given in place of a pointer. Its shape is its lowest value, its highest,
// and what it is a multiple of. Buffers that vary with it are described at the highest.
#define KBX_SIZE 3

enum { $NAME$_NUM_BUFFERS = $num_buffers$ };
extern const kbx_buffer $name$_buffers[];

// The kernels on a GPU, with a workspace. It is for one thread, and one stream, at a time.
typedef struct $name$_program $name$_program;

// Loads into the primary context of the GPU with this ordinal. `weights` is the path of
// $name$.weights, or null. No call changes the thread's current context.
kbx_status $name$_load(int device, const char *weights, $name$_program **program);

// Enqueues one run on `stream`, a CUstream or cudaStream_t, where a CUDA graph can capture it.
// Pointers are aligned to 16 bytes. That of a loaded weight or of an empty buffer may be null.
// An output may overlap no other buffer, but may have the pointer of the input that it replaces.
kbx_status $name$_run($name$_program *program, void *const *pointers, void *stream);

// Enqueues the work that depends on constants alone, and keeps its results. The first run does
// this if nobody has; in a capture, every replay then does it too.
kbx_status $name$_prepare($name$_program *program, void *const *pointers, void *stream);

// Waits for `stream`. A check that failed in a kernel since the last call, such as an index out
// of range, gives KBX_INVALID.
kbx_status $name$_finish($name$_program *program, void *stream);

// Null is fine. Its runs must have ended.
void $name$_destroy($name$_program *program);

// The message of this thread's latest failure.
const char *$name$_last_error(void);

#ifdef __cplusplus
}
#endif

#endif
)c"
