// The C interface of libkb.so, which builds graphs, compiles and tunes them,
// and runs them on a GPU or the simulator. It has all of Runtime.h too.
//
// A graph is for one thread at a time. Anything else may be called from any
// thread. Text is UTF-8. Text that kb gives is valid until this thread's next
// call that gives text, and its JSON objects may gain keys.
//
// A forked child gets `KB_UNSUPPORTED` for a GPU if its parent had used one,
// and for anything if another thread was compiling or simulating at the fork.

#ifndef KB_CAPI_COMPILER_H
#define KB_CAPI_COMPILER_H

// NOLINTBEGIN(modernize-use-using): this header is C.

#include "kb/CAPI/Runtime.h"

#ifdef __cplusplus
extern "C" {
#endif

/// "0.1.0" and the like.
const char *kb_version(void);

/// 0 where there is no driver. It creates no CUDA context.
int32_t kb_num_gpus(void);

/// A JSON object: the driver, GPUs, assembler, libdevice and database in use.
kb_status kb_describe_system(const char **json);

/// How far a result of `dtype`, such as "float16", may lie from another
/// library's: this share of each value plus as much of their RMS. It is 0 for a
/// type that must be exact, or that kb does not know.
double kb_baseline_tolerance(const char *dtype);

/// A JSON array with the name, parameters and results of each operator.
kb_status kb_operators(const char **json);

/// Adds the operators of `text`, in index notation, or none. `json` is as for
/// `kb_operators`. A definition never changes: a second one of "name" is called
/// "name@2". Messages call the text `file_name`.
kb_status kb_define(const char *text, const char *file_name, const char **json);

/// Operator calls on tensors. Its inputs and the results of its calls
/// are values, numbered from 0 as they are added. A failure changes nothing.
typedef struct kb_graph kb_graph;

/// With `tf32`, contractions of float32 may round their factors to TF32.
kb_status kb_graph_create(int32_t tf32, kb_graph **graph);
/// Reads a graph file that has one public function. If that holds primitives or
/// kernels, the graph can be compiled and printed, but not added to.
kb_status kb_graph_parse(const char *text, const char *file_name,
                         kb_graph **graph);
/// Null is fine.
void kb_graph_destroy(kb_graph *graph);

/// Takes `name`, `dtype`, `rank`, `shape`, `strides`, `offset` and `constant`
/// from `input`. Null strides are row-major. Tuning fills the input from
/// `[range[0], range[1])`, if `range` is not null.
///
/// With `data`, the `storage_bytes` there are copied: the input is a constant
/// that the executable holds, and that callers do not bind.
kb_status kb_graph_add_input(kb_graph *graph, const kb_buffer *input,
                             const double *range, const void *data,
                             int32_t *value);

/// Adds a size that varies from run to run, which formulas may name. A formula
/// is as in Python: integers, sizes, `+`, `-`, `*`, parentheses, and `//` by
/// what divides exactly. A list of them has commas.
///
/// Where an operator serves only one value of a size, adding it or compiling
/// fails with `KB_UNSUPPORTED` and "needs the size 'NAME' as a number".
kb_status kb_graph_add_size(kb_graph *graph, const char *name, int64_t low,
                            int64_t high, int64_t multiple);

/// As `kb_graph_add_input`, with lists of formulas for the shape and the
/// strides. Null strides are row-major.
kb_status kb_graph_add_ranged_input(kb_graph *graph, const kb_buffer *input,
                                    const char *shape, const char *strides,
                                    const double *range, int32_t *value);

/// Promises storage for the upper bounds, at every size, for each output that
/// the executable's description calls "padded". That saves a copy of those.
kb_status kb_graph_pad_outputs(kb_graph *graph);

typedef enum kb_argument_kind {
  /// `count` int64 numbers of values. In a list of tensors, -1 is a hole.
  KB_ARGUMENT_VALUES = 0,
  KB_ARGUMENT_INTEGER = 1,  ///< One int64, also for a boolean.
  KB_ARGUMENT_REAL = 2,     ///< One double.
  KB_ARGUMENT_INTEGERS = 3, ///< `count` of int64.
  KB_ARGUMENT_REALS = 4,    ///< `count` doubles.
  KB_ARGUMENT_STRING = 5,   ///< `count` bytes. A dtype goes by its name.
  KB_ARGUMENT_FORMULA = 6,  ///< `count` bytes of a formula, for one integer.
  KB_ARGUMENT_FORMULAS = 7  ///< Likewise, for a list.
} kb_argument_kind;

typedef struct kb_argument {
  /// That of the parameter.
  const char *name;
  /// A `kb_argument_kind`.
  int32_t kind;
  int32_t count;
  const void *data;
} kb_argument;

/// Adds a call of `op`, such as "onnx.Gemm". `*num_results` says how many
/// results are wanted, or 0 for all, and gets their number; they are the values
/// from `*first` on. `dtypes` is null, or has null or a wish for each wanted
/// result, by which indices can be "int32".
kb_status kb_graph_add_call(kb_graph *graph, const char *op,
                            const kb_argument *arguments, int32_t num_arguments,
                            const char *const *dtypes, int32_t *num_results,
                            int32_t *first);

/// Says where the calls that are added from now on come from: a node's name, a
/// file and a line in it. Each may be empty, or 0. Errors, the profile and line
/// tables show them, and they have no part in a winner's key.
kb_status kb_graph_set_location(kb_graph *graph, const char *name,
                                const char *file, uint32_t line);

/// `count_axis` is the axis whose size depends on data, or -1. The pointers are
/// valid until the graph is destroyed.
kb_status kb_graph_value(const kb_graph *graph, int32_t value,
                         kb_buffer *buffer);

/// Its shape as a list of formulas. `kb_graph_value` gives the upper bounds.
kb_status kb_graph_value_shape(const kb_graph *graph, int32_t value,
                               const char **text);

/// Adds an output. One that varies is dense at each size, with its axes in the
/// order of its strides at the upper bounds. `strides` is null for row-major,
/// or leaves no gaps. `replaces` is -1, or the value of an input that it may be
/// written over.
kb_status kb_graph_add_output(kb_graph *graph, int32_t value,
                              const int64_t *strides, int32_t replaces);

/// The graph as a graph file.
kb_status kb_graph_text(const kb_graph *graph, const char **text);

/// A compiled graph on a device. It keeps a workspace for each stream that runs
/// it, and one for each CUDA graph that captures it.
typedef struct kb_executable kb_executable;

/// `options` is null or a JSON object. Its keys are flags of kb-run:
///
///   {"device": "cuda:0", "tune": true, "retune": false, "budget": 5,
///    "config": "threads=128", "db": "tuning.db", "cache": true,
///    "profile": false, "line_info": false, "dump": "folder"}
///
/// A search runs its candidates in the kb-run that was installed with this
/// library. If `stop` is not null, another thread or a signal handler can set
/// it: a search then ends with its best so far, and anything else fails soon.
kb_status kb_compile(const kb_graph *graph, const char *options,
                     const volatile int32_t *stop, kb_executable **executable);

/// Loads a serialised Program. `device` is null or as in `kb_compile`.
kb_status kb_executable_load(const void *bytes, size_t size, const char *device,
                             kb_executable **executable);
/// The bytes are valid as text is. In them, held constants are inputs.
kb_status kb_executable_serialize(const kb_executable *executable,
                                  const void **bytes, size_t *size);

enum { KB_MOST_SEGMENTS = 8 };
/// Cuts it into executables that run one after another and take less memory at
/// once, if the caller frees each of the `num_freed` inputs `freed` after its
/// last use. It fills the `KB_MOST_SEGMENTS` `segments`, with null after the
/// last; all are null unless that saves `least_bytes`. Each one's description
/// has `origins`: for each of its buffers, the number of the same one here, or
/// a higher one for memory that passes between segments.
kb_status kb_executable_cut(const kb_executable *executable,
                            const int32_t *freed, int32_t num_freed,
                            int64_t least_bytes, kb_executable **segments);

/// A JSON object: its device, launches, workspace_bytes, transient_bytes,
/// bytes, flops, tuning, profile and warnings; its sizes, and the formulas of
/// the buffers that vary with them.
kb_status kb_executable_describe(const kb_executable *executable,
                                 const char **json);

/// Inputs, then outputs, counts and sizes.
int32_t kb_executable_num_buffers(const kb_executable *executable);
kb_status kb_executable_buffer(const kb_executable *executable, int32_t index,
                               kb_buffer *buffer);

/// Runs on `count` pointers to DLPack's `DLTensor`, one for each buffer, whose
/// types, shapes and strides must match; for a size, it is a pointer to an
/// int64. Tensors on the GPU go to `kb_executable_launch`, and those on the
/// host to `kb_executable_run_host`.
kb_status kb_executable_call(kb_executable *executable,
                             const void *const *tensors, int32_t count,
                             void *stream);

/// Enqueues one run on `stream`, a `CUstream`, which may be capturing.
/// `addresses` has the device address of each buffer's element 0, which lies
/// `offset` elements past a multiple of 16 bytes. Overlap is as for
/// `kb_program_run`. On the simulator this is `kb_executable_run_host`.
///
/// If a check has failed in an earlier run of any executable, such as an index
/// out of range, this gives `KB_INVALID` for that, once, and enqueues nothing.
kb_status kb_executable_launch(kb_executable *executable,
                               const uint64_t *addresses, int32_t count,
                               void *stream);

/// The same with the run's temporaries in the caller's memory, which later work
/// on `stream` may use again. `workspace` is 0, or the device address of the
/// description's `transient_bytes`, at a multiple of 256.
kb_status kb_executable_launch_in(kb_executable *executable,
                                  const uint64_t *addresses, int32_t count,
                                  void *stream, uint64_t workspace);

/// Copies the inputs from the host, runs, waits, and copies the results back.
/// The addresses are those of element 0, and need no alignment.
kb_status kb_executable_run_host(kb_executable *executable,
                                 const uint64_t *addresses, int32_t count);

/// Says that a constant input was changed in place; one at a new address is
/// noticed. CUDA graphs that captured the executable must be captured again.
void kb_executable_constants_changed(kb_executable *executable);

/// The same, and promises that executables which were last given this `name`
/// have equal constants wherever their addresses are equal. They may then share
/// what they prepare from them, as they do for constants that they hold.
void kb_executable_name_constants(kb_executable *executable, uint64_t name);

/// Waits for the device, and reports a failed check as a launch does. Not for
/// use in a capture.
kb_status kb_executable_finish(kb_executable *executable);

/// Waits for every GPU on which a check could still fail, and reports a failed
/// one as a launch does. Call it before the process ends.
kb_status kb_finish_checks(void);

/// Null is fine. It waits for the device, and spoils no capture.
/// CUDA graphs that captured it keep their code and workspace.
void kb_executable_destroy(kb_executable *executable);

/// All of the command kb-run, which may end or replace the process.
int kb_run_main(int argc, char **argv);

#ifdef __cplusplus
}
#endif

// NOLINTEND(modernize-use-using)

#endif // KB_CAPI_COMPILER_H
