// The functions that host objects may call. They are listed, not looked up in
// the process, because a static link keeps and exports only what is named.

#include "Loader.h"

#include "kb/Program/SimPrint.h"
#include "kb/Support/FloatFormat.h"

#include "llvm/ADT/StringMap.h"

#include <charconv>
#include <cmath>
#include <cstdio>
#include <cstring>

using namespace kb;
using namespace kb::sim;

// The compiler's builtins pass a 16-bit float in the low bits of a vector
// register. A `float` with those low bits travels the same way, and needs no
// support for _Float16 or __bf16 from the compiler that builds kb.
static float inRegister(uint16_t bits) {
  return std::bit_cast<float>(static_cast<uint32_t>(bits));
}
static uint16_t fromRegister(float value) {
  return static_cast<uint16_t>(std::bit_cast<uint32_t>(value));
}

template <typename T, FloatFormat Format> static float narrow(T value) {
  return inRegister(Format.encode(value));
}
/// The host also moves a bf16 by way of f32, so a NaN must keep its bits.
static float narrowToBfloat(float value) {
  auto bits = std::bit_cast<uint32_t>(value);
  return inRegister((bits & 0xffff) == 0 ? bits >> 16 : kBF16.encode(value));
}
template <typename T, FloatFormat Format> static T widen(float value) {
  return Format.decode(fromRegister(value));
}

template <typename T> static T integerPower(T base, int exponent) {
  return static_cast<T>(std::pow(static_cast<double>(base), exponent));
}
template <typename T> static T quotient(T a, T b) { return a / b; }
template <typename T> static T modulus(T a, T b) { return a % b; }

/// No thread gives way to another within a line.
static void print(SimPiece piece, uint64_t bits) {
  thread_local std::string line;
  char text[32] = {};
  if (piece == SimPiece::Text)
    std::memcpy(text, &bits, sizeof bits);
  else if (piece == SimPiece::Integer)
    std::to_chars(text, std::end(text), static_cast<int64_t>(bits));
  else if (piece == SimPiece::Float)
    std::to_chars(text, std::end(text),
                  static_cast<float>(std::bit_cast<double>(bits)));
  else if (piece == SimPiece::Double)
    std::to_chars(text, std::end(text), std::bit_cast<double>(bits));
  line += text;
  if (piece == SimPiece::End)
    std::fputs((std::exchange(line, "") + "\n").c_str(), stderr);
}

using SymbolTable = llvm::StringMap<uint64_t>;

/// Naming `F` picks one of a function's overloads.
template <typename F>
static void define(SymbolTable &table, StringRef name, F *function) {
  table[name] = reinterpret_cast<uint64_t>(function);
}

static void defineMath(SymbolTable &table) {
  // clang-format off
#define KB_UNARY(name)                                                         \
  define<double(double)>(table, #name, ::name);                                \
  define(table, #name "f", ::name##f);
#define KB_BINARY(name)                                                        \
  define<double(double, double)>(table, #name, ::name);                        \
  define(table, #name "f", ::name##f);
  KB_UNARY(acos) KB_UNARY(acosh) KB_UNARY(asin) KB_UNARY(asinh) KB_UNARY(atan)
  KB_UNARY(atanh) KB_UNARY(cbrt) KB_UNARY(ceil) KB_UNARY(cos) KB_UNARY(cosh)
  KB_UNARY(erf) KB_UNARY(erfc) KB_UNARY(exp) KB_UNARY(exp10) KB_UNARY(exp2)
  KB_UNARY(expm1) KB_UNARY(fabs) KB_UNARY(floor) KB_UNARY(lgamma) KB_UNARY(log)
  KB_UNARY(log10) KB_UNARY(log1p) KB_UNARY(log2) KB_UNARY(nearbyint)
  KB_UNARY(rint) KB_UNARY(round) KB_UNARY(roundeven) KB_UNARY(sin)
  KB_UNARY(sinh) KB_UNARY(sqrt) KB_UNARY(tan) KB_UNARY(tanh) KB_UNARY(tgamma)
  KB_UNARY(trunc)
  KB_BINARY(atan2) KB_BINARY(copysign) KB_BINARY(fdim) KB_BINARY(fmax)
  KB_BINARY(fmin) KB_BINARY(fmod) KB_BINARY(hypot) KB_BINARY(nextafter)
  KB_BINARY(pow) KB_BINARY(remainder)
#undef KB_UNARY
#undef KB_BINARY
  define<double(double, double, double)>(table, "fma", ::fma);
  // clang-format on
  define(table, "fmaf", ::fmaf);
  define<double(double, int)>(table, "ldexp", ::ldexp);
  define(table, "ldexpf", ::ldexpf);
  define<double(double, int *)>(table, "frexp", ::frexp);
  define(table, "frexpf", ::frexpf);
  define(table, "sincos", ::sincos);
  define(table, "sincosf", ::sincosf);
}

static void defineCompilerBuiltins(SymbolTable &table) {
  define(table, "__truncsfhf2", narrow<float, kF16>);
  define(table, "__truncdfhf2", narrow<double, kF16>);
  define(table, "__truncsfbf2", narrowToBfloat);
  define(table, "__truncdfbf2", narrow<double, kBF16>);
  define(table, "__extendhfsf2", widen<float, kF16>);
  define(table, "__extendhfdf2", widen<double, kF16>);
  define(table, "__extendbfsf2", widen<float, kBF16>);
  define(table, "__floatdibf", narrow<int64_t, kBF16>);
  define(table, "__floatundibf", narrow<uint64_t, kBF16>);
  define(table, "__powisf2", integerPower<float>);
  define(table, "__powidf2", integerPower<double>);
  define(table, "__divti3", quotient<__int128_t>);
  define(table, "__udivti3", quotient<__uint128_t>);
  define(table, "__modti3", modulus<__int128_t>);
  define(table, "__umodti3", modulus<__uint128_t>);
}

uint64_t sim::findBuiltin(StringRef name) {
  static const SymbolTable symbols = [] {
    SymbolTable table;
    define(table, kSimAccessHook, accessHook);
    define(table, kSimInstructionHook, instructionHook);
    define(table, kSimPrintHook, print);
    define(table, "memcpy", ::memcpy);
    define(table, "memmove", ::memmove);
    define(table, "memset", ::memset);
    define(table, "memcmp", ::memcmp);
    define(table, "bcmp", ::memcmp);
    defineMath(table);
    defineCompilerBuiltins(table);
    return table;
  }();
  return symbols.lookup(name);
}
