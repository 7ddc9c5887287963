// The parts of kb-run that a benchmark needs, in libkb.so: its timer, its
// floors, its inputs, its reader of traces and its digests. Text is as in
// Compiler.h.

#ifndef KB_CAPI_BENCH_H
#define KB_CAPI_BENCH_H

// NOLINTBEGIN(modernize-use-using): this header is C.

#include "kb/CAPI/Runtime.h"

#ifdef __cplusplus
extern "C" {
#endif

/// A device harness: kb's kernels that fill buffers and evict the L2, on one
/// stream. It is not for use in a capture.
typedef struct kb_harness kb_harness;

/// `stream` is a `CUstream` of the CUDA device `device`, and must outlive the
/// harness. A negative `device` is the host, which can only fill.
kb_status kb_harness_create(int32_t device, void *stream, kb_harness **harness);
/// Null is fine.
void kb_harness_destroy(kb_harness *harness);

/// Writes the storage of one input at `base`, with kb-run's values. `input` is
/// an entry of `inputs` in a line of `kb-run --format jsonl`.
kb_status kb_harness_fill(kb_harness *harness, const char *input,
                          uint64_t base);

/// How many copies of its buffers a timed CUDA graph should run over, if one
/// run moves `bytes`.
int32_t kb_replay_copies(int64_t bytes);

/// Enqueues work number `which` on the harness's stream. Anything but 0 ends
/// the timing with `KB_INVALID`.
typedef int32_t (*kb_work)(void *context, int32_t which);

/// Times the works 0 to `count - 1`, which take turns, and gives the median of
/// each. A sample evicts the L2, puts events round one call of `work`, and
/// waits. Negative `warmups` and `samples` are those of kb-run's `replay`.
kb_status kb_harness_time(kb_harness *harness, kb_work work, void *context,
                          int32_t count, int32_t warmups, int32_t samples,
                          double *medians_us);

/// The two parts of kb-run's floor: a streaming kernel over `bytes`, and
/// `flops` of `dtype`, such as "float16", at the peak rate.
kb_status kb_harness_floor(kb_harness *harness, int64_t bytes, double flops,
                           const char *dtype, int32_t tf32, double *stream_us,
                           double *arithmetic_us);

/// The rows of a trace, whatever their operators, as a JSON array. Each has
/// `line`, `op`, `calls` and the text `args`; then `positional` and `keywords`,
/// or the `problem` with the arguments. Among those, a tensor is {"shape": [2],
/// "dtype": "float16"}, a constant of PyTorch's {"symbol": "strided"}, and a
/// float {"real": 0.5} or {"real": "-Infinity"}.
kb_status kb_trace_rows(const void *bytes, size_t size, const char **json);

/// KernelIndex's digest of the JSON object `document`: "sha256:" and 64 digits.
kb_status kb_document_digest(const char *document, const char **digest);

#ifdef __cplusplus
}
#endif

// NOLINTEND(modernize-use-using)

#endif // KB_CAPI_BENCH_H
