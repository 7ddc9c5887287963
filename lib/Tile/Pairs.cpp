#include "kb/Tile/Pairs.h"
#include "kb/Emit/Float8.h"

#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/Matchers.h"

#include <cmath>

using namespace mlir;
using namespace kb;
using namespace kb::tile;

namespace {
/// Some bits of `word`, extended.
struct Field {
  Value word;
  int64_t shift = 0, width = 0;
  bool isSigned = false;

  Interval range() const {
    int64_t count = int64_t(1) << width, least = isSigned ? -count / 2 : 0;
    return {least, least + count - 1};
  }
};

/// A whole number, as a constant plus or minus fields of at most 8 bits.
struct Whole {
  SmallVector<std::pair<Field, int64_t>, 2> terms;
  int64_t constant = 0;

  Interval range() const {
    Interval all{constant, constant};
    for (const auto &[field, sign] : terms)
      all = all + field.range() * sign;
    return all;
  }
};
} // namespace

static int64_t bitsOf(Value value) {
  return value.getType().getIntOrFloatBitWidth();
}

static std::optional<APInt> constantOf(Value value) {
  APInt known;
  return matchPattern(value, m_ConstantInt(&known)) ? std::optional(known)
                                                    : std::nullopt;
}

static Field fieldOf(Value value);

/// A quotient or a remainder by a power of two, of what is not negative.
static Field fieldOfDivision(Operation *op) {
  Value value = op->getResult(0);
  Field field = fieldOf(op->getOperand(0));
  std::optional<APInt> divisor = constantOf(op->getOperand(1));
  if (field.isSigned || field.width == bitsOf(value) || !divisor ||
      !divisor->isPowerOf2() || divisor->isOne() ||
      divisor->logBase2() >
          field.width - isa<arith::DivSIOp, arith::DivUIOp>(op))
    return {value, 0, bitsOf(value)};
  int64_t count = divisor->logBase2();
  return isa<arith::RemSIOp, arith::RemUIOp>(op)
             ? Field{field.word, field.shift, count}
             : Field{field.word, field.shift + count, field.width - count};
}

/// The narrowest field that is known to have the bits of an integer.
static Field fieldOf(Value value) {
  int64_t bits = bitsOf(value);
  Field all{value, 0, bits};
  Operation *op = value.getDefiningOp();
  if (llvm::isa_and_nonnull<arith::DivSIOp, arith::DivUIOp, arith::RemSIOp,
                            arith::RemUIOp>(op))
    return fieldOfDivision(op);
  if (!llvm::isa_and_nonnull<arith::TruncIOp, arith::ExtUIOp, arith::ExtSIOp,
                             arith::ShRUIOp, arith::ShRSIOp, arith::AndIOp>(op))
    return all;
  Value in = op->getOperand(0);
  Field field = fieldOf(in);
  if (isa<arith::TruncIOp>(op))
    return field.width >= bits ? Field{field.word, field.shift, bits} : field;
  std::optional<APInt> amount = constantOf(op->getOperands().back());
  if (isa<arith::AndIOp>(op)) {
    int64_t kept = amount && amount->isMask() ? amount->countr_one() : bits;
    return kept <= field.width && kept < bits
               ? Field{field.word, field.shift, kept}
               : all;
  }
  if (isa<arith::ExtSIOp, arith::ShRSIOp>(op))
    field.isSigned |= field.width == bitsOf(in);
  else if (field.isSigned)
    field = {in, 0, bitsOf(in)};
  if (op->getNumOperands() == 1)
    return field;
  if (!amount || amount->uge(field.width))
    return all;
  auto count = static_cast<int64_t>(amount->getZExtValue());
  // A shift to the left, and then to the right, takes out bits in the middle.
  if (auto left = in.getDefiningOp<arith::ShLIOp>()) {
    Field inner = fieldOf(left.getLhs());
    if (std::optional<APInt> up = constantOf(left.getRhs());
        up && up->ule(count) && up->uge(bits - inner.width))
      return {inner.word, inner.shift + count - up->getSExtValue(),
              bits - count, field.isSigned};
  }
  return {field.word, field.shift + count, field.width - count, field.isSigned};
}

static std::optional<Whole>
sumOf(std::optional<Whole> a, const std::optional<Whole> &b, bool subtracts) {
  if (!a || !b)
    return std::nullopt;
  int64_t sign = subtracts ? -1 : 1;
  a->constant += sign * b->constant;
  for (const auto &[field, own] : b->terms)
    a->terms.emplace_back(field, sign * own);
  return a;
}

/// The number that an integer stands for. Sums wrap, so any reading of their
/// operands will do, if it gives a result that the type holds.
static std::optional<Whole> wholeOfInteger(Value value, bool isSigned) {
  Interval held =
      Field{value, 0, std::min<int64_t>(bitsOf(value), 32), isSigned}.range();
  auto fits = [&](const std::optional<Whole> &whole) {
    return whole && whole->range().within(held.min, held.max);
  };
  std::optional<Whole> whole;
  Operation *op = value.getDefiningOp();
  if (std::optional<APInt> known = constantOf(value))
    whole = Whole{
        {},
        isSigned ? known->getSExtValue()
                 : static_cast<int64_t>(known->getLimitedValue(INT64_MAX))};
  else if (llvm::isa_and_nonnull<arith::AddIOp, arith::SubIOp>(op))
    whole = sumOf(wholeOfInteger(op->getOperand(0), isSigned),
                  wholeOfInteger(op->getOperand(1), isSigned),
                  isa<arith::SubIOp>(op));
  else if (llvm::isa_and_nonnull<arith::ExtSIOp, arith::ExtUIOp,
                                 arith::TruncIOp>(op))
    whole = wholeOfInteger(op->getOperand(0), !isa<arith::ExtUIOp>(op));
  if (fits(whole))
    return whole;
  Field field = fieldOf(value);
  if (field.width > 8)
    return std::nullopt;
  field.isSigned |= isSigned && field.width == bitsOf(value);
  whole = Whole{{{field, 1}}};
  return fits(whole) ? whole : std::nullopt;
}

/// The float `type` holds every whole number up to this.
static int64_t limitOf(Type type) {
  return int64_t(1) << cast<FloatType>(type).getFPMantissaWidth();
}

/// Null unless the float is a whole number that was computed exactly.
static std::optional<Whole> wholeOf(Value value) {
  std::optional<Whole> whole;
  Operation *op = value.getDefiningOp();
  if (FloatAttr known; matchPattern(value, m_Constant(&known))) {
    if (double real = known.getValueAsDouble();
        real == std::trunc(real) && std::abs(real) < 0x1p32)
      whole = Whole{{}, static_cast<int64_t>(real)};
  } else if (llvm::isa_and_nonnull<arith::SIToFPOp, arith::UIToFPOp>(op)) {
    whole = wholeOfInteger(op->getOperand(0), isa<arith::SIToFPOp>(op));
  } else if (llvm::isa_and_nonnull<arith::ExtFOp, arith::TruncFOp>(op)) {
    whole = wholeOf(op->getOperand(0));
  } else if (llvm::isa_and_nonnull<arith::AddFOp, arith::SubFOp>(op)) {
    whole = sumOf(wholeOf(op->getOperand(0)), wholeOf(op->getOperand(1)),
                  isa<arith::SubFOp>(op));
  }
  int64_t limit = limitOf(value.getType());
  return whole && whole->range().within(-limit, limit) ? whole : std::nullopt;
}

namespace {
/// Each function gives a vector of two elements, or null if it cannot.
class Pairing {
public:
  Pairing(BlockEmitter &out, Type type)
      : out(out), type(type), pair(VectorType::get({2}, type)) {}

  /// For two values of the type. It always can.
  Value ofNarrow(Value low, Value high);

private:
  Value ofWide(Value low, Value high);
  Value ofWholes(Value low, Value high);
  Value ofFields(const Field &low, const Field &high, int64_t plus);
  Value bytesOf(const Field &low, const Field &high);
  Value nibblesOf(const Field &low, const Field &high, int64_t baseBits);
  Value twice(int64_t value);

  BlockEmitter &out;
  Type type;
  VectorType pair;
};
} // namespace

Value Pairing::twice(int64_t value) {
  Attribute each = FloatAttr::get(type, static_cast<double>(value));
  return out.constant(DenseElementsAttr::get(pair, each));
}

/// A word whose halves have the fields at the bottom of both their bytes.
Value Pairing::bytesOf(const Field &low, const Field &high) {
  Type word = out.builder.getI32Type();
  auto place = [&](const Field &field) -> std::pair<Value, int64_t> {
    int64_t bits = bitsOf(field.word), byte = bits > 32 ? 0 : field.shift / 8;
    Value wide =
        bits < 32 ? out.make<arith::ExtUIOp>(word, field.word) : field.word;
    Value moved = out.make<arith::ShRUIOp>(
        wide, out.integer(wide.getType(), field.shift - 8 * byte));
    return {bits > 32 ? out.make<arith::TruncIOp>(word, moved) : moved, byte};
  };
  auto [first, i] = place(low);
  auto [second, j] = place(high);
  return pickBytes(out, first, second, {i, i, 4 + j, 4 + j});
}

/// The two fields of one byte of a word, below `baseBits`; or null. All four
/// bytes are masked at once, and interleaved two at a time, so the word's other
/// pairs share most of this.
Value Pairing::nibblesOf(const Field &low, const Field &high,
                         int64_t baseBits) {
  int64_t byte = low.shift / 8, first = byte / 2 * 2;
  if (low.word != high.word || bitsOf(low.word) != 32 ||
      std::max(low.shift, high.shift) + low.width > 8 * byte + 8 ||
      high.shift / 8 != byte)
    return {};
  auto inEachByte = [&](int64_t bits) { return out.i32(bits * 0x1010101); };
  auto masked = [&](const Field &field) -> Value {
    Value kept = out.make<arith::AndIOp>(
        out.make<arith::ShRUIOp>(field.word, out.i32(field.shift % 8)),
        inEachByte((1 << field.width) - 1));
    return out.make<arith::XOrIOp>(
        kept, inEachByte(field.isSigned ? 1 << (field.width - 1) : 0));
  };
  Value lows = masked(low), highs = masked(high);
  Value four =
      pickBytes(out, lows, highs, {first, 4 + first, first + 1, 5 + first});
  int64_t at = byte % 2 * 2;
  return reinterpret(
      out, pickBytes(out, four, out.i32(baseBits), {at, 5, at + 1, 5}), pair);
}

/// The fields become the fraction of a float whose last place is 1.
Value Pairing::ofFields(const Field &low, const Field &high, int64_t plus) {
  int64_t limit = limitOf(type), base = limit / 2,
          top = int64_t(1) << (low.width - 1);
  int64_t baseBits = FloatAttr::get(type, static_cast<double>(base))
                         .getValue()
                         .bitcastToAPInt()
                         .getSExtValue();
  Value bytes = bytesOf(low, high);
  auto above = [&](int64_t mask, int64_t flipped) {
    Value kept = out.make<arith::AndIOp>(bytes, out.i32(mask * 0x10001));
    return reinterpret(
        out,
        out.make<arith::XOrIOp>(kept, out.i32((baseBits | flipped) * 0x10001)),
        pair);
  };
  Value value;
  if (top < base) {
    value = nibblesOf(low, high, baseBits);
    value = value ? value : above(2 * top - 1, low.isSigned ? top : 0);
    plus -= base + (low.isSigned ? top : 0);
  } else {
    // bf16 has room for 7 bits. The eighth doubles the 128 that is subtracted.
    value = out.make<arith::SubFOp>(above(top - 1, 0),
                                    above(top, low.isSigned ? 0 : top));
    plus += low.isSigned ? 0 : top;
  }
  if (std::abs(plus) > limit)
    return {};
  return plus == 0 ? value : out.make<arith::AddFOp>(value, twice(plus));
}

Value Pairing::ofWholes(Value low, Value high) {
  std::optional<Whole> a = wholeOf(low), b = wholeOf(high);
  if (!a || !b || a->terms.empty() || a->terms.size() != b->terms.size() ||
      a->constant != b->constant || a->terms[0].second < 0)
    return {};
  Value sum;
  Interval range{a->constant, a->constant};
  for (auto [first, second] : llvm::zip_equal(a->terms, b->terms)) {
    const auto &[field, sign] = first;
    range = range + field.range() * sign;
    if (sign != second.second || field.width != second.first.width ||
        field.isSigned != second.first.isSigned ||
        !range.within(-limitOf(type), limitOf(type)))
      return {};
    Value next = ofFields(field, second.first, sum ? 0 : a->constant);
    if (!next)
      return {};
    sum = !sum       ? next
          : sign > 0 ? out.make<arith::AddFOp>(sum, next)
                     : out.make<arith::SubFOp>(sum, next);
  }
  return sum;
}

/// For two f32 that the type holds exactly.
Value Pairing::ofWide(Value low, Value high) {
  if (Value wholes = ofWholes(low, high))
    return wholes;
  if (FloatAttr known; low == high && matchPattern(low, m_Constant(&known))) {
    auto narrow = FloatAttr::get(type, known.getValueAsDouble());
    return narrow.getValueAsDouble() == known.getValueAsDouble()
               ? out.constant(DenseElementsAttr::get(pair, Attribute(narrow)))
               : Value();
  }
  auto first = low.getDefiningOp<arith::ExtFOp>(),
       second = high.getDefiningOp<arith::ExtFOp>();
  if (!first || !second || first.getIn().getType() != second.getIn().getType())
    return {};
  Type from = first.getIn().getType();
  if (!isFloat8(from))
    return from == type ? ofNarrow(first.getIn(), second.getIn()) : Value();
  auto byteOf = [&](arith::ExtFOp widen) {
    return fieldOf(
        out.make<arith::BitcastOp>(out.builder.getI8Type(), widen.getIn()));
  };
  Field a = byteOf(first), b = byteOf(second);
  return a.width == 8 && b.width == 8
             ? widenFloat8(out, bytesOf(a, b), from, pair)
             : Value();
}

/// f32 has over twice the digits of the type, so an operation that it takes and
/// then rounds is that of the type.
Value Pairing::ofNarrow(Value low, Value high) {
  if (Value wholes = ofWholes(low, high))
    return wholes;
  auto first = low.getDefiningOp<arith::TruncFOp>(),
       second = high.getDefiningOp<arith::TruncFOp>();
  if (!first || !second || !first.getIn().getType().isF32() ||
      !second.getIn().getType().isF32())
    return out.vectorOf({low, high});
  if (Value exact = ofWide(first.getIn(), second.getIn()))
    return exact;
  Operation *a = first.getIn().getDefiningOp(),
            *b = second.getIn().getDefiningOp();
  if (llvm::isa_and_nonnull<arith::AddFOp, arith::SubFOp, arith::MulFOp>(a) &&
      b && a->getName() == b->getName()) {
    Value lhs = ofWide(a->getOperand(0), b->getOperand(0)),
          rhs = ofWide(a->getOperand(1), b->getOperand(1));
    if (lhs && rhs)
      return out.intern(out.builder.create(
          out.loc, a->getName().getIdentifier(), {lhs, rhs}, pair));
    // A code times a scale is exact in f32, so with an offset it is one FMA.
    auto x = a->getOperand(0).getDefiningOp<arith::MulFOp>(),
         y = b->getOperand(0).getDefiningOp<arith::MulFOp>();
    if (isa<arith::AddFOp>(a) && rhs && x && y) {
      Value codes = ofWholes(x.getLhs(), y.getLhs()),
            scales = ofWide(x.getRhs(), y.getRhs());
      if (codes && scales)
        return out.make<math::FmaOp>(codes, scales, rhs);
    }
  }
  return out.vectorOf({low, high});
}

Value tile::computePair(BlockEmitter &out, Value low, Value high) {
  return reinterpret(out, Pairing(out, low.getType()).ofNarrow(low, high),
                     out.builder.getI32Type());
}
