// Names a traced call. A tensor follows "-", and its dtype comes first where
// that changes. Any other argument follows "+":
//
//   addmm-f16-1024-256x768-768x1024t+beta=0.5
//   bmm-f16-12x512x64s64_2304_1-12x64x512
//
// "t" marks a dense tensor with its last two axes swapped, and "s" gives other
// strides. Where a name leaves anything out, it ends in a hash of the call.

#include "Operators.h"
#include "TraceCall.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/xxhash.h"

using namespace kb;
using namespace kb::reader;

static constexpr size_t kMaxNameLength = 110;

static std::string joined(ArrayRef<int64_t> numbers, StringRef separator) {
  return llvm::join(
      llvm::map_range(numbers, [](int64_t n) { return std::to_string(n); }),
      separator);
}

static std::string strideMark(const TensorSpec &spec) {
  if (spec.strides == rowMajorStrides(spec.shape))
    return "";
  if (size_t rank = spec.shape.size(); rank >= 2) {
    Shape swapped = spec.shape;
    std::swap(swapped[rank - 1], swapped[rank - 2]);
    Shape strides = rowMajorStrides(swapped);
    std::swap(strides[rank - 1], strides[rank - 2]);
    if (spec.strides == strides)
      return "t";
  }
  return "s" + joined(spec.strides, "_");
}

static std::string shortName(DType dtype) {
  StringRef name = toString(dtype);
  if (dtype == DType::Bool)
    return "b8";
  if (isFloat8(dtype))
    return dtype == DType::E4M3 ? "f8e4m3fn" : "f8e5m2";
  return (name.take_front(dtype == DType::BF16 ? 2 : 1) +
          name.drop_until(llvm::isDigit))
      .str();
}

static std::string valueText(const AttrValue &value) {
  if (const auto *integer = std::get_if<int64_t>(&value))
    return std::to_string(*integer);
  if (const auto *text = std::get_if<std::string>(&value))
    return *text;
  const auto *real = std::get_if<double>(&value);
  if (!real)
    return "None";
  std::string digits = formatElement(DType::F64, real);
  bool looksWhole = digits.find_first_not_of("-0123456789") == StringRef::npos;
  return looksWhole ? digits + ".0" : digits;
}

namespace {
struct NameBuilder {
  std::string name;
  std::optional<DType> dtype;

  void addTensor(const TensorSpec &spec) {
    if (std::exchange(dtype, spec.dtype) != spec.dtype)
      name += "-" + shortName(spec.dtype);
    name += "-" + (spec.shape.empty() ? "scalar" : joined(spec.shape, "x")) +
            strideMark(spec);
  }

  void add(const Argument &argument, StringRef lead) {
    if (argument.kind == Argument::Kind::Tensor) {
      name += lead.size() > 1 ? lead : "";
      addTensor(argument.spec);
    } else if (argument.kind == Argument::Kind::Value) {
      name += lead.str() + valueText(argument.value);
    } else {
      for (auto [place, item] : llvm::enumerate(argument.items))
        add(item, place == 0 ? lead : "_");
      // That tells [1] from 1, and [] from nothing.
      if (argument.items.size() < 2)
        name += argument.items.empty() ? lead.str() + "_" : "_";
    }
  }
};
} // namespace

std::string reader::nameCall(StringRef op, const TraceCall &call) {
  op = withoutDomain(op);
  op.consume_back(".default");
  NameBuilder builder{op.str()};
  for (const Argument &argument : call.positional)
    builder.add(argument, "+");
  for (const auto &[keyword, argument] : call.keywords)
    builder.add(argument, "+" + keyword + "=");

  std::string name = builder.name.substr(0, kMaxNameLength);
  llvm::erase_if(name, [](char c) {
    return !llvm::isAlnum(c) && !StringRef("_-+=.").contains(c);
  });
  if (name != builder.name)
    name += "@" + llvm::utohexstr(llvm::xxh3_64bits(builder.name) >> 32,
                                  /*LowerCase=*/true, /*Width=*/8);
  return name;
}
