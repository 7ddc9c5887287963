// kbt-to-nvvm lowers each kernel to the llvm and nvvm dialects. It needs the
// block-wide operations expanded. It lays out shared memory, adds parameters
// for scratch memory, tensor maps and the error word, and notes all that in
// attributes. The graph's function, with its launches, stays as it is.
//
// Before:  %v = kbt.load %x[%i + 4] : memref<64xf32>, vector<4xf32>
// After:   %v = llvm.load %p invariant {alignment = 16} : !llvm.ptr<1> ->
// vector<4xf32>

#include "Lowering.h"
#include "Prefetch.h"

#include "kb/Analysis/Extents.h"

#include "mlir/Conversion/ArithToLLVM/ArithToLLVM.h"
#include "mlir/Conversion/ControlFlowToLLVM/ControlFlowToLLVM.h"
#include "mlir/Conversion/LLVMCommon/TypeConverter.h"
#include "mlir/Conversion/MathToLLVM/MathToLLVM.h"
#include "mlir/Conversion/SCFToControlFlow/SCFToControlFlow.h"
#include "mlir/Conversion/VectorToLLVM/ConvertVectorToLLVM.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlow.h"
#include "mlir/Dialect/UB/IR/UBOps.h"
#include "mlir/IR/Dominance.h"
#include "mlir/Transforms/CSE.h"
#include "mlir/Transforms/DialectConversion.h"

namespace kb {
#define GEN_PASS_DEF_TONVVM
#include "kb/Transforms/Passes.h.inc"
} // namespace kb

using namespace mlir;
using namespace kb;

static constexpr llvm::StringLiteral kSharedSymbol = "kb_shared";

KernelLowering::KernelLowering(func::FuncOp kernel, const Target &target)
    : kernel(kernel), target(target), builder(kernel), loc(kernel.getLoc()) {}

Value KernelLowering::addParam(const KernelParam &param) {
  info.params.push_back(param);
  bool byValue = param.kind == KernelParam::Kind::TensorMap;
  Type type = LLVM::LLVMPointerType::get(builder.getContext(), byValue ? 0 : 1);
  if (param.kind == KernelParam::Kind::Size)
    type = builder.getI64Type();
  return params.emplace_back(kernel.front().addArgument(type, loc));
}

static KernelParam paramFor(kbt::TensorMapOp op) {
  int64_t width = byteWidth(op.getBuffer().getType());
  KernelParam param{KernelParam::Kind::TensorMap,
                    cast<BlockArgument>(op.getBuffer()).getArgNumber()};
  param.map = {*dtypeOf(op.getBuffer().getType().getElementType()),
               static_cast<int64_t>(op.getOffset()) * width,
               Shape(op.getSizes()),
               Shape(op.getStrides()),
               Shape(op.getBox()),
               /*swizzleBytes=*/static_cast<int>(op.getBox()[0] * width),
               op.getTf32()};
  for (int64_t &stride : param.map.strideBytes)
    stride *= width;
  param.map.liveSizes = liveShapeOf(op);
  param.map.lower = Shape(op.getLower());
  param.map.upper = Shape(op.getUpper());
  param.map.steps = Shape(op.getSteps());
  return param;
}

static int64_t bytesOf(MemRefType type) {
  return static_cast<int64_t>(
      llvm::alignTo(type.getNumElements() * byteWidth(type), 16));
}

void KernelLowering::placeResources() {
  for (unsigned i = 0, count = kernel.getNumArguments(); i < count; ++i)
    pointers[kernel.getArgument(i)] = addParam({KernelParam::Kind::Buffer, i});
  kernel.walk([&](kbt::SharedOp op) {
    if (op.getAt())
      info.sharedBytes = std::max<int64_t>(info.sharedBytes,
                                           *op.getAt() + bytesOf(op.getType()));
  });
  auto module = kernel->getParentOfType<ModuleOp>();
  kernel.walk([&](Operation *op) {
    if (auto scratch = dyn_cast<kbt::ScratchOp>(op))
      pointers[scratch] =
          addParam({KernelParam::Kind::Scratch, 0, bytesOf(scratch.getType())});
    if (auto map = dyn_cast<kbt::TensorMapOp>(op))
      pointers[map] = addParam(paramFor(map));
    if (auto size = dyn_cast<SizeOp>(op);
        size && !sizes.contains(size.getNumber()))
      sizes[size.getNumber()] =
          addParam({.kind = KernelParam::Kind::Size,
                    .operand = static_cast<unsigned>(size.getNumber()),
                    .bound = size.getHighAttr().getInt()});
    if (isa<CheckOp>(op) && !errorWord)
      errorWord = addParam({KernelParam::Kind::ErrorWord});
    if (isa<kbt::StoreOp, kbt::AtomicOp, kbt::AccumulateOp, kbt::BulkStoreOp>(
            op))
      writtenBuffers.insert_range(op->getOperands());
    if (auto store = dyn_cast<kbt::TensorStoreOp>(op))
      writtenBuffers.insert(store.getMap().getDefiningOp()->getOperand(0));
    barriersAhead += isa<kbt::BarrierOp>(op);
    auto shared = dyn_cast<kbt::SharedOp>(op);
    if (!shared)
      return;
    auto global = module.lookupSymbol<LLVM::GlobalOp>(kSharedSymbol);
    if (!global) {
      builder.setInsertionPointToStart(module.getBody());
      global =
          emit<LLVM::GlobalOp>(LLVM::LLVMArrayType::get(builder.getI8Type(), 0),
                               false, LLVM::Linkage::External, kSharedSymbol,
                               Attribute(), 1024, kbt::kSharedSpace);
    }
    int64_t at = shared.getAt().value_or(info.sharedBytes);
    info.sharedBytes =
        std::max(info.sharedBytes, at + bytesOf(shared.getType()));
    builder.setInsertionPoint(op);
    Value base = emit<LLVM::AddressOfOp>(global);
    pointers[shared] =
        emit<LLVM::GEPOp>(base.getType(), builder.getI8Type(), base, i32(at));
  });
}

/// Whether `op` is known to stay within its block, and to let the thread go on.
static bool mayPrecedeWait(Operation *op) {
  SmallVector<Type> memories = llvm::filter_to_vector(
      op->getOperandTypes(), llvm::IsaPred<MemRefType, kbt::TensorMapType>);
  if (!memories.empty() && !isa<kbt::TensorMapOp>(op))
    return llvm::all_of(memories, [](Type type) {
      return isa<MemRefType>(type) && kbt::isShared(type);
    });
  if (!isa<scf::IfOp, scf::ForOp>(op))
    return isa<kbt::SharedOp, kbt::ScratchOp, kbt::SyncOp, kbt::BarrierOp,
               kbt::ElectOp, scf::YieldOp>(op) ||
           (isPure(op) && !op->hasTrait<OpTrait::IsTerminator>());
  return llvm::all_of(op->getRegions(), [](Region &region) {
    return llvm::all_of(llvm::make_pointer_range(region.getOps()),
                        mayPrecedeWait);
  });
}

/// Every thread first waits until the launch before has ended and its stores
/// can be seen, and only then lets the next one start. So at most two launches
/// overlap, and a buffer that the one before last used is free. The next starts
/// once all blocks of this one have, so it takes no room from a grid that must
/// be resident all at once.
void KernelLowering::awaitEarlierLaunch() {
  // Barriers are set up, and addresses found, before the wait. No block may end
  // without it, or the next launch could outrun the one before this.
  builder.setInsertionPoint(*llvm::find_if_not(
      llvm::make_pointer_range(kernel.front()), mayPrecedeWait));
  emit<NVVM::GriddepcontrolOp>(NVVM::GridDepActionKind::wait);
  emit<NVVM::GriddepcontrolOp>(NVVM::GridDepActionKind::launch_dependents);
  // An invariant load could move above the wait, and PTX allows one only of
  // what does not change while the kernel is alive.
  writtenBuffers.insert_range(kernel.getArguments());
}

/// For a kernel that needs nothing of the launch before. It must not end first,
/// since what follows waits for it alone. One block sees to that, and the
/// others make room.
void KernelLowering::outliveEarlierLaunch() {
  builder.setInsertionPoint(kernel.front().getTerminator());
  Value isFirst =
      emit<LLVM::ICmpOp>(LLVM::ICmpPredicate::eq,
                         emit<NVVM::BlockIdXOp>(builder.getI32Type()), i32(0));
  builder.setInsertionPointToStart(
      emit<scf::IfOp>(isFirst, /*withElseRegion=*/false).thenBlock());
  emit<NVVM::GriddepcontrolOp>(NVVM::GridDepActionKind::wait);
}

/// For a kernel that starts once the launch before has ended.
void KernelLowering::releaseNextLaunch() {
  builder.setInsertionPointToStart(&kernel.front());
  emit<NVVM::GriddepcontrolOp>(NVVM::GridDepActionKind::launch_dependents);
  kernel->removeAttr(kbt::kDependentAttr);
}

/// A dependent's blocks start wherever room comes free first, so a grid of one
/// wave would crowd some multiprocessors and leave others idle. With this much
/// shared memory, none holds more than its share. A kernel that loads through
/// the L1 cannot spare the bytes.
void KernelLowering::claimShareOfSharedMemory() {
  constexpr int64_t kFewestBlocks = 32, kDriverBytes = 1024, kUnit = 256;
  kbt::GridAttr grid = kbt::gridOf(kernel);
  int64_t share = llvm::divideCeilSigned(
      grid.getBlocks(), target.smsForClustersOf(grid.getCluster()));
  auto findCopy = [](Operation *op) {
    return isa<kbt::CopyAsyncOp, kbt::BulkLoadOp, kbt::TensorLoadOp>(op)
               ? WalkResult::interrupt()
               : WalkResult::advance();
  };
  if (grid.getBlocks() > kFewestBlocks && share <= grid.getResident() &&
      kernel.walk(findCopy).wasInterrupted())
    info.sharedBytes =
        std::max(info.sharedBytes,
                 target.sharedBytesPerSm / (share + 1) - kDriverBytes + kUnit);
}

LogicalResult KernelLowering::run() {
  bool hasFloat8 = expandFloat8(kernel, target);
  if (failed(lowerPrints(kernel)))
    return failure();
  lowerIndices(kernel);
  shortenHalfArithmetic(kernel);
  useApproximations(kernel);
  if (Attribute forAll = kernel->getParentOp()->getAttr(kbt::kDependentAttr);
      forAll && !kernel->hasAttr(kbt::kDependentAttr))
    kernel->setAttr(kbt::kDependentAttr, forAll);
  if (Attribute wait = kernel->getAttr(kbt::kDependentAttr)) {
    if (target.capability < 90)
      return kernel.emitError() << "the kernel is launched as a dependent, and "
                                << target.arch << " has no such launch";
    if (wait == builder.getStringAttr(kbt::kWaitAtEnd))
      outliveEarlierLaunch();
    else if (wait == builder.getStringAttr(kbt::kPrimary))
      releaseNextLaunch();
    else
      awaitEarlierLaunch();
  }
  unsigned numBuffers = kernel.getNumArguments();
  placeResources();
  if (kernel->hasAttr(kbt::kDependentAttr)) {
    claimShareOfSharedMemory();
    if (failed(prefetchWeights(kernel, params, numBuffers, target)))
      return failure();
    Values maps;
    for (auto [param, value] : llvm::zip_equal(info.params, params))
      if (param.kind == KernelParam::Kind::TensorMap)
        maps.push_back(value);
    prefetchTensorMaps(kernel, maps);
  }
  if (info.sharedBytes > target.sharedBytesPerBlock)
    return kernel.emitError() << "the kernel needs " << info.sharedBytes
                              << " bytes of shared memory, and " << target.arch
                              << " has " << target.sharedBytesPerBlock;
  SmallVector<Operation *> ops, resources;
  kernel.front().walk([&](Operation *op) { ops.push_back(op); });
  for (Operation *op : ops) {
    builder.setInsertionPoint(op);
    loc = op->getLoc();
    if (isa<kbt::SharedOp, kbt::ScratchOp, kbt::TensorMapOp>(op)) {
      resources.push_back(op);
    } else if (std::optional<Values> results = lower(op)) {
      op->replaceAllUsesWith(*results);
      op->erase();
    } else if (isa<kbt::KBTDialect, KBDialect>(op->getDialect())) {
      return op->emitOpError("must be expanded before kbt-to-nvvm");
    }
  }
  for (Operation *op : resources) {
    if (!op->use_empty())
      return op->emitOpError("must be used only by kbt operations");
    op->erase();
  }
  if (llvm::any_of(kernel.getArguments().take_front(numBuffers),
                   [](Value buffer) { return !buffer.use_empty(); }))
    return kernel.emitOpError("buffers must be used only by kbt operations");
  kernel.front().eraseArguments(0, numBuffers);
  if (hasFloat8) {
    // The loops of atomics have brought more arithmetic.
    expandFloat8(kernel, target);
    retypeFloat8(kernel);
  }

  builder.setInsertionPoint(kernel);
  loc = kernel.getLoc();
  auto function = emit<LLVM::LLVMFuncOp>(
      kernel.getName(), LLVM::LLVMFunctionType::get(
                            LLVM::LLVMVoidType::get(builder.getContext()),
                            llvm::to_vector(ValueRange(params).getTypes())));
  function.getBody().takeBody(kernel.getBody());
  function->setDiscardableAttrs(kernel->getDiscardableAttrDictionary());
  kbt::GridAttr grid = kbt::gridOf(function);
  function->setAttr("nvvm.kernel", builder.getUnitAttr());
  function->setAttr(
      "nvvm.maxntid",
      builder.getDenseI32ArrayAttr(static_cast<int32_t>(grid.getThreads())));
  function->setAttr(
      "nvvm.minctasm",
      builder.getI32IntegerAttr(static_cast<int32_t>(grid.getResident())));
  for (auto [i, param] : llvm::enumerate(info.params)) {
    if (param.kind != KernelParam::Kind::TensorMap)
      continue;
    function.setArgAttr(
        i, "llvm.byval",
        TypeAttr::get(LLVM::LLVMArrayType::get(builder.getI8Type(), 128)));
    function.setArgAttr(i, "llvm.align", builder.getI64IntegerAttr(64));
    function.setArgAttr(i, "nvvm.grid_constant", builder.getUnitAttr());
  }
  attachKernelInfo(function, info);
  kernel.erase();
  return success();
}

/// Lowers what is left: `scf`, `arith`, `math` and `vector`.
static LogicalResult lowerStandardDialects(ModuleOp module) {
  MLIRContext *context = module.getContext();
  LLVMTypeConverter converter(context);
  RewritePatternSet patterns(context);
  populateSCFToControlFlowConversionPatterns(patterns);
  cf::populateControlFlowToLLVMConversionPatterns(converter, patterns);
  arith::populateArithToLLVMConversionPatterns(converter, patterns);
  populateMathToLLVMConversionPatterns(converter, patterns);
  populateVectorToLLVMConversionPatterns(converter, patterns);
  ConversionTarget target(*context);
  target.addLegalDialect<LLVM::LLVMDialect, NVVM::NVVMDialect>();
  ConversionConfig config;
  config.allowPatternRollback = false;
  config.foldingMode = DialectConversionFoldingMode::Never;
  IRRewriter rewriter(context);
  DominanceInfo dominance;
  SmallVector<Operation *> functions;
  for (auto function : module.getOps<LLVM::LLVMFuncOp>()) {
    eliminateCommonSubExpressions(rewriter, dominance, function);
    functions.push_back(function);
  }
  return applyFullConversion(functions, target, std::move(patterns), config);
}

namespace {
struct ToNvvmPass : kb::impl::ToNvvmBase<ToNvvmPass> {
  void runOnOperation() override {
    FailureOr<Target> target = targetOf(getOperation());
    if (failed(target))
      return signalPassFailure();
    for (auto kernel : llvm::to_vector(getOperation().getOps<func::FuncOp>()))
      if (kbt::gridOf(kernel) && !kernel.isExternal() &&
          failed(KernelLowering(kernel, *target).run()))
        return signalPassFailure();
    if (failed(lowerStandardDialects(getOperation())))
      signalPassFailure();
  }
};
} // namespace
