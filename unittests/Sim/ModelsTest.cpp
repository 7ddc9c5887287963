// The warp and tensor core instructions. Kernels place operands by the formulas
// of the PTX ISA, and results are compared with plain sums.

#include "Harness.h"

#include "kb/Support/FloatFormat.h"

using namespace kb;
using namespace kb::test;

template <typename E> static uint64_t word(E value) {
  return static_cast<uint64_t>(value);
}
static uint64_t bitsOf(float value) { return std::bit_cast<uint32_t>(value); }
static float floatOf(uint64_t bits) {
  return std::bit_cast<float>(static_cast<uint32_t>(bits));
}

// Small integers, which every format holds and sums exactly.
static float a(size_t m, size_t k) {
  return static_cast<float>((m * m + 7 * k + m * k) % 23) - 11;
}
static float b(size_t k, size_t n) {
  return static_cast<float>((k * k + 3 * n + n * k) % 29) - 14;
}
static float c(size_t m, size_t n) { return static_cast<float>(100 * m + n); }
static float d(size_t m, size_t n, size_t depth) {
  float sum = c(m, n);
  for (size_t k = 0; k < depth; ++k)
    sum += a(m, k) * b(k, n);
  return sum;
}

static uint16_t narrow(SimMmaType type, float value) {
  return type == SimMmaType::F16 ? kF16.encode(value) : kBF16.encode(value);
}

TEST_F(Sim, ShufflesVotesAndSums) {
  std::map<uint32_t, Words> got;
  EXPECT_EQ(run([&](const Lane &t) {
              for (SimShuffle kind : {SimShuffle::Butterfly, SimShuffle::Up,
                                      SimShuffle::Down, SimShuffle::Index})
                got[t.id].push_back(
                    t.run(I::Shuffle, {word(kind), 100 + t.id, 35})[0]);
              got[t.id].push_back(t.run(I::Ballot, {t.id % 4 == 1})[0]);
              got[t.id].push_back(t.run(I::WarpSum, {0xffffffffU - t.id})[0]);
            }),
            "");
  EXPECT_EQ(got[2], (Words{101, 102, 105, 103, 0x22222222, uint32_t(-528)}));
  EXPECT_EQ(got[29], (Words{130, 126, 129, 103, 0x22222222, uint32_t(-528)}));
}

TEST_F(Sim, LoadsMatrices) {
  uint32_t store = site(Access::Store, 2, -1, /*isShared=*/true);
  std::array<uint64_t, 12> plain = {}, transposed = {};
  EXPECT_EQ(run([&](const Lane &t) {
              // Element (row, column) holds 0xRRCC.
              for (uint64_t column = 0; column < 8; ++column)
                t.at<uint16_t>(store, shared(48UL * t.id + 2 * column)) =
                    t.id << 8 | column;
              auto first = t.run(I::LoadMatrix, {shared(48UL * t.id), 4, 0});
              auto second = t.run(I::LoadMatrix,
                                  {t.id < 16 ? shared(48UL * t.id) : 1, 2, 1});
              if (t.id == 14)
                plain = first, transposed = second;
            }),
            "");
  EXPECT_EQ(Words(plain.begin(), plain.begin() + 4),
            (Words{0x03050304, 0x0b050b04, 0x13051304, 0x1b051b04}));
  EXPECT_EQ(Words(transposed.begin(), transposed.begin() + 2),
            (Words{0x05030403, 0x0d030c03}));
  EXPECT_TRUE(mentions(run([](const Lane &t) {
                         t.run(I::LoadMatrix, {shared(8UL * t.id), 1, 0});
                       }),
                       "thread 1, at site0: misaligned"));
  kernel.threads = 31;
  EXPECT_TRUE(mentions(
      run([](const Lane &t) { t.run(I::LoadMatrix, {shared(0), 1, 0}); }),
      "needs all of 32 threads"));
}

TEST_F(Sim, MultipliesFragments) {
  for (SimMmaType type :
       {SimMmaType::F16, SimMmaType::BF16, SimMmaType::TF32}) {
    bool tf32 = type == SimMmaType::TF32;
    int right = 0;
    EXPECT_EQ(
        run([&](const Lane &t) {
          size_t group = t.id / 4, place = t.id % 4;
          auto fragment = [&](auto element, size_t half) -> uint64_t {
            if (tf32) // The low 13 bits must not count.
              return bitsOf(element(place + 4 * half)) | 0x1fff;
            size_t k = 2 * place + 8 * half;
            return narrow(type, element(k)) | word(narrow(type, element(k + 1)))
                                                  << 16;
          };
          std::array<uint64_t, 12> words = {word(type)};
          for (size_t i = 0; i < 4; ++i) {
            words[1 + i] = fragment(
                [&](size_t k) { return a(group + i % 2 * 8, k); }, i / 2);
            words[5 + i % 2] =
                fragment([&](size_t k) { return b(k, group); }, i % 2);
            words[7 + i] = bitsOf(c(group + i / 2 * 8, 2 * place + i % 2));
          }
          words = t.run(I::Mma, words);
          for (size_t i = 0; i < 4; ++i)
            right += floatOf(words[i]) ==
                     d(group + i / 2 * 8, 2 * place + i % 2, tf32 ? 8 : 16);
        }),
        "");
    EXPECT_EQ(right, 16 * 8);
  }
}

namespace {
/// The ISA's canonical layouts of 16-bit elements, where T is 8.
struct Layout {
  uint64_t start;
  /// The descriptor's swizzle field: none, 128, 64 or 32 bytes.
  uint64_t mode;
  bool mnMajor;
  static constexpr uint64_t kLbo = 2048, kSbo = 1024;
  // Distinct offsets, with room for 128 values of x.
  uint64_t lbo() const { return mode == 0 ? 128 : kLbo; }

  uint64_t descriptor() const {
    return mode << 62 | kSbo >> 4 << 32 | lbo() >> 4 << 16 | start >> 4;
  }
  uint64_t address(uint64_t x, uint64_t k) const {
    uint64_t chunks = mode == 0 ? 1 : 16 >> mode, line = 16 * chunks,
             at = start;
    if (!mnMajor)
      at += x % 8 * line + x / 8 * kSbo + k % 8 * 2 +
            k / 8 * (mode == 0 ? lbo() : 16);
    else if (mode == 0)
      at += x % 8 * 2 + x / 8 * kSbo + k % 8 * line + k / 8 * lbo();
    else
      at += x % (8 * chunks) * 2 + x / (8 * chunks) * lbo() + k % 8 * line +
            k / 8 * kSbo;
    return at ^ at / 128 % chunks * 16;
  }
};

class WarpGroups : public Sim {
protected:
  static constexpr size_t kColumns = 120;
  using Sums = std::array<uint64_t, 6 + kColumns / 2>;

  WarpGroups() {
    kernel.threads = 128;
    kernel.sharedBytes = 32768;
  }
  static size_t rowOf(const Lane &t, size_t i) {
    return t.id / 32 * 16 + t.id % 32 / 4 + i / 2 % 2 * 8;
  }
  static size_t columnOf(const Lane &t, size_t i) {
    return i / 4 * 8 + t.id % 4 * 2 + i % 2;
  }

  static Sums multiply(const Lane &t, SimMmaType type, Layout left,
                       Layout right) {
    Sums words = {word(type),    kColumns,          left.mnMajor,
                  right.mnMajor, left.descriptor(), right.descriptor()};
    for (size_t i = 0; i < kColumns / 2; ++i)
      words[6 + i] = bitsOf(c(rowOf(t, i), columnOf(t, i)));
    sim::instructionHook(&t.thread, word(I::WarpGroupMma), 0, words.data());
    t.run(I::WarpGroupCommit);
    return words;
  }
};
} // namespace

TEST_F(WarpGroups, MultiplyInEveryLayout) {
  uint32_t store = site(Access::Store, 2, -1, /*isShared=*/true);
  for (uint64_t variant = 0; variant < 16; ++variant) {
    Layout left = {shared(0), variant / 4, variant % 2 == 1};
    Layout right = {shared(16384), variant / 4, variant / 2 % 2 == 1};
    if (left.mode == 1 && !left.mnMajor)
      left.start += 32; // The second slice of k in a row of 128 bytes.
    SimMmaType type = variant % 3 == 0 ? SimMmaType::BF16 : SimMmaType::F16;
    size_t matches = 0;
    EXPECT_EQ(run([&](const Lane &t) {
                for (size_t k = 0; k < 16; ++k) {
                  t.at<uint16_t>(store, left.address(t.id % 64, k)) =
                      narrow(type, a(t.id % 64, k));
                  t.at<uint16_t>(store, right.address(t.id, k)) =
                      narrow(type, b(k, t.id));
                }
                t.barrier();
                Sums sums = multiply(t, type, left, right);
                t.run(I::WarpGroupWait, {0});
                for (size_t i = 0; i < kColumns / 2; ++i)
                  matches +=
                      floatOf(sums[i]) == d(rowOf(t, i), columnOf(t, i), 16);
              }),
              "");
    EXPECT_EQ(matches, 64 * kColumns) << "variant " << variant;
  }
}

TEST_F(WarpGroups, OperandsMustNotChangeBeforeTheWait) {
  auto overwrite = [&](uint64_t keep, bool waitsAtEnd) {
    return run([&](const Lane &t) {
      multiply(t, SimMmaType::F16, {shared(0), 1, false},
               {shared(0), 1, false});
      t.run(I::WarpGroupWait, {keep});
      if (t.id == 0)
        t.sharedWord(4) = 0;
      if (waitsAtEnd)
        t.run(I::WarpGroupWait, {0});
    });
  };
  EXPECT_EQ(overwrite(0, true), "");
  EXPECT_TRUE(mentions(overwrite(1, true), "offset 16 changed"));
  EXPECT_TRUE(mentions(overwrite(1, false), "without waiting for a wgmma"));
}
