// Plain data as bytes: saved Programs, and all that goes to a tuning worker.
//
// A number is signed LEB128, and a double is its bits. A string, a list or an
// optional is its length, then its items. A structure is the fields that
// `fieldsOf` ties, and an enumeration must say what `lastOf` it is. Declare
// both in the type's namespace:
//
//   auto fieldsOf(MaybeConst<Launch> auto &x) {
//     return std::tie(x.kernel, x.operands, x.setUp);
//   }
//
// `toBytes(Launch{3, {0, 1}, false})` is then 03 02 00 01 00.

#ifndef KB_PROGRAM_BYTES_H
#define KB_PROGRAM_BYTES_H

#include "kb/Program/Program.h"

#include "llvm/Support/LEB128.h"

#include <bit>
#include <concepts>
#include <tuple>

namespace kb {

template <typename T, typename U>
concept MaybeConst = std::same_as<std::remove_const_t<T>, U>;

/// A field that the bytes hold only from `version` of their format on.
template <typename T> struct Since {
  uint32_t version;
  T &field;
};

// Saved Programs hold these, so a change needs a new version of their format.
auto fieldsOf(MaybeConst<TensorSpec> auto &x) {
  return std::tie(x.dtype, x.shape, x.strides, x.offset);
}
auto fieldsOf(MaybeConst<Formula::Term> auto &x) {
  return std::tie(x.factor, x.sizes);
}
auto fieldsOf(MaybeConst<Formula> auto &x) { return std::tie(x.terms); }
auto fieldsOf(MaybeConst<ProgramBuffer> auto &x) {
  return std::tuple_cat(
      std::tie(x.role, x.name, x.spec, x.countBuffer, x.countAxis,
               x.workspaceOffset, x.constant, x.replaces),
      std::tuple(Since{3, x.shape}, Since{3, x.strides}, Since{3, x.padded}));
}
constexpr auto lastOf(DType) { return kLastDType; }
constexpr auto lastOf(ProgramBuffer::Role) {
  return ProgramBuffer::Role::Temporary;
}

namespace detail {

template <typename T>
concept List = requires(T list) { list.emplace_back(); };
template <typename T>
concept Optional = std::same_as<T, std::optional<typename T::value_type>>;
/// Held as its saved form, which is validated when it is read; empty for null.
using SharedProgram = std::shared_ptr<const Program>;

template <typename T> void writeBytes(std::string &out, const Since<T> &added);

template <typename T> void writeBytes(std::string &out, const T &value) {
  if constexpr (std::is_integral_v<T> || std::is_enum_v<T>) {
    std::array<uint8_t, 10> bytes;
    unsigned length =
        llvm::encodeSLEB128(static_cast<int64_t>(value), bytes.data());
    out.append(bytes.begin(), bytes.begin() + length);
  } else if constexpr (std::same_as<T, double>) {
    writeBytes(out, std::bit_cast<int64_t>(value));
  } else if constexpr (std::same_as<T, std::string>) {
    writeBytes(out, value.size());
    out += value;
  } else if constexpr (std::same_as<T, SharedProgram>) {
    writeBytes(out, value ? serialize(*value) : std::string());
  } else if constexpr (Optional<T>) {
    writeBytes(out, value.has_value());
    if (value)
      writeBytes(out, *value);
  } else if constexpr (List<T>) {
    writeBytes(out, value.size());
    for (const auto &item : value)
      writeBytes(out, item);
  } else {
    std::apply([&](const auto &...field) { (writeBytes(out, field), ...); },
               fieldsOf(value));
  }
}

template <typename T> void writeBytes(std::string &out, const Since<T> &added) {
  writeBytes(out, added.field);
}

/// After the first value that is cut off or out of range, reads give zeros.
class ByteReader {
public:
  ByteReader(StringRef bytes, uint32_t version)
      : rest(bytes), version(version) {}
  bool tookAll() const { return !failed && rest.empty(); }

  template <typename T> void read(T &value) {
    if constexpr (std::is_enum_v<T>) {
      value = static_cast<T>(number(0, static_cast<int64_t>(lastOf(T()))));
    } else if constexpr (std::is_arithmetic_v<T> && sizeof(T) == 8) {
      value = std::bit_cast<T>(number(INT64_MIN, INT64_MAX));
    } else if constexpr (std::is_integral_v<T>) {
      using Limits = std::numeric_limits<T>;
      value = static_cast<T>(number(Limits::min(), Limits::max()));
    } else if constexpr (std::same_as<T, std::string>) {
      value = string().str();
    } else if constexpr (std::same_as<T, SharedProgram>) {
      value = program();
    } else if constexpr (Optional<T>) {
      if (number(0, 1))
        read(value.emplace());
    } else if constexpr (List<T>) {
      for (size_t left = length(); left > 0 && !failed; --left)
        read(value.emplace_back());
    } else {
      std::apply([this](auto &&...field) { (this->read(field), ...); },
                 fieldsOf(value));
    }
  }
  template <typename T> void read(Since<T> &added) {
    if (version >= added.version)
      read(added.field);
  }

private:
  int64_t number(int64_t low, int64_t high) {
    unsigned size = 0;
    const char *error = nullptr;
    int64_t value = llvm::decodeSLEB128(rest.bytes_begin(), &size,
                                        rest.bytes_end(), &error);
    failed |= error != nullptr || value < low || value > high;
    if (failed)
      return 0;
    rest = rest.drop_front(size);
    return value;
  }

  /// Every item takes a byte at least, which bounds what a length may claim.
  size_t length() {
    auto size = static_cast<size_t>(number(0, INT64_MAX));
    failed |= size > rest.size();
    return failed ? 0 : size;
  }

  StringRef string() {
    size_t size = length();
    return std::exchange(rest, rest.drop_front(size)).take_front(size);
  }

  SharedProgram program() {
    StringRef saved = string();
    if (saved.empty())
      return nullptr;
    Program value;
    failed |= llvm::errorToBool(deserializeProgram(saved).moveInto(value));
    return std::make_shared<const Program>(std::move(value));
  }

  StringRef rest;
  uint32_t version;
  bool failed = false;
};

} // namespace detail

template <typename T> std::string toBytes(const T &value) {
  std::string out;
  detail::writeBytes(out, value);
  return out;
}

/// Nothing, unless `bytes` are exactly one `T`. The lists of a default `T` must
/// be empty.
template <typename T>
std::optional<T> fromBytes(StringRef bytes, uint32_t version = UINT32_MAX) {
  T value;
  detail::ByteReader reader(bytes, version);
  reader.read(value);
  return reader.tookAll() ? std::optional(std::move(value)) : std::nullopt;
}

} // namespace kb

#endif // KB_PROGRAM_BYTES_H
