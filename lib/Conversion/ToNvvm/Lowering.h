// The parts of kbt-to-nvvm.

#ifndef KB_LIB_CONVERSION_TONVVM_LOWERING_H
#define KB_LIB_CONVERSION_TONVVM_LOWERING_H

#include "kb/Conversion/KernelInfo.h"
#include "kb/Transforms/Passes.h"

#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"

namespace kb {

/// Leaves no value of type `index` in `kernel`.
void lowerIndices(mlir::func::FuncOp kernel);

/// Before `lowerIndices`.
LogicalResult lowerPrints(mlir::func::FuncOp kernel);

void useApproximations(mlir::func::FuncOp kernel);

void shortenHalfArithmetic(mlir::func::FuncOp kernel);

/// LLVM has no floats of 8 bits. The first leaves no arithmetic on them, and
/// says whether there are any. The second makes them bytes.
bool expandFloat8(mlir::func::FuncOp kernel, const Target &target);
void retypeFloat8(mlir::func::FuncOp kernel);

/// Replaces one kernel's kbt operations, in an llvm.func of its own.
class KernelLowering {
public:
  KernelLowering(mlir::func::FuncOp kernel, const Target &target);
  LogicalResult run();

private:
  template <typename Op, typename... Args> Op emit(Args &&...args) {
    return Op::create(builder, loc, std::forward<Args>(args)...);
  }
  Value i32(int64_t value);
  Value resize(Value integer, unsigned bits);
  Value addParam(const KernelParam &param);
  void placeResources();
  void awaitEarlierLaunch();
  void outliveEarlierLaunch();
  void releaseNextLaunch();
  void claimShareOfSharedMemory();
  Value pointerTo(Value buffer, Value index, int64_t offset = 0);
  /// The 32-bit address that PTX takes for shared memory.
  Value sharedAddress(Value buffer, Value index, int64_t offset = 0);
  Values guarded(Value guard, mlir::TypeRange types,
                 function_ref<Values()> body);
  /// The row `name` of the table of instructions. Gives its results.
  Values instruction(StringRef name, ValueRange operands,
                     ArrayRef<int64_t> variant = {},
                     mlir::TypeRange results = {});
  Values unpack(Value aggregate);
  Value mapShared(Value address, Value rank);

  /// Each gives the values that replace the results.
  std::optional<Values> lower(Operation *op);
  Values lowerMath(Operation *op);
  Value swapUntilCombined(kbt::AtomicOp op, Value pointer);
  Value widenInPlace(mlir::vector::ExtractOp element);
  std::optional<Values> lower(arith::ExtFOp op);
  Values lower(CheckOp op);
  Values lower(SizeOp op);
  Values lower(kbt::LoadOp op);
  Values lower(kbt::StoreOp op);
  Values lower(kbt::AtomicOp op);
  Values lower(kbt::AccumulateOp op);
  Values lower(kbt::BarrierOp op);
  Values lower(kbt::NamedBarrierOp op);
  Values lower(kbt::SetRegistersOp op);
  Values lower(kbt::SyncOp op);
  Values lower(kbt::ShuffleOp op);
  Values lower(kbt::BallotOp op);
  Values lower(kbt::WarpSumOp op);
  Values lower(kbt::CopyAsyncOp op);
  Values lower(kbt::MbarrierOp op);
  Values lower(kbt::BulkLoadOp op);
  Values lower(kbt::BulkStoreOp op);
  Values lower(kbt::TensorLoadOp op);
  Values lower(kbt::TensorStoreOp op);
  Values lower(kbt::StoreAsyncOp op);
  Values lower(kbt::StoreMatrixOp op);
  Values lower(kbt::LoadMatrixOp op);
  Values lower(kbt::MmaOp op);
  Values lower(kbt::DescriptorOp op);
  Values lower(kbt::WgmmaOp op);
  Values lower(kbt::WgmmaDoneOp op);

  mlir::func::FuncOp kernel;
  const Target &target;
  OpBuilder builder;
  Location loc;
  Kernel info;
  Values params;
  Value errorWord;
  /// The parameter of each size, by its number.
  llvm::SmallDenseMap<uint64_t, Value> sizes;
  llvm::DenseMap<Value, Value> pointers;
  llvm::DenseSet<Value> writtenBuffers;
  /// How many barriers come after the operation being lowered.
  int64_t barriersAhead = 0;
};

} // namespace kb

#endif // KB_LIB_CONVERSION_TONVVM_LOWERING_H
