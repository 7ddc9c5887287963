// Verifies PyTorch's tensors for the Python package, where a loop over hundreds
// of weights would double the cost of a call. python/kb/torch/_checks.py is the
// only caller, and holds the interpreter's lock.
//
// The library is tied to no version of Python or PyTorch. It finds the few
// functions that it needs in the running process.

#ifndef KB_LIB_CAPI_COMPILER_TORCHTENSORS_H
#define KB_LIB_CAPI_COMPILER_TORCHTENSORS_H

#include "kb/CAPI/Runtime.h"

extern "C" {

/// What is expected of one tensor. -1 in a field accepts anything.
struct kb_torch_expectation {
  /// In the tuple of a call.
  int64_t place;
  /// What `kb_torch_kind` gives.
  int64_t kind;
  int64_t item_bytes;
  /// Whether it is negated lazily, and whether it requires a gradient.
  int64_t negated, requires_grad;
  int64_t storage_offset;
  /// 0 if it is read and 1 if it is written. One that is written must share no
  /// range of addresses with another that has this field.
  int64_t written;
  /// Its place among a launch's addresses. With one, its storage must hold all
  /// of it, and its address modulo 16 must be `misalignment`.
  int64_t slot, misalignment;
  int64_t rank;
  /// `rank` sizes, and then as many strides. One that varies is `-1 - k`, and
  /// its value is the integer at place `k` of the tuple.
  const int64_t *layout;
};

/// The bits of a verdict.
enum : uint8_t { KB_TORCH_DIFFERS = 1, KB_TORCH_OVERLAPS = 2 };

struct kb_torch_check;

/// `torch` is the handle of a library that depends on PyTorch's. An object of
/// the Python type `tensor_type` has its `at::Tensor` at `tensor_offset`.
kb_status kb_torch_connect(void *torch, void *tensor_type,
                           int64_t tensor_offset);

/// A number for a tensor's element type, device and layout; -1 for no tensor.
int64_t kb_torch_kind(void *object);

kb_torch_check *kb_torch_check_create(const kb_torch_expectation *expectations,
                                      int64_t count);
void kb_torch_check_destroy(kb_torch_check *check);

/// Gives the union of the tensors' verdicts, which is 0 if all is as expected.
/// `addresses` and `verdicts` may be null. Each expectation has a verdict.
int32_t kb_torch_check_run(kb_torch_check *check, void *tuple,
                           uint64_t *addresses, uint8_t *verdicts);
}

#endif // KB_LIB_CAPI_COMPILER_TORCHTENSORS_H
