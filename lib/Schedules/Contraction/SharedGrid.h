// Several products in one launch, such as the queries, keys and values of a
// layer. Each has a range of the blocks, in proportion to its tiles, and all
// follow one config. They thus run as one product with all their columns would,
// but each keeps its own weights, epilogue and results.

#ifndef KB_LIB_SCHEDULES_CONTRACTION_SHAREDGRID_H
#define KB_LIB_SCHEDULES_CONTRACTION_SHAREDGRID_H

#include "Tiling.h"

namespace kb::contraction {

/// One product with the columns of all, and the costliest of their epilogues.
Gemm sideBySide(ArrayRef<Gemm> products);

struct SharedGrid {
  SharedGrid(ArrayRef<Gemm> products, const Config &config,
             const Target &target);

  /// Why the config is illegal for one of the products, or null.
  const char *illegal = nullptr;
  SmallVector<Tiling, 1> tilings;
  Grid grid;

  /// How much longer this takes than `whole`, which tiles them side by side.
  double slowdownOver(const Tiling &whole) const;
  /// Fills `function` with the block's program.
  void emit(KernelOp kernel, mlir::func::FuncOp function,
            ArrayRef<Gemm> products) const;
};

} // namespace kb::contraction

#endif // KB_LIB_SCHEDULES_CONTRACTION_SHAREDGRID_H
