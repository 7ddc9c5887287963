// Lowers asynchronous copies, mbarriers and tensor-core operations. Where the
// nvvm dialect lacks an instruction, or cannot tie its operands, it is one line
// of inline assembly, with operands in the order of the simulator's model.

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

Values KernelLowering::instruction(const Twine &text, const Twine &constraints,
                                   ValueRange operands, TypeRange results) {
  Type type;
  if (!results.empty())
    type = results.size() == 1
               ? results[0]
               : LLVM::LLVMStructType::getLiteral(builder.getContext(),
                                                  llvm::to_vector(results));
  auto op = emit<LLVM::InlineAsmOp>(
      type, operands, text.str(), (constraints + ",~{memory}").str(),
      /*has_side_effects=*/true, false, LLVM::tailcallkind::TailCallKind::None,
      LLVM::AsmDialectAttr(), ArrayAttr());
  return type ? unpack(op.getRes()) : Values();
}

Value KernelLowering::mapShared(Value address, Value rank) {
  return instruction("mapa.shared::cluster.u32 $0, $1, $2;", "=r,r,r",
                     {address, resize(rank, 32)}, builder.getI32Type())[0];
}

/// Gives "$first, ..." for `count` operands.
static std::string operandList(size_t first, size_t count) {
  std::string list;
  for (size_t i = first; i < first + count; ++i)
    list += (i == first ? "$" : ", $") + std::to_string(i);
  return list;
}

static std::string repeated(StringRef text, size_t count) {
  std::string all;
  for (size_t i = 0; i < count; ++i)
    all += text;
  return all;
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
  bool whole = op.getBytes() == 16;
  if (op.getPrefetch() || op.getGuard()) {
    Values operands = {
        sharedAddress(op.getDest(), op.getTo(), op.getToOffset()), from,
        i32(op.getBytes())};
    // The last operand is the bytes to read; zeros make up the rest.
    if (op.getGuard())
      operands.push_back(
          emit<LLVM::SelectOp>(op.getGuard(), operands[2], i32(0)));
    return instruction(
        Twine("cp.async.") + (whole ? "cg" : "ca") + ".shared.global" +
            (op.getPrefetch() ? ".L2::256B" : "") + " [$0], [$1], " +
            operandList(2, operands.size() - 2) + ";",
        op.getGuard() ? "r,l,n,r" : "r,l,n", operands);
  }
  emit<NVVM::CpAsyncOp>(pointerTo(op.getDest(), op.getTo(), op.getToOffset()),
                        from, op.getBytes(),
                        whole ? NVVM::LoadCacheModifierKind::CG
                              : NVVM::LoadCacheModifierKind::CA,
                        Value());
  return {};
}

Values KernelLowering::lower(MbarrierOp op) {
  Value address = sharedAddress(op.getBarriers(), op.getSlot());
  Value amount = resize(op.getAmount(), 32);
  auto wait = [&](StringRef scope) {
    return instruction("{ .reg .pred p; W: mbarrier.try_wait.parity" + scope +
                           ".shared::cta.b64 p, [$0], $1; @!p bra W; }",
                       "r,r", {address, amount});
  };
  switch (op.getKind()) {
  case MbarrierKind::Init:
    return instruction("mbarrier.init.shared::cta.b64 [$0], $1;", "r,r",
                       {address, amount});
  case MbarrierKind::Arrive:
    return instruction("mbarrier.arrive.shared::cta.b64 _, [$0];", "r",
                       address);
  case MbarrierKind::ArriveAt:
    return instruction("mbarrier.arrive.shared::cluster.b64 _, [$0];", "r",
                       mapShared(address, amount));
  case MbarrierKind::Expect:
    return instruction("mbarrier.arrive.expect_tx.shared::cta.b64 _, [$0], $1;",
                       "r,r", {address, amount});
  case MbarrierKind::Wait:
    return wait("");
  case MbarrierKind::WaitCluster:
    return wait(".acquire.cluster");
  }
  llvm_unreachable("unknown action");
}

Values KernelLowering::lower(BulkLoadOp op) {
  return instruction(
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes "
      "[$0], [$1], $2, [$3];",
      "r,l,r,r",
      {sharedAddress(op.getDest(), op.getTo()),
       pointerTo(op.getSource(), op.getFrom()), resize(op.getBytes(), 32),
       sharedAddress(op.getBarriers(), op.getSlot())});
}

Values KernelLowering::lower(BulkStoreOp op) {
  return instruction(
      "cp.async.bulk.global.shared::cta.bulk_group [$0], [$1], $2;", "l,r,r",
      {pointerTo(op.getDest(), op.getTo()),
       sharedAddress(op.getSource(), op.getFrom()), resize(op.getBytes(), 32)});
}

Values KernelLowering::lower(TensorLoadOp op) {
  size_t rank = op.getCoordinates().size();
  Values operands = {
      sharedAddress(op.getDest(), op.getTo()), pointers.lookup(op.getMap()),
      sharedAddress(op.getBarriers(), op.getSlot()),
      emit<LLVM::ConstantOp>(builder.getI16Type(), op.getMulticast())};
  for (Value coordinate : op.getCoordinates())
    operands.push_back(resize(coordinate, 32));
  bool multicast = op.getMulticast() != 0;
  return instruction(
      "cp.async.bulk.tensor." + Twine(rank) +
          "d.shared::cluster.global.mbarrier::complete_tx::bytes" +
          (multicast ? ".multicast::cluster" : "") + " [$0], [$1, {" +
          operandList(4, rank) + "}], [$2]" + (multicast ? ", $3;" : ";"),
      "r,l,r,h" + repeated(",r", rank), operands);
}

Values KernelLowering::lower(StoreAsyncOp op) {
  Values operands = {
      mapShared(sharedAddress(op.getDest(), op.getTo()), op.getRank()),
      mapShared(sharedAddress(op.getBarriers(), op.getSlot()), op.getRank())};
  for (int64_t i = 0; i < 4; ++i)
    operands.push_back(emit<LLVM::ExtractElementOp>(op.getValue(), i32(i)));
  return instruction(
      "st.async.shared::cluster.mbarrier::complete_tx::bytes.v4.b32 "
      "[$0], {$2, $3, $4, $5}, [$1];",
      "r,r,r,r,r,r", operands);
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
  FactorKind kind = op.getKind();
  Values a = op.getA(), b = op.getB();
  if (kind == FactorKind::F16)
    for (Value &word : llvm::concat<Value>(a, b))
      word = emit<LLVM::BitcastOp>(VectorType::get({2}, builder.getF16Type()),
                                   word);
  NVVM::MMATypes type = kind == FactorKind::F16    ? NVVM::MMATypes::f16
                        : kind == FactorKind::BF16 ? NVVM::MMATypes::bf16
                                                   : NVVM::MMATypes::tf32;
  return unpack(emit<NVVM::MmaOp>(
      LLVM::LLVMStructType::getLiteral(builder.getContext(),
                                       llvm::to_vector(op.getResultTypes())),
      a, b, op.getSums(),
      ArrayRef<int64_t>{16, 8, kind == FactorKind::TF32 ? 8 : 16}, std::nullopt,
      std::nullopt, std::array{type, type},
      std::array{NVVM::MMALayout::row, NVVM::MMALayout::col}));
}

/// The fields count 16 bytes: the address from bit 0, the panel's size from bit
/// 16, and from bit 32 the 1024 bytes of eight rows. Bit 62 is the swizzle.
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
  int64_t high = (int64_t(1) << 62) | (int64_t(1024 / 16) << 32);
  return {emit<LLVM::OrOp>(word, emit<LLVM::ConstantOp>(op.getType(), high))};
}

/// Constraints by which `count` f32 operands are read and written in place.
static std::string tiedSums(size_t count) {
  std::string constraints = repeated("=f,", count);
  for (size_t i = 0; i < count; ++i)
    constraints += (i == 0 ? "" : ",") + std::to_string(i);
  return constraints;
}

Values KernelLowering::lower(WgmmaOp op) {
  size_t count = op.getSums().size();
  Values operands = op.getSums();
  operands.append({op.getA(), op.getB(), i32(op.getTransposedA()),
                   i32(op.getTransposedB())});
  FactorKind kind = op.getKind();
  std::string transposes =
      kind == FactorKind::TF32 ? "" : ", " + operandList(2 * count + 2, 2);
  return instruction(
      "wgmma.mma_async.sync.aligned.m64n" + Twine(2 * count) +
          (kind == FactorKind::F16    ? "k16.f32.f16.f16 {"
           : kind == FactorKind::BF16 ? "k16.f32.bf16.bf16 {"
                                      : "k8.f32.tf32.tf32 {") +
          operandList(0, count) + "}, " + operandList(2 * count, 2) +
          ", 1, 1, 1" + transposes + ";",
      tiedSums(count) + ",l,l,n,n", operands, op.getResultTypes());
}

/// The sums pass through the wait, so that no use of them can move above it.
Values KernelLowering::lower(WgmmaDoneOp op) {
  return instruction("wgmma.wait_group.sync.aligned 0;",
                     tiedSums(op.getSums().size()), op.getSums(),
                     op.getResultTypes());
}
