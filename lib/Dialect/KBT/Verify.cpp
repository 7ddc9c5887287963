// The verifiers of the kbt dialect.

#include "kb/Dialect/KBT/KBT.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/TypeUtilities.h"
#include "mlir/Interfaces/LoopLikeInterface.h"

using namespace mlir;
using namespace kb;
using namespace kb::kbt;

LogicalResult GridAttr::verify(function_ref<InFlightDiagnostic()> emitError,
                               int64_t blocks, int64_t threads, int64_t cluster,
                               int64_t resident, bool ordered) {
  if (threads < kWarpSize || threads > 1024 || threads % kWarpSize != 0)
    return emitError() << "threads is " << threads
                       << ", must be a multiple of 32 up to 1024";
  if (cluster < 1 || cluster > 16 || resident < 1)
    return emitError() << "cluster must be in [1, 16], and resident at least 1";
  if (blocks < 0 || blocks > INT32_MAX || blocks % cluster != 0)
    return emitError() << "blocks is " << blocks
                       << ", must be a multiple of cluster in [0, 2^31)";
  return success();
}

static LogicalResult verifyInKernel(Operation *op) {
  if (!gridOf(op))
    return op->emitOpError("must be in a function with a kbt.grid attribute");
  return success();
}

LogicalResult ThreadIdOp::verify() { return verifyInKernel(*this); }
LogicalResult BlockIdOp::verify() { return verifyInKernel(*this); }

LogicalResult LaunchOp::verifySymbolUses(SymbolTableCollection &symbols) {
  Operation *kernel = symbols.lookupNearestSymbolFrom(*this, getKernelAttr());
  if (!kernel || !gridOf(kernel))
    return emitOpError() << getKernelAttr()
                         << " must be a function with a kbt.grid attribute";
  size_t buffers = getNumOperands() + getNumResults();
  if (auto func = dyn_cast<func::FuncOp>(kernel);
      func && func.getNumArguments() != buffers)
    return emitOpError() << "has " << buffers
                         << " inputs and results, must have "
                         << func.getNumArguments();
  return success();
}

static LogicalResult verifyStaticSize(Operation *op, MemRefType type) {
  if (!type.hasStaticShape())
    return op->emitOpError("must have a static size");
  return success();
}

LogicalResult SharedOp::verify() {
  if (IntegerAttr at = getAtAttr(); at && (at.getInt() < 0 || at.getInt() % 16))
    return emitOpError() << "starts at byte " << at.getInt()
                         << ", must start at a multiple of 16";
  return verifyStaticSize(*this, getType());
}

LogicalResult ScratchOp::verify() { return verifyStaticSize(*this, getType()); }

static LogicalResult verifyAccessType(Operation *op, Type type) {
  auto vector = dyn_cast<VectorType>(type);
  Type element = vector ? vector.getElementType() : type;
  int64_t bits = element.isIntOrFloat() ? element.getIntOrFloatBitWidth() : 0;
  int64_t total = bits * (vector ? vector.getNumElements() : 1);
  if (bits < 8 || total > 128 || !llvm::isPowerOf2_64(total) ||
      (vector && vector.getRank() != 1))
    return op->emitOpError()
           << "accesses " << type << ", must access 1, 2, 4, 8 or 16 bytes";
  return success();
}

LogicalResult LoadOp::verify() { return verifyAccessType(*this, getType()); }

LogicalResult StoreOp::verify() {
  return verifyAccessType(*this, getValue().getType());
}

LogicalResult AtomicOp::verify() {
  return verifyCombiners(*this, getCombiner(),
                         getOperation()->getResultTypes());
}

template <typename ReduceOfGroups>
static LogicalResult verifyGroups(ReduceOfGroups op) {
  if (failed(verifyInKernel(op)) ||
      failed(verifyCombiners(op, combinersOf(op.getCombiners()),
                             op.getValues().getTypes())))
    return failure();
  if (!llvm::equal(op.getValues().getTypes(), op.getResultTypes()))
    return op.emitOpError("results must have the types of the values");
  uint64_t threads = gridOf(op).getThreads();
  uint64_t lanes = op.getLanes(), stride = op.getStride();
  bool powers = llvm::isPowerOf2_64(lanes) && llvm::isPowerOf2_64(stride);
  if (stride == 1 ? lanes != threads && (!powers || threads % lanes != 0)
                  : !powers || lanes * stride != threads)
    return op.emitOpError()
           << "groups of " << lanes << " lanes, " << stride
           << " apart, must tile the " << threads << " threads";
  return success();
}

LogicalResult BlockReduceOp::verify() { return verifyGroups(*this); }

LogicalResult ClusterReduceOp::verify() {
  if (failed(verifyGroups(*this)))
    return failure();
  if (gridOf(*this).getCluster() == 1)
    return emitOpError("must be in a kernel whose grid has clusters");
  auto elsewhere = [&](ClusterReduceOp other) {
    return other->getBlock() == (*this)->getBlock() ? WalkResult::advance()
                                                    : WalkResult::interrupt();
  };
  if ((*this)->getParentOfType<LoopLikeOpInterface>() ||
      (*this)->getParentOfType<func::FuncOp>().walk(elsewhere).wasInterrupted())
    return emitOpError("must be outside loops, and in the region of the "
                       "kernel's other reductions over its cluster");
  return success();
}

LogicalResult BlockScanOp::verify() {
  if (failed(verifyInKernel(*this)))
    return failure();
  return verifyCombiners(*this, getCombiner(), getValue().getType());
}

LogicalResult LookBackOp::verify() {
  if (failed(verifyInKernel(*this)))
    return failure();
  if (int64_t blocks = gridOf(*this).getBlocks(); blocks % getTiles() != 0)
    return emitOpError() << "tiles is " << getTiles() << ", must divide the "
                         << blocks << " blocks";
  return verifyCombiners(*this, getCombiner(), getType());
}

LogicalResult CopyAsyncOp::verify() {
  if (!llvm::is_contained({4U, 8U, 16U}, getBytes()))
    return emitOpError() << "copies " << getBytes()
                         << " bytes, must copy 4, 8 or 16";
  return success();
}

LogicalResult MbarrierOp::verify() {
  if (!getBarriers().getType().getElementType().isInteger(64))
    return emitOpError("barriers must be a buffer of i64");
  return success();
}

LogicalResult TensorMapOp::verify() {
  size_t rank = getSizes().size();
  size_t spatial = getSteps().size();
  if (rank < 1 || rank > 5 || getBox().size() != (spatial > 0 ? 2 : rank) ||
      getStrides().size() + 1 != rank)
    return emitOpError("must have 1 to 5 sizes, as many box sizes or 2 with "
                       "windows, and one stride fewer");
  if ((spatial > 0 && spatial + 2 != rank) || getLower().size() != spatial ||
      getUpper().size() != spatial)
    return emitOpError("windows must have a step and two corners for each axis "
                       "but the first and the last");
  int64_t width = byteWidth(getBuffer().getType());
  auto isAligned = [&](int64_t elements) { return elements * width % 16 == 0; };
  if (!isAligned(getOffset()) || !llvm::all_of(getStrides(), isAligned))
    return emitOpError("offset and strides must be multiples of 16 bytes");
  if (!llvm::is_contained({32, 64, 128}, getBox()[0] * width) ||
      llvm::any_of(getBox(), [](int64_t n) { return n < 1 || n > 256; }))
    return emitOpError(
        "box must be 32, 64 or 128 bytes wide, with sizes in [1, 256]");
  if (getTf32() && !getBuffer().getType().getElementType().isF32())
    return emitOpError("must round only f32 to tf32");
  if (!isa<BlockArgument>(getBuffer()))
    return emitOpError("must describe an argument of the kernel");
  return success();
}

template <typename Op> static LogicalResult verifyCoordinates(Op op) {
  auto map = op.getMap().template getDefiningOp<TensorMapOp>();
  if (!map || map.getSizes().size() + map.getSteps().size() !=
                  op.getCoordinates().size())
    return op.emitOpError(
        "must have a coordinate for each axis of a "
        "kbt.tensor_map, and one for each step of its windows");
  if (std::is_same_v<Op, TensorStoreOp> && !map.getSteps().empty())
    return op.emitOpError("cannot store to windows");
  return success();
}

LogicalResult TensorLoadOp::verify() { return verifyCoordinates(*this); }
LogicalResult TensorStoreOp::verify() { return verifyCoordinates(*this); }

LogicalResult StoreMatrixOp::verify() {
  if (getValues().size() != 4)
    return emitOpError() << "stores " << getValues().size()
                         << " matrices, must store 4";
  return success();
}

LogicalResult LoadMatrixOp::verify() {
  if (!llvm::is_contained({1U, 2U, 4U}, getNumResults()))
    return emitOpError() << "loads " << getNumResults()
                         << " matrices, must load 1, 2 or 4";
  return success();
}

static LogicalResult verifyTypeOfSums(Operation *op, ValueRange sums,
                                      Type type) {
  auto fits = [&](Value each) { return each.getType() == type; };
  if (!llvm::all_of(sums, fits) || !llvm::all_of(op->getResults(), fits))
    return op->emitOpError() << "must take and give sums of " << type;
  return success();
}

LogicalResult MmaOp::verify() {
  if (getA().size() != 4 || getB().size() != 2 || getSums().size() != 4 ||
      getNumResults() != 4)
    return emitOpError("must take 4, 2 and 4 registers, and give 4");
  return verifyTypeOfSums(*this, getSums(),
                          elementTypeFor(infoOf(getKind()).sums, getContext()));
}

static LogicalResult verifySums(Operation *op, size_t count) {
  if (count == 0 || count % 4 != 0 || op->getNumResults() != count)
    return op->emitOpError("must take sums by fours, and give as many");
  return success();
}

LogicalResult WgmmaDoneOp::verify() {
  if (failed(verifySums(*this, getSums().size())))
    return failure();
  return verifyTypeOfSums(*this, getSums(), getType(0));
}

LogicalResult WgmmaOp::verify() {
  if (failed(verifySums(*this, getSums().empty() ? getNumResults()
                                                 : getSums().size())))
    return failure();
  if (size_t n = size_t(2) * getNumResults(); n > 256)
    return emitOpError() << "has n = " << n << ", must have at most 256";
  if (getA() ? !getARegisters().empty()
             : getARegisters().size() != 4 || getTransposedA())
    return emitOpError("must take A as a descriptor, or as four registers that "
                       "are not transposed");
  const MmaInfo &mma = infoOf(getKind());
  if (!mma.hasWgmma())
    return emitOpError() << "must not multiply " << ptxNameOf(mma.a);
  if (!mma.transposes() && (getTransposedA() || getTransposedB()))
    return emitOpError() << "must not transpose an operand of "
                         << ptxNameOf(mma.a);
  if (getKind() == MmaType::I8 && getNumResults() > 12 &&
      getNumResults() % 8 != 0)
    return emitOpError("must have an n of 24 or a multiple of 16 for integers");
  return verifyTypeOfSums(*this, getSums(),
                          elementTypeFor(mma.sums, getContext()));
}
