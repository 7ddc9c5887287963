// A scatter writes into the memory of its initial tensor. A series of them that
// leads from an input to the result that replaces it updates that input in
// place, and moves only the elements that change.

#ifndef KB_ANALYSIS_OVERWRITES_H
#define KB_ANALYSIS_OVERWRITES_H

#include "kb/Analysis/Access.h"

namespace kb {

/// The operand whose memory a result of a scatter or a kernel takes, or null.
mlir::OpOperand *overwrittenBy(Value result);
/// The first tensor in the memory of `tensor`.
Value firstInMemoryOf(Value tensor);
/// The result that takes the memory of `tensor`, or null.
Value overwriterOf(Value tensor);

/// The input whose memory `tensor` may have, since it or what overwrites it is
/// returned in that input's place; or null.
Value inputReplacedBy(Value tensor);
/// The tensors that are gone once `kernel` has run.
Values clobberedBy(KernelOp kernel);

/// The read of a map that only moves elements, or null.
ReadOp readOfView(Value tensor);
/// Whether `tensor` comes from an input that a result replaces, by views and
/// scatters alone.
bool isFromReplacedInput(Value tensor);

/// Whether a kernel reads each element of `input` only in the thread that goes
/// on to compute that element of `result`.
bool readsBeforeWriting(Value result, mlir::OpOperand &input);

} // namespace kb

#endif // KB_ANALYSIS_OVERWRITES_H
