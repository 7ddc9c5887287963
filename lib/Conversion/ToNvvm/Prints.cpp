// Each vector.print becomes calls that give the simulator one line, such as
// "block 0, thread 3: ( 1.5, 2 )". They touch no memory, so they change neither
// its checks nor its counts of accesses.

#include "Lowering.h"

#include "kb/Program/SimPrint.h"

#include "mlir/Dialect/Utils/IndexingUtils.h"

using namespace mlir;
using namespace kb;

namespace {
class Line {
public:
  Line(vector::PrintOp print, LLVM::LLVMFuncOp hook)
      : builder(print.getLoc(), print), hook(hook) {}

  void add(StringRef text);
  void add(Value value);
  void add(SimPiece piece, Value bits);
  Value word(uint64_t bits) {
    return arith::ConstantIntOp::create(builder, static_cast<int64_t>(bits),
                                        64);
  }

  ImplicitLocOpBuilder builder;

private:
  LLVM::LLVMFuncOp hook;
};
} // namespace

void Line::add(SimPiece piece, Value bits) {
  Value kind =
      arith::ConstantIntOp::create(builder, static_cast<int64_t>(piece), 32);
  LLVM::CallOp::create(builder, hook, ValueRange{kind, bits});
}

void Line::add(StringRef text) {
  for (; !text.empty(); text = text.substr(8)) {
    uint64_t bits = 0;
    for (char each : llvm::reverse(text.take_front(8)))
      bits = bits << 8 | static_cast<uint8_t>(each);
    add(SimPiece::Text, word(bits));
  }
}

void Line::add(Value value) {
  Type type = value.getType(), i64 = builder.getI64Type();
  if (auto list = dyn_cast<VectorType>(type)) {
    SmallVector<int64_t> strides = computeStrides(list.getShape());
    for (int64_t at = 0; at < list.getNumElements(); ++at) {
      add(at == 0 ? "( " : ", ");
      add(vector::ExtractOp::create(builder, value,
                                    mlir::delinearize(at, strides)));
    }
    return add(" )");
  }
  if (isa<FloatType>(type)) {
    if (type.getIntOrFloatBitWidth() < 32)
      value = arith::ExtFOp::create(builder, builder.getF32Type(), value);
    if (!type.isF64())
      value = arith::ExtFOp::create(builder, builder.getF64Type(), value);
    return add(type.isF64() ? SimPiece::Double : SimPiece::Float,
               arith::BitcastOp::create(builder, i64, value));
  }
  if (type.isIndex())
    value = arith::IndexCastOp::create(builder, i64, value);
  else if (type.isInteger(1))
    value = arith::ExtUIOp::create(builder, i64, value);
  else if (type != i64)
    value = arith::ExtSIOp::create(builder, i64, value);
  add(SimPiece::Integer, value);
}

LogicalResult kb::lowerPrints(func::FuncOp kernel) {
  auto module = kernel->getParentOfType<ModuleOp>();
  WalkResult result = kernel.walk([&](vector::PrintOp print) -> WalkResult {
    Value source = print.getSource();
    if (source) {
      auto list = dyn_cast<VectorType>(source.getType());
      Type element = list ? list.getElementType() : source.getType();
      if (!element.isIndex() &&
          (!dtypeOf(element) || element.isUnsignedInteger()))
        return print.emitOpError("must print signless numbers of kb's types");
    }
    auto hook = module.lookupSymbol<LLVM::LLVMFuncOp>(kSimPrintHook);
    if (OpBuilder top = OpBuilder::atBlockBegin(module.getBody()); !hook)
      hook = LLVM::LLVMFuncOp::create(
          top, module.getLoc(), kSimPrintHook,
          LLVM::LLVMFunctionType::get(LLVM::LLVMVoidType::get(top.getContext()),
                                      {top.getI32Type(), top.getI64Type()}));
    Line line(print, hook);
    line.add("block ");
    line.add(kbt::BlockIdOp::create(line.builder));
    line.add(", thread ");
    line.add(kbt::ThreadIdOp::create(line.builder));
    line.add(": ");
    if (source)
      line.add(source);
    if (StringAttr text = print.getStringLiteralAttr())
      line.add(text.getValue().rtrim('\n'));
    line.add(SimPiece::End, line.word(0));
    print.erase();
    return WalkResult::advance();
  });
  return failure(result.wasInterrupted());
}
