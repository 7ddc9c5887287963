// Floats of 8 bits become bytes. Any arithmetic on them goes through f32.

#include "kb/Emit/Float8.h"
#include "Lowering.h"

#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/AttrTypeSubElements.h"

using namespace mlir;
using namespace kb;

static Value convert(Emitter &out, Value value, Type type) {
  unsigned from = value.getType().getIntOrFloatBitWidth(),
           to = type.getIntOrFloatBitWidth();
  if (from == to)
    return value;
  return from < to ? out.make<arith::ExtFOp>(type, value)
                   : out.make<arith::TruncFOp>(type, value);
}

static Value widen(Emitter &out, Value narrow) {
  Value byte = out.make<arith::BitcastOp>(out.builder.getI8Type(), narrow);
  Value word = out.make<arith::ShLIOp>(
      out.make<arith::ExtUIOp>(out.builder.getI32Type(), byte), out.i32(24));
  return widenFloat8(out, word, narrow.getType(), out.builder.getF32Type());
}

static Value narrow(Emitter &out, Value wide, Type type) {
  if (!wide.getType().isF64())
    wide = convert(out, wide, out.builder.getF32Type());
  return out.make<arith::BitcastOp>(type, roundToFloat8(out, wide, type));
}

static Value computeWide(Emitter &out, Operation *op) {
  Values operands = llvm::map_to_vector(op->getOperands(), [&](Value each) {
    return isFloat8(each.getType()) ? widen(out, each) : each;
  });
  Type type = op->getResult(0).getType();
  if (isa<arith::ExtFOp>(op))
    return convert(out, operands[0], type);
  if (isa<arith::TruncFOp>(op))
    return narrow(out, operands[0], type);
  Operation *twin = out.builder.clone(*op);
  twin->setOperands(operands);
  if (!isFloat8(type))
    return twin->getResult(0);
  twin->getResult(0).setType(out.builder.getF32Type());
  return narrow(out, twin->getResult(0), type);
}

/// A multiply of f16 for each half of the slice. A register's four terms become
/// two registers, in the same way for both operands, so they still meet.
static Values multiplyWide(Emitter &out, kbt::MmaOp op) {
  const kbt::MmaInfo &mma = kbt::infoOf(op.getKind());
  auto widenAll = [&](ValueRange words, DType dtype) {
    Values pairs;
    for (int64_t first : {0, 2})
      for (Value word : words) {
        Value spread =
            pickBytes(out, word, word, {first, first, first + 1, first + 1});
        Value pair =
            widenFloat8(out, spread, elementTypeFor(dtype, op.getContext()),
                        VectorType::get({2}, out.builder.getF16Type()));
        pairs.push_back(reinterpret(out, pair, word.getType()));
      }
    return pairs;
  };
  Values sums = op.getSums();
  for (unsigned half : {0, 1}) {
    Values a = widenAll(op.getA().slice(2 * half, 2), mma.a),
           b = widenAll(op.getB().slice(half, 1), mma.b);
    sums =
        out.emit<kbt::MmaOp>(op.getResultTypes(), kbt::MmaType::F16, a, b, sums)
            .getResults();
  }
  return sums;
}

bool kb::expandFloat8(func::FuncOp kernel, const Target &target) {
  constexpr int kFirstWithInstruction = 89;
  auto hasFloat8 = [](TypeRange types) {
    return llvm::any_of(types, [](Type type) { return isFloat8(type); });
  };
  SmallVector<Operation *> ops;
  kernel.walk([&](Operation *op) {
    auto mma = dyn_cast<kbt::MmaOp>(op);
    if (mma ? isFloat8(kbt::infoOf(mma.getKind()).a) &&
                  target.capability < kFirstWithInstruction
            : hasFloat8(op->getOperandTypes()) ||
                  hasFloat8(op->getResultTypes()))
      ops.push_back(op);
  });
  llvm::DenseMap<Block *, std::unique_ptr<Emitter>> emitters;
  for (Operation *op : ops) {
    if (!isa<kbt::MmaOp>(op) &&
        (!isa<arith::ArithDialect, math::MathDialect>(op->getDialect()) ||
         isa<arith::BitcastOp, arith::ConstantOp, arith::SelectOp>(op)))
      continue;
    std::unique_ptr<Emitter> &out = emitters[op->getBlock()];
    if (!out)
      out = std::make_unique<Emitter>(op->getBlock(), op->getLoc());
    out->builder.setInsertionPoint(op);
    out->loc = op->getLoc();
    auto mma = dyn_cast<kbt::MmaOp>(op);
    op->replaceAllUsesWith(mma ? multiplyWide(*out, mma)
                               : Values{computeWide(*out, op)});
    op->erase();
  }
  return !ops.empty();
}

void kb::retypeFloat8(func::FuncOp kernel) {
  Type byte = IntegerType::get(kernel.getContext(), 8);
  AttrTypeReplacer replacer;
  replacer.addReplacement([&](FloatType type) -> Type {
    return isFloat8(type) ? byte : Type(type);
  });
  replacer.addReplacement([&](FloatAttr real) -> Attribute {
    if (!isFloat8(real.getType()))
      return real;
    return IntegerAttr::get(byte, real.getValue().bitcastToAPInt());
  });
  replacer.addReplacement([&](DenseElementsAttr all) -> Attribute {
    return isFloat8(all.getType()) ? all.bitcast(byte) : all;
  });
  replacer.recursivelyReplaceElementsIn(kernel, /*replaceAttrs=*/true,
                                        /*replaceLocs=*/false,
                                        /*replaceTypes=*/true);
}
