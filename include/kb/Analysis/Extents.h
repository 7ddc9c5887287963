// Sizes that vary, as the IR has them. Types and domains are static, at the
// upper bounds. A type may also say which of its elements are live:
//
//   tensor<2048x64xf32, #kb.layout<[64, 1], offset 0, live "4, 64 * n">>
//
// With n up to 512, this has 4 groups of 512 rows, and the first n rows of each
// are live. The other elements are undefined: a kernel may leave them
// unwritten, and no live result depends on them. Dropping the note from a type
// costs only time.

#ifndef KB_ANALYSIS_EXTENTS_H
#define KB_ANALYSIS_EXTENTS_H

#include "kb/Analysis/KernelParts.h"
#include "kb/Support/Sizes.h"

namespace kb {

/// On the module: its `SizeRange`s.
constexpr llvm::StringLiteral kSizesAttr = "kb.sizes";
/// Formulas for the shape and the strides of an argument or a result. On a
/// scatter, `kShapeAttr` says which points of its domain are live.
constexpr llvm::StringLiteral kShapeAttr = "kb.shape";
constexpr llvm::StringLiteral kLiveStridesAttr = "kb.live_strides";
/// On a result: `ResultPlace::padded`.
constexpr llvm::StringLiteral kPaddedAttr = "kb.padded";
/// On a kb.op: formulas for its parameters, by name.
constexpr llvm::StringLiteral kFormulasAttr = "kb.formulas";

/// Those of the module around `op`.
Expected<std::vector<SizeRange>> sizeRangesOf(Operation *op);
void setSizeRanges(mlir::ModuleOp module, SizeRanges sizes);
/// `attr` is a string, or null for no formulas.
Expected<Formulas> formulasOf(mlir::Attribute attr, SizeRanges sizes);

/// The `kShapeAttr` of `op`. It is empty if there is none that can be read.
Formulas liveShapeOf(Operation *op);

/// The note on a tensor's type, or null.
mlir::StringAttr liveNoteOf(Type tensor);
Type withLiveNote(Type tensor, mlir::StringAttr note);

/// Whether `op`, or anything in it, reads a size or has dead elements.
bool usesSizes(Operation *op);
/// Whether `op` is the scatter that gives a result of varying sizes no gaps.
bool makesDense(Operation *op);
/// Whether `condition` follows from indices and at least one size.
bool isSizeCondition(Value condition);

/// `select(condition, term, identity)`, as a reduction over an axis that varies
/// has its terms.
struct MaskedTerm {
  /// The condition is null, and the term is `value`, if it has another form.
  static MaskedTerm of(Value value, Combiner combiner);
  Value condition, term;
};

/// A condition that says `index < size`.
struct SizeBound {
  /// Its body's arguments are `point`.
  static std::optional<SizeBound> match(Value condition, ArrayRef<Index> point);
  Index index;
  Formula size;
  int64_t lowest = 0, highest = 0;
};

/// The live points of a domain have `position / stride % bound < size`.
struct Extent {
  int64_t stride = 1, bound = 1;
  Formula size;

  Index digitOf(const Index &position) const {
    return position / stride % bound;
  }
};

/// Those of the primitive that gives `result`, over its domain.
SmallVector<Extent, 2> extentsOf(Value result);
/// Those of the first anchor outside which the kernel need store nothing.
SmallVector<Extent, 2> extentsOf(const KernelParts &parts);

} // namespace kb

#endif // KB_ANALYSIS_EXTENTS_H
