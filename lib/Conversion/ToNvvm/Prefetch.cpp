// Memory idles between the end of one launch and the first loads of the next.
// So before a dependent waits, each of its first blocks has the start of its
// share of the weights brought into the L2. That needs no order with other
// launches: it gives the kernel no value, and all stores pass through the L2.

#include "Prefetch.h"

#include "kb/Analysis/Weights.h"

using namespace mlir;
using namespace kb;

LogicalResult kb::prefetchWeights(func::FuncOp kernel, ValueRange pointers,
                                  unsigned numBuffers, const Target &target) {
  // About the gap between two launches.
  constexpr double kGapUs = 1.5;
  constexpr int64_t kBlocksPerSm = 4, kLine = 128, kMostBytes = 32 << 10;
  auto numbers = kernel->getAttrOfType<DenseI64ArrayAttr>(kPrefetchAttr);
  int64_t blocks = kbt::gridOf(kernel).getBlocks(), total = 0;
  if (!numbers || blocks == 0)
    return success();
  auto bytesOf = [&](int64_t number) {
    auto type = cast<MemRefType>(kernel.getArgument(number).getType());
    return type.getNumElements() * byteWidth(type);
  };
  for (int64_t number : numbers.asArrayRef()) {
    if (number < 0 || number >= numBuffers)
      return kernel.emitError() << "'" << kPrefetchAttr << "' has " << number
                                << ", must have numbers below " << numBuffers;
    total += bytesOf(number);
  }
  int64_t first = std::min(blocks, kBlocksPerSm * target.numSms);
  double part =
      std::min(1.0, kGapUs * target.bytesPerUs * static_cast<double>(blocks) /
                        static_cast<double>(first * total + 1));

  auto builder =
      ImplicitLocOpBuilder::atBlockBegin(kernel.getLoc(), &kernel.front());
  Type i32 = builder.getI32Type(), i64 = builder.getI64Type();
  auto constant = [&](Type type, int64_t value) -> Value {
    return LLVM::ConstantOp::create(builder, type, value);
  };
  Value block = NVVM::BlockIdXOp::create(builder, i32);
  Value thread = NVVM::ThreadIdXOp::create(builder, i32);
  Value isEarly = LLVM::ICmpOp::create(builder, LLVM::ICmpPredicate::ult, block,
                                       constant(i32, first));
  Value isFirst = LLVM::ICmpOp::create(builder, LLVM::ICmpPredicate::eq, thread,
                                       constant(i32, 0));
  Value asks = LLVM::AndOp::create(builder, isEarly, isFirst);
  builder.setInsertionPointToStart(
      scf::IfOp::create(builder, asks, /*withElseRegion=*/false).thenBlock());
  block = LLVM::ZExtOp::create(builder, i64, block);
  for (int64_t number : numbers.asArrayRef()) {
    int64_t share = bytesOf(number) / blocks / kLine * kLine;
    int64_t bytes = std::min(
        static_cast<int64_t>(static_cast<double>(share) * part) / kLine * kLine,
        kMostBytes);
    if (bytes == 0)
      continue;
    Value offset = LLVM::MulOp::create(builder, block, constant(i64, share));
    Value start =
        LLVM::GEPOp::create(builder, pointers[number].getType(),
                            builder.getI8Type(), pointers[number], offset);
    NVVM::CpAsyncBulkPrefetchOp::create(builder, start, constant(i32, bytes),
                                        Value());
  }
  return success();
}

void kb::prefetchTensorMaps(func::FuncOp kernel, ValueRange maps) {
  if (maps.empty())
    return;
  auto builder =
      ImplicitLocOpBuilder::atBlockBegin(kernel.getLoc(), &kernel.front());
  Type i32 = builder.getI32Type();
  Value isFirst = LLVM::ICmpOp::create(
      builder, LLVM::ICmpPredicate::eq, NVVM::ThreadIdXOp::create(builder, i32),
      LLVM::ConstantOp::create(builder, i32, 0));
  builder.setInsertionPointToStart(
      scf::IfOp::create(builder, isFirst, /*withElseRegion=*/false)
          .thenBlock());
  for (Value map : maps)
    NVVM::PrefetchOp::create(builder, NVVM::PrefetchCacheLevelAttr(),
                             NVVM::CacheEvictionPriorityAttr(), map, Value(),
                             /*tensormap=*/true);
}
