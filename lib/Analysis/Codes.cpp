#include "kb/Analysis/Codes.h"
#include "kb/Analysis/Factor.h"

#include "mlir/IR/Matchers.h"

using namespace mlir;
using namespace kb;

bool kb::holdsCodes(Type tensorOrElement) {
  Type type = scalarTypeOf(tensorOrElement);
  return type.isIntOrFloat() && !type.isInteger(1) &&
         byteWidth(type) <= (type.isInteger() ? 4 : 1);
}

ReadOp kb::codeReadOf(Value element) {
  llvm::SmallBitVector axes = axesUsedBy(element);
  ReadOp largest;
  for (Operation *op : sliceOf(element))
    if (auto read = dyn_cast<ReadOp>(op);
        read && holdsCodes(read.getType()) && axesUsedBy(read) == axes &&
        (!largest || product(shapeOf(read.getSource())) >
                         product(shapeOf(largest.getSource()))))
      largest = read;
  return largest;
}

/// Null where the guard is not known to be the same at all such points.
static std::optional<bool> guardAt(Value guard, ArrayRef<Index> point) {
  if (APInt known; matchPattern(guard, m_ConstantInt(&known)))
    return known.isOne();
  Operation *op = guard.getDefiningOp();
  if (auto compare = dyn_cast<arith::CmpIOp>(op)) {
    if (!compare.getLhs().getType().isIndex())
      return std::nullopt;
    Index a = indexAt(compare.getLhs(), point),
          b = indexAt(compare.getRhs(), point);
    if (!a.isConstant() || !b.isConstant())
      return std::nullopt;
    return arith::applyCmpPredicate(compare.getPredicate(),
                                    APInt(64, a.constant(), /*isSigned=*/true),
                                    APInt(64, b.constant(), /*isSigned=*/true));
  }
  std::optional<bool> a = guardAt(op->getOperand(0), point),
                      b = guardAt(op->getOperand(1), point);
  if (!a || !b)
    return std::nullopt;
  return isa<arith::AndIOp>(op)  ? *a && *b
         : isa<arith::OrIOp>(op) ? *a || *b
                                 : *a != *b;
}

/// The read of the first term, if each of `reads` that happens for any of
/// `pack` terms has its address.
static ReadOp readOfPack(ArrayRef<ReadOp> reads, const Codes &codes) {
  int64_t pack = codes.pack;
  Operation *sum = reads[0]->getParentOp();
  Shape shape = iterationShapeOf(sum);
  ArrayRef<int64_t> inner = ArrayRef(shape).drop_front(domainOf(sum).size());
  if (product(inner) % pack != 0 || product(inner) == pack)
    return {};
  IndexPool pool;
  Indices outer = anyPointOf(domainOf(sum), pool);
  Index group = pool.below(product(inner) / pack / codes.run) * codes.run,
        address;
  group = group + pool.below(codes.run);
  ReadOp first;
  for (int64_t term = 0; term < pack; ++term) {
    Indices point = outer;
    point.append(delinearize(codes.termOf(group) + term * codes.run, inner));
    for (ReadOp read : reads) {
      std::optional<bool> happens =
          read.getGuard() ? guardAt(read.getGuard(), point) : true;
      if (happens == false)
        continue;
      if (!first && term == 0) {
        first = read;
        address = addressAt(read, point);
      }
      if (!happens || !first || addressAt(read, point) != address)
        return {};
    }
  }
  if (!first)
    return {};
  // What many terms share is a scale or a zero point.
  Indices next = outer;
  outer.append(delinearize(0, inner));
  next.append(delinearize(codes.termOf(1), inner));
  return addressAt(first, outer) != addressAt(first, next) ? first : ReadOp();
}

std::optional<Codes> Codes::of(Value element) {
  Region *body = element.getParentRegion();
  int64_t run = numberOn(body->getParentOp(), kPiecesAttr);
  ReadOp main = run > 0 ? Factor(cast<ContractOp>(body->getParentOp()),
                                 body->getRegionNumber())
                              .read
                        : codeReadOf(element);
  if (!main)
    return std::nullopt;
  SmallVector<ReadOp> reads;
  for (ReadOp read : element.getParentBlock()->getOps<ReadOp>())
    if (read.getSource() == main.getSource())
      reads.push_back(read);
  if (!llvm::all_of(reads, isAffine))
    return std::nullopt;
  int64_t bytes = byteWidth(main.getType());
  SmallVector<Codes, 3> candidates = {
      {{}, bytes}, {{}, 2 * bytes}, {{}, 4 * bytes}};
  if (run > 0)
    candidates = {{{}, 3, run}};
  for (Codes codes : candidates) {
    codes.read = readOfPack(reads, codes);
    if (codes.read)
      return codes;
  }
  return std::nullopt;
}
