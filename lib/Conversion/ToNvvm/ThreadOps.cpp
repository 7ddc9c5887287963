// Lowers memory accesses, warp operations and mathematical functions.

#include "Lowering.h"
#include "kb/Emit/Emitter.h"

#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace kb;
using namespace kb::kbt;

Value KernelLowering::i32(int64_t value) {
  return emit<LLVM::ConstantOp>(builder.getI32Type(),
                                static_cast<int32_t>(value));
}

Value KernelLowering::resize(Value integer, unsigned bits) {
  unsigned from = integer.getType().getIntOrFloatBitWidth();
  Type type = builder.getIntegerType(bits);
  if (from == bits)
    return integer;
  return from < bits ? Value(emit<LLVM::SExtOp>(type, integer))
                     : Value(emit<LLVM::TruncOp>(type, integer));
}

/// The constant goes in a step of its own, which becomes the instruction's
/// immediate offset.
Value KernelLowering::pointerTo(Value buffer, Value index, int64_t offset) {
  Value pointer = pointers.lookup(buffer);
  Type element = storageTypeOf(buffer.getType());
  unsigned bits = isShared(buffer.getType()) ? 32 : 64;
  pointer = emit<LLVM::GEPOp>(pointer.getType(), element, pointer,
                              resize(index, bits));
  if (offset == 0)
    return pointer;
  Value step = emit<LLVM::ConstantOp>(builder.getIntegerType(bits), offset);
  return emit<LLVM::GEPOp>(pointer.getType(), element, pointer, step);
}

Values KernelLowering::guarded(Value guard, TypeRange types,
                               function_ref<Values()> body) {
  if (!guard)
    return body();
  auto branch = emit<scf::IfOp>(types, guard, true, !types.empty());
  builder.setInsertionPointToEnd(branch.thenBlock());
  emit<scf::YieldOp>(body());
  if (!types.empty()) {
    builder.setInsertionPointToEnd(branch.elseBlock());
    emit<scf::YieldOp>(ValueRange(emit<LLVM::ZeroOp>(types[0])));
  }
  return branch.getResults();
}

static unsigned sizeOf(Type type) {
  auto vector = dyn_cast<VectorType>(type);
  return byteWidth(type) * (vector ? vector.getNumElements() : 1);
}

Values KernelLowering::lower(LoadOp op) {
  Value pointer = pointerTo(op.getBuffer(), op.getIndex(), op.getOffset());
  // An invariant load may sink to its use, past a barrier that it should
  // overlap.
  bool isConstant = barriersAhead == 0 && isa<BlockArgument>(op.getBuffer()) &&
                    !op.getCoherent() &&
                    !writtenBuffers.contains(op.getBuffer());
  return guarded(op.getGuard(), op.getType(), [&] {
    return Values{emit<LLVM::LoadOp>(op.getType(), pointer,
                                     sizeOf(op.getType()), op.getCoherent(),
                                     false, isConstant)};
  });
}

Values KernelLowering::lower(StoreOp op) {
  Value pointer = pointerTo(op.getBuffer(), op.getIndex(), op.getOffset());
  return guarded(op.getGuard(), {}, [&] {
    emit<LLVM::StoreOp>(op.getValue(), pointer, sizeOf(op.getValue().getType()),
                        op.getCoherent());
    return Values();
  });
}

/// Gives what was there. It compares bits, as a NaN equals nothing.
Value KernelLowering::swapUntilCombined(AtomicOp op, Value pointer) {
  Type type = op.getType();
  Type bits = builder.getIntegerType(type.getIntOrFloatBitWidth());
  Value first = emit<LLVM::LoadOp>(bits, pointer, sizeOf(bits));
  auto loop = emit<scf::WhileOp>(
      TypeRange(bits), ValueRange(first),
      [](OpBuilder &, Location, ValueRange) {},
      [](OpBuilder &inner, Location at, ValueRange found) {
        scf::YieldOp::create(inner, at, found);
      });
  Emitter out(loop.getBeforeBody(), loc);
  Value seen = loop.getBeforeArguments()[0];
  Value wanted = out.make<arith::BitcastOp>(
      bits, out.combine(op.getCombiner(),
                        out.make<arith::BitcastOp>(type, seen), op.getValue()));
  auto differs = [&](Value other) {
    return out.make<arith::CmpIOp>(arith::CmpIPredicate::ne, other, seen);
  };
  auto swap = [&] {
    Value pair = out.emit<LLVM::AtomicCmpXchgOp>(
        pointer, seen, wanted, LLVM::AtomicOrdering::monotonic,
        LLVM::AtomicOrdering::monotonic, "device");
    return Values{out.emit<LLVM::ExtractValueOp>(pair, ArrayRef<int64_t>{0})};
  };
  Value found =
      out.choose(differs(wanted), swap, [&] { return Values{seen}; })[0];
  out.emit<scf::ConditionOp>(differs(found), found);
  return builder.createOrFold<arith::BitcastOp>(loc, type, loop.getResult(0));
}

Values KernelLowering::lower(AtomicOp op) {
  using Kind = LLVM::AtomicBinOp;
  Combiner combiner = op.getCombiner();
  Value pointer = pointerTo(op.getBuffer(), op.getIndex());
  if (combiner == Combiner::Mul || sizeOf(op.getType()) < 4 ||
      (isa<FloatType>(op.getType()) && combiner != Combiner::Add))
    return {swapUntilCombined(op, pointer)};
  Kind kind = isa<FloatType>(op.getType()) ? Kind::fadd
              : combiner == Combiner::Add  ? Kind::add
              : combiner == Combiner::Max  ? Kind::max
              : combiner == Combiner::Min  ? Kind::min
              : combiner == Combiner::UMax ? Kind::umax
                                           : Kind::umin;
  return {emit<LLVM::AtomicRMWOp>(kind, pointer, op.getValue(),
                                  LLVM::AtomicOrdering::monotonic, "device")};
}

Values KernelLowering::lower(AccumulateOp op) {
  Values operands = {pointerTo(op.getBuffer(), op.getIndex())};
  int64_t count = op.getValue().getType().getNumElements();
  for (int64_t i = 0; i < count; ++i)
    operands.push_back(emit<LLVM::ExtractElementOp>(op.getValue(), i32(i)));
  if (target.hasVectorAtomics())
    return instruction(count == 2 ? "add_2" : "add_4", operands);
  for (int64_t i = 0; i < count; ++i)
    emit<LLVM::AtomicRMWOp>(
        LLVM::AtomicBinOp::fadd, pointerTo(op.getBuffer(), op.getIndex(), i),
        operands[i + 1], LLVM::AtomicOrdering::monotonic, "device");
  return {};
}

Values KernelLowering::lower(SizeOp op) {
  Value steps = emit<LLVM::UDivOp>(resize(sizes.at(op.getNumber()), 32),
                                   i32(static_cast<int64_t>(op.getMultiple())));
  return {resize(steps, op->getResult(0).getType().getIntOrFloatBitWidth())};
}

Values KernelLowering::lower(CheckOp op) {
  auto known = llvm::find(info.checks, op.getMessage());
  int64_t code = known - info.checks.begin() + 1;
  if (known == info.checks.end())
    info.checks.push_back(op.getMessage().str());
  Value yes = emit<LLVM::ConstantOp>(builder.getI1Type(), 1);
  return guarded(emit<LLVM::XOrOp>(op.getCondition(), yes), {}, [&] {
    emit<LLVM::StoreOp>(i32(code), errorWord, 4);
    return Values();
  });
}

Values KernelLowering::lower(BarrierOp op) {
  --barriersAhead;
  if (op.getThreads())
    emit<NVVM::BarrierOp>(Type(), i32(1), i32(*op.getThreads()),
                          NVVM::BarrierReductionAttr(), Value());
  else
    emit<NVVM::Barrier0Op>();
  return {};
}

Values KernelLowering::lower(NamedBarrierOp op) {
  return instruction(op.getArrives() ? "barrier_arrive" : "barrier_wait",
                     {resize(op.getId(), 32), i32(op.getThreads())});
}

Values KernelLowering::lower(SetRegistersOp op) {
  emit<NVVM::SetMaxRegisterOp>(
      op.getCount(), op.getMore() ? NVVM::SetMaxRegisterAction::increase
                                  : NVVM::SetMaxRegisterAction::decrease);
  return {};
}

Values KernelLowering::lower(ShuffleOp op) {
  ShuffleKind kind = op.getKind();
  return {emit<NVVM::ShflOp>(op.getType(), i32(-1), op.getValue(),
                             i32(op.getAmount()),
                             i32(kind == ShuffleKind::Up ? 0 : kWarpSize - 1),
                             kind == ShuffleKind::Up     ? NVVM::ShflKind::up
                             : kind == ShuffleKind::Lane ? NVVM::ShflKind::idx
                                                         : NVVM::ShflKind::bfly,
                             UnitAttr())};
}

Values KernelLowering::lower(BallotOp op) {
  return {emit<NVVM::VoteSyncOp>(op.getType(), i32(-1), op.getCondition(),
                                 NVVM::VoteSyncKind::ballot)};
}

Values KernelLowering::lower(WarpSumOp op) {
  return {emit<NVVM::ReduxOp>(op.getType(), op.getValue(), NVVM::ReduxKind::ADD,
                              i32(-1))};
}

/// A bf16 is the high half of its f32, so one shift or mask of the word that
/// holds it does what would be an extraction and a conversion.
Value KernelLowering::widenInPlace(vector::ExtractOp element) {
  Type word = builder.getI32Type();
  int64_t at = element.getStaticPosition()[0];
  Value words = emit<LLVM::BitcastOp>(
      VectorType::get(element.getSourceVectorType().getNumElements() / 2, word),
      element.getSource());
  Value pair = emit<LLVM::ExtractElementOp>(words, i32(at / 2));
  return emit<LLVM::BitcastOp>(
      builder.getF32Type(), at % 2 ? Value(emit<LLVM::AndOp>(pair, i32(-65536)))
                                   : Value(emit<LLVM::ShlOp>(pair, i32(16))));
}

/// Alone, a conversion to bf16 takes the special function unit, at an eighth of
/// the rate of arithmetic. That of a pair does not, and with 0 for its low half
/// it has widened the result as well.
std::optional<Values> KernelLowering::lower(arith::ExtFOp op) {
  if (!op.getIn().getType().isBF16() || !op.getType().isF32())
    return std::nullopt;
  if (auto element = op.getIn().getDefiningOp<vector::ExtractOp>();
      element && !element.hasDynamicPosition() &&
      element.getSourceVectorType().getRank() == 1 &&
      element.getSourceVectorType().getNumElements() % 2 == 0)
    return Values{widenInPlace(element)};
  auto round = op.getIn().getDefiningOp<arith::TruncFOp>();
  if (!round || !round.getIn().getType().isF32())
    return std::nullopt;
  return Values{emit<LLVM::BitcastOp>(
      op.getType(), instruction("round_to_bf16", round.getIn(), {},
                                builder.getI32Type())[0])};
}

/// Calls libdevice, whose names are libm's after a prefix. It has no functions
/// of 16 bits, so those go through f32.
Values KernelLowering::lowerMath(Operation *op) {
  StringRef base = isa<arith::RemFOp>(op)  ? "fmod"
                   : isa<math::PowFOp>(op) ? "pow"
                                           : op->getName().stripDialect();
  Type result = op->getResult(0).getType();
  Type type = result.isF64() ? result : builder.getF32Type();
  Values operands = op->getOperands();
  if (type != result)
    for (Value &operand : operands)
      operand = emit<LLVM::FPExtOp>(type, operand);
  std::string name = ("__nv_" + base + (type.isF32() ? "f" : "")).str();
  auto module = kernel->getParentOfType<ModuleOp>();
  auto callee = module.lookupSymbol<LLVM::LLVMFuncOp>(name);
  if (!callee) {
    OpBuilder start = OpBuilder::atBlockBegin(module.getBody());
    callee = LLVM::LLVMFuncOp::create(
        start, loc, name,
        LLVM::LLVMFunctionType::get(
            type, llvm::to_vector(ValueRange(operands).getTypes())));
  }
  Value value = emit<LLVM::CallOp>(callee, operands).getResult();
  return {type == result ? value : emit<LLVM::FPTruncOp>(result, value)};
}

std::optional<Values> KernelLowering::lower(Operation *op) {
  auto place = [&](Value id) {
    return Values{
        resize(id, op->getResult(0).getType().getIntOrFloatBitWidth())};
  };
  return llvm::TypeSwitch<Operation *, std::optional<Values>>(op)
      .Case<CheckOp, SizeOp, LoadOp, StoreOp, AtomicOp, AccumulateOp, BarrierOp,
            SyncOp, ShuffleOp, BallotOp, WarpSumOp, CopyAsyncOp, MbarrierOp,
            BulkLoadOp, BulkStoreOp, TensorLoadOp, TensorStoreOp, StoreAsyncOp,
            StoreMatrixOp, NamedBarrierOp, SetRegistersOp, LoadMatrixOp, MmaOp,
            DescriptorOp, WgmmaOp, WgmmaDoneOp>(
          [&](auto typed) { return lower(typed); })
      .Case([&](WarpMaxOp max) {
        return instruction("warp_max", max.getValue(), {}, max.getType());
      })
      .Case([&](arith::ExtFOp widen) { return lower(widen); })
      .Case([&](ApproximateOp call) {
        return instruction(stringifyEnum(call.getKind()), call.getValue(), {},
                           call.getType());
      })
      .Case([&](ThreadIdOp) {
        return place(emit<NVVM::ThreadIdXOp>(builder.getI32Type()));
      })
      .Case([&](BlockIdOp) {
        return place(emit<NVVM::BlockIdXOp>(builder.getI32Type()));
      })
      .Case([&](ElectOp) {
        return Values{emit<NVVM::ElectSyncOp>(builder.getI1Type(), Value())};
      })
      .Case([&](func::ReturnOp) {
        emit<LLVM::ReturnOp>(ValueRange());
        return Values();
      })
      .Case<math::ExpOp, math::Exp2Op, math::ExpM1Op, math::LogOp, math::Log2Op,
            math::Log10Op, math::Log1pOp, math::SinOp, math::CosOp, math::TanOp,
            math::AsinOp, math::AcosOp, math::AtanOp, math::Atan2Op,
            math::SinhOp, math::CoshOp, math::TanhOp, math::AsinhOp,
            math::AcoshOp, math::AtanhOp, math::ErfOp, math::ErfcOp,
            math::PowFOp, arith::RemFOp>(
          [&](Operation *) -> std::optional<Values> {
            if (!isa<Float16Type, BFloat16Type, Float32Type, Float64Type>(
                    op->getResult(0).getType()))
              return std::nullopt;
            return lowerMath(op);
          })
      .Default(std::nullopt);
}
