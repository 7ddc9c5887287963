// kb-nvvm-to-sim turns the module that would become PTX into host code for the
// simulator (see SimAbi.h). Each access first asks the simulator for its host
// address, and each hardware instruction becomes a call of its model.
//
// Before:  %v = llvm.load %p : !llvm.ptr<1> -> f32
//          nvvm.barrier0
// After:   %q = llvm.call @kb_sim_access(%thread, %address, %site)
//          %v = llvm.load %q : !llvm.ptr -> f32
//          llvm.call @kb_sim_instruction(%thread, %barrier, %site, %words)

#include "../Instructions.h"
#include "Accumulators.h"
#include "kb/Conversion/KernelInfo.h"
#include "kb/Transforms/Passes.h"

#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "llvm/ADT/TypeSwitch.h"

namespace kb {
#define GEN_PASS_DEF_NVVMTOSIM
#include "kb/Transforms/Passes.h.inc"
} // namespace kb

using namespace mlir;
using namespace kb;
using Sim = SimInstruction;

namespace {
class HostLowering {
public:
  explicit HostLowering(LLVM::LLVMFuncOp function)
      : function(function), info(readKernelInfo(function)), builder(function),
        loc(function.getLoc()),
        pointer(LLVM::LLVMPointerType::get(function.getContext())),
        word(builder.getI64Type()) {}
  LogicalResult run();

private:
  template <typename Op, typename... Args> Op emit(Args &&...args) {
    return Op::create(builder, loc, std::forward<Args>(args)...);
  }
  template <typename T> Value number(T value, unsigned bits = 64) {
    return emit<LLVM::ConstantOp>(builder.getIntegerType(bits),
                                  static_cast<int64_t>(value));
  }
  Value at(Value base, size_t bytes);
  Value toWord(Value value);
  Value fromWord(Value value, Type type);
  size_t addSite(Operation *op, SimSite site, ValueRange addresses);
  void callModel(Operation *op, Sim instruction, ValueRange operands);
  LogicalResult model(Operation *op, Sim instruction, ValueRange operands = {});
  LogicalResult checkAccess(Operation *op, OpOperand &address, Type type,
                            SimSite::Kind kind);
  LogicalResult lowerVectorSum(LLVM::InlineAsmOp op);
  LogicalResult lowerAssembly(LLVM::InlineAsmOp op);
  LogicalResult lowerNvvm(Operation *op);
  LogicalResult lower(Operation *op);
  void checkAccumulators();
  void countSteps();

  LLVM::LLVMFuncOp function;
  Kernel info;
  OpBuilder builder;
  Location loc;
  Type pointer, word;
  Value thread, words;
  /// The sites of wgmma, which are needed before they are lowered.
  llvm::DenseMap<Operation *, size_t> knownSites;
};
} // namespace

/// Enough for the sums of the widest wgmma, and its other operands.
static constexpr int64_t kMaxWords = 144;

Value HostLowering::at(Value base, size_t bytes) {
  return emit<LLVM::GEPOp>(pointer, builder.getI8Type(), base,
                           ArrayRef<LLVM::GEPArg>{static_cast<int32_t>(bytes)});
}

Value HostLowering::toWord(Value value) {
  if (isa<LLVM::LLVMPointerType>(value.getType()))
    return emit<LLVM::PtrToIntOp>(word, value);
  if (!value.getType().isInteger())
    value = emit<LLVM::BitcastOp>(
        value.getType().isF64() ? word : builder.getI32Type(), value);
  return value.getType() == word ? value : emit<LLVM::ZExtOp>(word, value);
}

Value HostLowering::fromWord(Value value, Type type) {
  if (!type.isF64())
    value = emit<LLVM::TruncOp>(builder.getI32Type(), value);
  return type.isInteger() ? value : emit<LLVM::BitcastOp>(type, value);
}

size_t HostLowering::addSite(Operation *op, SimSite site,
                             ValueRange addresses) {
  for (Value address : addresses) {
    while (auto step = address.getDefiningOp<LLVM::GEPOp>())
      address = step.getBase();
    if (auto param = dyn_cast<BlockArgument>(address);
        param && param.getOwner()->isEntryBlock())
      site.param = static_cast<int>(param.getArgNumber());
  }
  llvm::raw_string_ostream os(site.location);
  os << op->getName() << " at ";
  if (auto file = op->getLoc()->findInstanceOf<FileLineColLoc>())
    os << file.getFilename().getValue() << ":" << file.getLine() << ":"
       << file.getColumn();
  else
    os << op->getLoc();
  info.sites.push_back(std::move(site));
  return info.sites.size() - 1;
}

void HostLowering::callModel(Operation *op, Sim instruction,
                             ValueRange operands) {
  for (auto [i, operand] : llvm::enumerate(operands))
    emit<LLVM::StoreOp>(toWord(operand), at(words, 8 * i));
  auto known = knownSites.find(op);
  size_t site = known != knownSites.end()
                    ? known->second
                    : addSite(op, {SimSite::Kind::Instruction}, operands);
  emit<LLVM::CallOp>(
      TypeRange(), kSimInstructionHook,
      ValueRange{thread, number(instruction, 32), number(site, 32), words});
}

LogicalResult HostLowering::model(Operation *op, Sim instruction,
                                  ValueRange operands) {
  if (operands.size() > kMaxWords)
    return op->emitOpError("has too many operands for the simulator");
  auto assembly = dyn_cast<LLVM::InlineAsmOp>(op);
  info.hasCollectives |= !assembly || assembly.getHasSideEffects();
  callModel(op, instruction, operands);
  for (Value result : op->getResults()) {
    auto resultAt = [&](size_t i, Type type) {
      return fromWord(emit<LLVM::LoadOp>(word, at(words, 8 * i)), type);
    };
    auto fields = dyn_cast<LLVM::LLVMStructType>(result.getType());
    if (!fields) {
      result.replaceAllUsesWith(resultAt(0, result.getType()));
      continue;
    }
    for (Operation *user : llvm::make_early_inc_range(result.getUsers())) {
      auto field = dyn_cast<LLVM::ExtractValueOp>(user);
      if (!field)
        return user->emitOpError(
            "must take an instruction's results one by one");
      field.replaceAllUsesWith(
          resultAt(field.getPosition()[0], field.getType()));
      field.erase();
    }
  }
  op->erase();
  return success();
}

LogicalResult HostLowering::checkAccess(Operation *op, OpOperand &address,
                                        Type type, SimSite::Kind kind) {
  auto vector = dyn_cast<VectorType>(type);
  auto bytes = static_cast<int>(byteWidth(type) *
                                (vector ? vector.getNumElements() : 1));
  bool shared =
      cast<LLVM::LLVMPointerType>(address.get().getType()).getAddressSpace() ==
      kbt::kSharedSpace;
  info.hasCollectives |= shared || kind == SimSite::Kind::Poll;
  Value site = number(addSite(op, {kind, shared, bytes}, address.get()), 32);
  address.set(
      emit<LLVM::CallOp>(pointer, kSimAccessHook,
                         ValueRange{thread, toWord(address.get()), site})
          .getResult());
  // Scopes and promises about the GPU's caches mean nothing on the host.
  op->removeAttr("syncscope");
  op->removeAttr("invariant");
  return success();
}

/// One access of the whole vector, and then an atomic for each element.
LogicalResult HostLowering::lowerVectorSum(LLVM::InlineAsmOp op) {
  ValueRange terms = op.getOperands().drop_front();
  Type vector = VectorType::get({std::ssize(terms)}, terms[0].getType());
  if (failed(
          checkAccess(op, op->getOpOperand(0), vector, SimSite::Kind::Atomic)))
    return failure();
  for (auto [i, term] : llvm::enumerate(terms))
    emit<LLVM::AtomicRMWOp>(LLVM::AtomicBinOp::fadd,
                            at(op->getOperand(0), i * sizeof(float)), term,
                            LLVM::AtomicOrdering::monotonic);
  op.erase();
  return success();
}

LogicalResult HostLowering::lowerAssembly(LLVM::InlineAsmOp op) {
  const Instruction *row = Instruction::of(op);
  if (!row)
    return op.emitOpError("is no row of the table of instructions, so it has "
                          "no model in the simulator");
  ValueRange operands = op.getOperands();
  if (row->model == Sim::AddVector)
    return lowerVectorSum(op);
  if (row->model != Sim::WarpGroupWait)
    return model(op, row->model, operands);
  callModel(op, row->model, operands[0]);
  for (Operation *user : llvm::make_early_inc_range(op->getUsers())) {
    user->replaceAllUsesWith(operands.slice(
        cast<LLVM::ExtractValueOp>(user).getPosition()[0] + 1, 1));
    user->erase();
  }
  op.erase();
  return success();
}

LogicalResult HostLowering::lowerNvvm(Operation *op) {
  auto field = [&](size_t offset) {
    op->replaceAllUsesWith(
        emit<LLVM::LoadOp>(builder.getI32Type(), at(thread, offset)));
    op->erase();
    return success();
  };
  return llvm::TypeSwitch<Operation *, LogicalResult>(op)
      .Case([&](NVVM::ThreadIdXOp) {
        return field(offsetof(SimThread, threadId));
      })
      .Case(
          [&](NVVM::BlockIdXOp) { return field(offsetof(SimThread, blockId)); })
      .Case([&](NVVM::ElectSyncOp) {
        Value id = emit<LLVM::LoadOp>(
            builder.getI32Type(), at(thread, offsetof(SimThread, threadId)));
        Value lane = emit<LLVM::AndOp>(id, number(kbt::kWarpSize - 1, 32));
        op->replaceAllUsesWith(
            emit<LLVM::ICmpOp>(LLVM::ICmpPredicate::eq, lane, number(0, 32)));
        op->erase();
        return success();
      })
      .Case([&](NVVM::Barrier0Op) {
        return model(op, Sim::Barrier, {number(0), number(0)});
      })
      .Case([&](NVVM::BarrierOp) {
        Values operands = op->getOperands();
        operands.resize(2, number(0));
        return model(op, Sim::Barrier, operands);
      })
      .Case([&](NVVM::SyncWarpOp) { return model(op, Sim::WarpBarrier); })
      .Case([&](NVVM::ShflOp shuffle) {
        SimShuffle kind =
            shuffle.getKind() == NVVM::ShflKind::bfly   ? SimShuffle::Butterfly
            : shuffle.getKind() == NVVM::ShflKind::up   ? SimShuffle::Up
            : shuffle.getKind() == NVVM::ShflKind::down ? SimShuffle::Down
                                                        : SimShuffle::Index;
        return model(op, Sim::Shuffle,
                     {number(kind), shuffle.getVal(), shuffle.getOffset()});
      })
      .Case([&](NVVM::VoteSyncOp vote) {
        return model(op, Sim::Ballot, vote.getPred());
      })
      .Case([&](NVVM::ReduxOp sum) {
        return model(op, Sim::WarpSum, sum.getVal());
      })
      .Case([&](NVVM::LdMatrixOp load) {
        return model(op, Sim::LoadMatrix,
                     {load.getPtr(), number(load.getNum()),
                      number(load.getLayout() == NVVM::MMALayout::col)});
      })
      .Case([&](NVVM::MmaOp mma) {
        std::optional<NVVM::MMATypes> type = mma.getMultiplicandAPtxType();
        Values operands = {
            number(type == NVVM::MMATypes::tf32   ? SimMmaType::TF32
                   : type == NVVM::MMATypes::bf16 ? SimMmaType::BF16
                                                  : SimMmaType::F16)};
        llvm::append_range(operands, op->getOperands());
        return model(op, Sim::Mma, operands);
      })
      .Case([&](NVVM::CpAsyncOp copy) {
        return model(op, Sim::CopyAsync,
                     {copy.getDst(), copy.getSrc(), number(copy.getSize())});
      })
      .Case([&](NVVM::CpAsyncCommitGroupOp) {
        return model(op, Sim::CopyCommit);
      })
      .Case([&](NVVM::CpAsyncWaitGroupOp wait) {
        return model(op, Sim::CopyWait, number(wait.getN()));
      })
      .Case([&](NVVM::CpAsyncBulkCommitGroupOp) {
        return model(op, Sim::BulkCommit);
      })
      .Case([&](NVVM::CpAsyncBulkWaitGroupOp wait) {
        return model(op, Sim::BulkWait, number(wait.getGroup()));
      })
      .Case([&](NVVM::ClusterArriveRelaxedOp) {
        return model(op, Sim::ClusterArrive);
      })
      .Case([&](NVVM::ClusterWaitOp) { return model(op, Sim::ClusterWait); })
      .Case([&](NVVM::WgmmaGroupSyncAlignedOp) {
        return model(op, Sim::WarpGroupCommit);
      })
      .Case([&](NVVM::WgmmaWaitGroupSyncOp wait) {
        return model(op, Sim::WarpGroupWait, number(wait.getGroup()));
      })
      // What these order can be tested only on a GPU.
      .Case<NVVM::FenceProxyOp, NVVM::FenceMbarrierInitOp,
            NVVM::WgmmaFenceAlignedOp, NVVM::GriddepcontrolOp,
            NVVM::SetMaxRegisterOp>([](Operation *fence) {
        fence->erase();
        return success();
      })
      .Default([](Operation *other) {
        return other->emitOpError("has no model in the simulator");
      });
}

LogicalResult HostLowering::lower(Operation *op) {
  using Kind = SimSite::Kind;
  if (isa<NVVM::NVVMDialect>(op->getDialect()))
    return lowerNvvm(op);
  return llvm::TypeSwitch<Operation *, LogicalResult>(op)
      .Case([&](LLVM::LoadOp load) {
        return checkAccess(op, load.getAddrMutable(), load.getType(),
                           load.getVolatile_() ? Kind::Poll : Kind::Load);
      })
      .Case([&](LLVM::StoreOp store) {
        return checkAccess(op, store.getAddrMutable(),
                           store.getValue().getType(), Kind::Store);
      })
      .Case([&](LLVM::AtomicRMWOp atomic) {
        return checkAccess(op, atomic.getPtrMutable(), atomic.getType(),
                           Kind::Atomic);
      })
      .Case([&](LLVM::AtomicCmpXchgOp swap) {
        return checkAccess(op, swap.getPtrMutable(), swap.getVal().getType(),
                           Kind::Atomic);
      })
      .Case([&](LLVM::InlineAsmOp assembly) { return lowerAssembly(assembly); })
      .Case([&](LLVM::FenceOp fence) {
        fence.removeSyncscopeAttr();
        return success();
      })
      .Case([&](LLVM::AddressOfOp shared) {
        op->replaceAllUsesWith(
            emit<LLVM::IntToPtrOp>(shared.getType(), number(kSimSharedBase)));
        op->erase();
        return success();
      })
      .Case([&](LLVM::CallOp call) {
        if (StringRef name = call.getCallee().value_or("");
            name.consume_front("__nv_"))
          call.setCallee(name);
        return success();
      })
      .Default(success());
}

/// Wherever accumulators are used, the simulator checks that their wgmma is
/// over.
void HostLowering::checkAccumulators() {
  for (auto [wgmma, before] : findAccumulatorUses(function)) {
    if (!knownSites.contains(wgmma))
      knownSites[wgmma] = addSite(wgmma, {SimSite::Kind::Instruction}, {});
    builder.setInsertionPoint(before);
    loc = before->getLoc();
    callModel(before, Sim::UseAccumulators, number(knownSites.at(wgmma)));
  }
}

/// Each block adds its operations to the thread's steps, and a branch backwards
/// checks them against the limit.
void HostLowering::countSteps() {
  llvm::SmallPtrSet<Block *, 32> seen;
  for (Block *block :
       llvm::map_to_vector(function.getBody(), [](Block &b) { return &b; })) {
    seen.insert(block);
    Operation *end = block->getTerminator();
    builder.setInsertionPoint(end);
    auto cost = block->getTerminator()->getAttrOfType<IntegerAttr>("kb.steps");
    end->removeAttr("kb.steps");
    Value counter = at(thread, offsetof(SimThread, steps));
    Value steps = emit<LLVM::AddOp>(emit<LLVM::LoadOp>(word, counter),
                                    number(cost.getInt()));
    emit<LLVM::StoreOp>(steps, counter);
    if (llvm::none_of(end->getSuccessors(),
                      [&](Block *to) { return seen.contains(to); }))
      continue;
    Value limit =
        emit<LLVM::LoadOp>(word, at(thread, offsetof(SimThread, stepLimit)));
    Value isOver = emit<LLVM::ICmpOp>(LLVM::ICmpPredicate::ugt, steps, limit);
    Block *onward = block->splitBlock(end);
    Block *report = builder.createBlock(onward);
    callModel(end, Sim::StepLimit, {});
    emit<LLVM::BrOp>(onward);
    builder.setInsertionPointToEnd(block);
    emit<LLVM::CondBrOp>(isOver, report, onward);
  }
}

LogicalResult HostLowering::run() {
  Block &entry = function.front();
  unsigned numParams = entry.getNumArguments();
  SmallVector<Operation *> ops;
  for (Block &block : function.getBody()) {
    int64_t steps = 0;
    for (Operation &op : block) {
      if (!isa<LLVM::ExtractValueOp>(op))
        ops.push_back(&op);
      // These cost a GPU nothing.
      steps += !isa<LLVM::ConstantOp, LLVM::ZeroOp, LLVM::PoisonOp,
                    LLVM::ExtractValueOp, LLVM::BitcastOp, LLVM::SExtOp,
                    LLVM::GEPOp, LLVM::PtrToIntOp>(op);
    }
    block.getTerminator()->setAttr("kb.steps",
                                   builder.getI64IntegerAttr(steps));
  }
  thread = entry.addArgument(pointer, loc);
  Value params = entry.addArgument(pointer, loc);
  builder.setInsertionPointToStart(&entry);
  words = emit<LLVM::AllocaOp>(pointer, word, number(kMaxWords));
  checkAccumulators();
  for (Operation *op : ops) {
    builder.setInsertionPoint(op);
    loc = op->getLoc();
    if (failed(lower(op)))
      return failure();
    knownSites.erase(op);
  }
  countSteps();

  builder.setInsertionPointToStart(&entry);
  for (BlockArgument param : entry.getArguments().take_front(numParams))
    param.replaceAllUsesWith(emit<LLVM::LoadOp>(
        param.getType(), at(params, size_t(8) * param.getArgNumber())));
  entry.eraseArguments(0, numParams);
  function.setFunctionType(LLVM::LLVMFunctionType::get(
      LLVM::LLVMVoidType::get(builder.getContext()), {pointer, pointer}));
  function.removeArgAttrsAttr();
  for (StringRef name : {"nvvm.kernel", "nvvm.maxntid", "nvvm.minctasm"})
    function->removeAttr(name);
  attachKernelInfo(function, info);
  return success();
}

namespace {
struct NvvmToSimPass : kb::impl::NvvmToSimBase<NvvmToSimPass> {
  void runOnOperation() override {
    ModuleOp module = getOperation();
    for (auto function : module.getOps<LLVM::LLVMFuncOp>()) {
      if (StringRef name = function.getName(); name.consume_front("__nv_"))
        function.setName(name);
      else if (function->hasAttr("nvvm.kernel") && kbt::gridOf(function) &&
               !function.isExternal() && failed(HostLowering(function).run()))
        return signalPassFailure();
    }
    for (auto shared :
         llvm::make_early_inc_range(module.getOps<LLVM::GlobalOp>()))
      shared.erase();

    OpBuilder builder = OpBuilder::atBlockBegin(module.getBody());
    Type pointer = LLVM::LLVMPointerType::get(&getContext()),
         i32 = builder.getI32Type();
    LLVM::LLVMFuncOp::create(
        builder, module.getLoc(), kSimAccessHook,
        LLVM::LLVMFunctionType::get(pointer,
                                    {pointer, builder.getI64Type(), i32}));
    LLVM::LLVMFuncOp::create(
        builder, module.getLoc(), kSimInstructionHook,
        LLVM::LLVMFunctionType::get(LLVM::LLVMVoidType::get(&getContext()),
                                    {pointer, i32, i32, pointer}));
  }
};
} // namespace
