// Lowers asynchronous copies, mbarriers and tensor-core operations.

#include "../Instructions.h"
#include "Lowering.h"

using namespace mlir;
using namespace kb;
using namespace kb::kbt;

Value KernelLowering::sharedAddress(Value buffer, Value index, int64_t offset) {
  return emit<LLVM::PtrToIntOp>(builder.getI32Type(),
                                pointerTo(buffer, index, offset));
}

Values KernelLowering::unpack(Value aggregate) {
  auto type = dyn_cast<LLVM::LLVMStructType>(aggregate.getType());
  if (!type)
    return {aggregate};
  Values values;
  for (size_t i = 0; i < type.getBody().size(); ++i)
    values.push_back(
        emit<LLVM::ExtractValueOp>(aggregate, static_cast<int64_t>(i)));
  return values;
}

Values KernelLowering::instruction(StringRef name, ValueRange operands,
                                   ArrayRef<int64_t> variant,
                                   TypeRange results) {
  Type type;
  if (!results.empty())
    type = results.size() == 1
               ? results[0]
               : LLVM::LLVMStructType::getLiteral(builder.getContext(),
                                                  llvm::to_vector(results));
  LLVM::InlineAsmOp op =
      Instruction::named(name).create(builder, loc, variant, type, operands);
  return type ? unpack(op.getRes()) : Values();
}

Value KernelLowering::mapShared(Value address, Value rank) {
  return instruction("mapa", {address, resize(rank, 32)}, {},
                     builder.getI32Type())[0];
}

Values KernelLowering::lower(SyncOp op) {
  UnitAttr unit = builder.getUnitAttr();
  switch (op.getKind()) {
  case SyncKind::Warp:
    emit<NVVM::SyncWarpOp>(i32(-1));
    break;
  case SyncKind::DeviceFence:
    emit<LLVM::FenceOp>(LLVM::AtomicOrdering::acq_rel, "device");
    break;
  case SyncKind::ProxyFence:
    emit<NVVM::FenceProxyOp>(
        NVVM::ProxyKind::async_shared,
        NVVM::SharedSpaceAttr::get(builder.getContext(),
                                   NVVM::SharedSpace::shared_cta));
    break;
  case SyncKind::MbarrierFence:
    emit<NVVM::FenceMbarrierInitOp>();
    break;
  case SyncKind::CopyCommit:
    emit<NVVM::CpAsyncCommitGroupOp>();
    break;
  case SyncKind::CopyWait:
    emit<NVVM::CpAsyncWaitGroupOp>(op.getPending());
    break;
  case SyncKind::BulkCommit:
    emit<NVVM::CpAsyncBulkCommitGroupOp>();
    break;
  case SyncKind::BulkWait:
    emit<NVVM::CpAsyncBulkWaitGroupOp>(op.getPending(), unit);
    break;
  case SyncKind::ClusterArrive:
    emit<NVVM::ClusterArriveRelaxedOp>(UnitAttr());
    break;
  case SyncKind::ClusterWait:
    emit<NVVM::ClusterWaitOp>(UnitAttr());
    break;
  case SyncKind::WgmmaFence:
    emit<NVVM::WgmmaFenceAlignedOp>();
    break;
  case SyncKind::WgmmaCommit:
    emit<NVVM::WgmmaGroupSyncAlignedOp>();
    break;
  case SyncKind::WgmmaWait:
    emit<NVVM::WgmmaWaitGroupSyncOp>(op.getPending());
    break;
  }
  return {};
}

Values KernelLowering::lower(CopyAsyncOp op) {
  Value from = pointerTo(op.getSource(), op.getFrom(), op.getFromOffset());
  // Only whole chunks may go round the L1.
  bool skipsL1 = op.getBytes() == 16 && !op.getReused();
  if (op.getPrefetch() || op.getGuard()) {
    Values operands = {
        sharedAddress(op.getDest(), op.getTo(), op.getToOffset()), from,
        i32(op.getBytes())};
    // The last operand is the bytes to read; zeros make up the rest.
    if (op.getGuard())
      operands.push_back(
          emit<LLVM::SelectOp>(op.getGuard(), operands[2], i32(0)));
    return instruction(op.getGuard() ? "cp_async_or_zeros" : "cp_async",
                       operands, {skipsL1, op.getPrefetch()});
  }
  emit<NVVM::CpAsyncOp>(pointerTo(op.getDest(), op.getTo(), op.getToOffset()),
                        from, op.getBytes(),
                        skipsL1 ? NVVM::LoadCacheModifierKind::CG
                                : NVVM::LoadCacheModifierKind::CA,
                        Value());
  return {};
}

Values KernelLowering::lower(MbarrierOp op) {
  Value address = sharedAddress(op.getBarriers(), op.getSlot());
  Value amount = resize(op.getAmount(), 32);
  switch (op.getKind()) {
  case MbarrierKind::Init:
    return instruction("mbarrier_init", {address, amount});
  case MbarrierKind::Arrive:
    return instruction("mbarrier_arrive", address);
  case MbarrierKind::ArriveAt:
    return instruction("mbarrier_arrive_cluster", mapShared(address, amount));
  case MbarrierKind::Expect:
    return instruction("mbarrier_expect", {address, amount});
  case MbarrierKind::Wait:
    return instruction("mbarrier_wait", {address, amount});
  case MbarrierKind::WaitCluster:
    return instruction("mbarrier_wait_cluster", {address, amount});
  }
  llvm_unreachable("unknown action");
}

Values KernelLowering::lower(BulkLoadOp op) {
  return instruction("bulk_load",
                     {sharedAddress(op.getDest(), op.getTo()),
                      pointerTo(op.getSource(), op.getFrom()),
                      resize(op.getBytes(), 32),
                      sharedAddress(op.getBarriers(), op.getSlot())});
}

Values KernelLowering::lower(BulkStoreOp op) {
  return instruction("bulk_store", {pointerTo(op.getDest(), op.getTo()),
                                    sharedAddress(op.getSource(), op.getFrom()),
                                    resize(op.getBytes(), 32)});
}

Values KernelLowering::lower(TensorLoadOp op) {
  Values operands = {
      sharedAddress(op.getDest(), op.getTo()), pointers.lookup(op.getMap()),
      sharedAddress(op.getBarriers(), op.getSlot()),
      emit<LLVM::ConstantOp>(builder.getI16Type(), op.getMulticast())};
  auto map = op.getMap().getDefiningOp<TensorMapOp>();
  for (auto [axis, coordinate] : llvm::enumerate(op.getCoordinates()))
    operands.push_back(
        resize(coordinate, axis < map.getSizes().size() ? 32 : 16));
  return instruction(map.getSteps().empty() ? "tma_load" : "tma_load_im2col",
                     operands,
                     {std::ssize(map.getSizes()), op.getMulticast() != 0});
}

Values KernelLowering::lower(TensorStoreOp op) {
  Values operands = {sharedAddress(op.getSource(), op.getFrom()),
                     pointers.lookup(op.getMap())};
  for (Value coordinate : op.getCoordinates())
    operands.push_back(resize(coordinate, 32));
  return instruction("tma_store", operands, std::ssize(op.getCoordinates()));
}

Values KernelLowering::lower(StoreAsyncOp op) {
  Values operands = {
      mapShared(sharedAddress(op.getDest(), op.getTo()), op.getRank()),
      mapShared(sharedAddress(op.getBarriers(), op.getSlot()), op.getRank())};
  for (int64_t i = 0; i < 4; ++i)
    operands.push_back(emit<LLVM::ExtractElementOp>(op.getValue(), i32(i)));
  return instruction("store_async", operands);
}

Values KernelLowering::lower(StoreMatrixOp op) {
  Values operands = {
      sharedAddress(op.getBuffer(), op.getIndex(), op.getOffset())};
  llvm::append_range(operands, op.getValues());
  return instruction("stmatrix", operands);
}

Values KernelLowering::lower(LoadMatrixOp op) {
  MLIRContext *context = builder.getContext();
  SmallVector<Type> words(op.getResultTypes());
  return unpack(emit<NVVM::LdMatrixOp>(
      words.size() == 1 ? words[0]
                        : LLVM::LLVMStructType::getLiteral(context, words),
      pointerTo(op.getBuffer(), op.getIndex(), op.getOffset()), words.size(),
      op.getTransposed() ? NVVM::MMALayout::col : NVVM::MMALayout::row,
      NVVM::LdStMatrixShapeAttr::get(context, 8, 8),
      NVVM::LdStMatrixEltType::B16));
}

Values KernelLowering::lower(MmaOp op) {
  MmaType kind = op.getKind();
  Values operands = {i32(static_cast<int64_t>(kind))};
  if (kind == MmaType::F64) {
    for (auto [low, high] : {std::pair(0, 2), {1, 3}, {4, 5}}) {
      Values words = {op.getOperand(low), op.getOperand(high)};
      Value pair = emit<vector::FromElementsOp>(
          VectorType::get({2}, builder.getI32Type()), words);
      operands.push_back(emit<LLVM::BitcastOp>(builder.getF64Type(), pair));
    }
    llvm::append_range(operands, op.getSums());
    return instruction("mma_doubles", operands, {target.capability < 90},
                       op.getResultTypes());
  }
  llvm::append_range(operands, op.getOperands());
  if (byteWidth(infoOf(kind).a) == 1)
    return instruction("mma_bytes", operands, {static_cast<int64_t>(kind)},
                       op.getResultTypes());
  Values a = op.getA(), b = op.getB();
  if (kind == MmaType::F16)
    for (Value &word : llvm::concat<Value>(a, b))
      word = emit<LLVM::BitcastOp>(VectorType::get({2}, builder.getF16Type()),
                                   word);
  NVVM::MMATypes type = *NVVM::symbolizeMMATypes(ptxNameOf(infoOf(kind).a));
  return unpack(emit<NVVM::MmaOp>(
      LLVM::LLVMStructType::getLiteral(builder.getContext(),
                                       llvm::to_vector(op.getResultTypes())),
      a, b, op.getSums(), ArrayRef<int64_t>{16, 8, infoOf(kind).depth()},
      std::nullopt, std::nullopt, std::array{type, type},
      std::array{NVVM::MMALayout::row, NVVM::MMALayout::col}));
}

/// The fields count 16 bytes: the address from bit 0, the panel's size from bit
/// 16, and from bit 32 the size of eight rows. The swizzle is from bit 62.
Values KernelLowering::lower(DescriptorOp op) {
  // Only the base is masked: the index may lie outside until the offset is
  // added.
  Value base =
      emit<LLVM::AndOp>(sharedAddress(op.getBuffer(), i32(0)), i32(0x3ffff));
  Value bytes = emit<LLVM::MulOp>(resize(op.getIndex(), 32),
                                  i32(byteWidth(op.getBuffer().getType())));
  Value address = emit<LLVM::AShrOp>(emit<LLVM::AddOp>(base, bytes), i32(4));
  int64_t low = static_cast<int64_t>(op.getOffset()) *
                    byteWidth(op.getBuffer().getType()) / 16 +
                (static_cast<int64_t>(op.getPanel()) / 16 << 16);
  Value word =
      emit<LLVM::ZExtOp>(op.getType(), emit<LLVM::AddOp>(address, i32(low)));
  auto high = static_cast<int64_t>(
      (uint64_t(llvm::Log2_64(256 / op.getWidth())) << 62) |
      (8 * op.getWidth() / 16 << 32));
  return {emit<LLVM::OrOp>(word, emit<LLVM::ConstantOp>(op.getType(), high))};
}

Values KernelLowering::lower(WgmmaOp op) {
  int64_t count = op.getNumResults(), type = static_cast<int64_t>(op.getKind());
  SimOperandA place = !op.getA()            ? SimOperandA::Registers
                      : op.getTransposedA() ? SimOperandA::SharedTransposed
                                            : SimOperandA::Shared;
  Values operands = {i32(type), i32(2 * count),
                     i32(static_cast<int64_t>(place)),
                     i32(op.getTransposedB())};
  llvm::append_range(operands, op.getOperands());
  return instruction(op.getSums().empty() ? "wgmma_overwrite" : "wgmma",
                     operands, {type, count, !op.getA()}, op.getResultTypes());
}

Values KernelLowering::lower(WgmmaDoneOp op) {
  Values operands = {i32(op.getPending())};
  llvm::append_range(operands, op.getSums());
  return instruction(op.getType(0).isF32() ? "wgmma_wait"
                                           : "wgmma_wait_integers",
                     operands, std::ssize(op.getSums()), op.getResultTypes());
}
