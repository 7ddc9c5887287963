#include "Synthetic.h"

#include <cmath>

using namespace kb;
using namespace kb::test;

namespace {
enum Name : uint8_t {
  TileM,
  TileN,
  WarpsM,
  WarpsN,
  TileK,
  Stages,
  Split,
  Unit,
  CopyA,
  CopyB,
  Store,
  Looping,
  Hint
};
} // namespace

static Knob choice(const char *name, int count) {
  Knob knob = {name, Knob::Kind::Choice};
  for (int i = 0; i < count; ++i) {
    knob.values.push_back(i);
    knob.labels.emplace_back(1, static_cast<char>('a' + i));
  }
  return knob;
}

MatmulLikeSpace::MatmulLikeSpace(uint64_t seed) {
  constexpr Knob::Kind kSize = Knob::Kind::Size;
  knobList = {{"tm", kSize, {1, 2, 3, 4}},
              {"tn", kSize, {2, 3, 4, 6, 8, 16}},
              {"wm", kSize, {1, 2, 4}},
              {"wn", kSize, {1, 2, 4}},
              {"bk", kSize, {16, 32, 64, 128}},
              {"stages", kSize, {1, 2, 4}},
              {"split", kSize, {1, 2, 4}},
              choice("unit", 2),
              choice("a", 3),
              choice("b", 3),
              choice("c", 2),
              choice("looping", 2),
              choice("hint", 2)};
  std::mt19937_64 random(seed);
  auto size = [&](uint64_t most) { return double(24 + random() % most); };
  batch = seed % 3 == 0 ? 12 : 1024;
  m = size(230);
  n = size(230);
  k = size(seed % 3 == 0 ? 1000 : 200);
  actual = draw(random, 0.05);
  believed = draw(random, 0.08);
}

MatmulLikeSpace::Constants MatmulLikeSpace::draw(std::mt19937_64 &random,
                                                 double choiceSpread) const {
  auto around = [&](double centre, double spread) {
    double uniform = static_cast<double>(random() >> 11) * 0x1p-52 - 1;
    return centre * std::exp(1.7 * spread * uniform);
  };
  Constants constants = {around(0.6, 0.5), around(1, 0.5), around(0.3, 0.5),
                         around(12, 0.5)};
  for (const Knob &knob : knobList) {
    double spread = knob.name == "hint"               ? 0.002
                    : knob.kind == Knob::Kind::Choice ? choiceSpread
                                                      : 0.015;
    constants.factors.emplace_back();
    for (int value = 0; value <= knob.values.back(); ++value)
      constants.factors.back().push_back(around(1, spread));
  }
  return constants;
}

static double sharedBytes(const Config &c) {
  return 2.0 * c[Stages] * c[TileK] *
         (16 * c[TileM] * c[WarpsM] + 8 * c[TileN] * c[WarpsN]);
}

const char *MatmulLikeSpace::whyIllegal(const Config &c) const {
  if (c[TileM] * c[TileN] > 32 || c[WarpsM] * c[WarpsN] > 8 ||
      sharedBytes(c) > 200e3)
    return "too large";
  if (c[Unit] == 1 && (c[WarpsM] != 4 || c[CopyA] != 2 || c[CopyB] != 2))
    return "the second unit needs four warps and its own copies";
  if (c[Unit] == 0 && (c[CopyA] == 2 || c[CopyB] == 2))
    return "those copies need the second unit";
  if ((c[Stages] == 1) != (c[TileK] * c[Split] >= k) ||
      (c[Split] > 1 && (batch > 100 || c[Looping])))
    return "pointless";
  return nullptr;
}

/// Skips most of the illegal combinations, which only saves time.
void MatmulLikeSpace::forEachCandidate(const Values &values,
                                       Visitor visit) const {
  Values first = values;
  Values second = values;
  first[Unit] = {0};
  first[CopyA] = first[CopyB] = {0, 1};
  second[Unit] = {1};
  second[CopyA] = second[CopyB] = {2};
  KnobSpace::forEachCandidate(first, visit);
  KnobSpace::forEachCandidate(second, visit);
}

double MatmulLikeSpace::timeBy(const Constants &with, const Config &c) const {
  double rows = 16 * c[TileM] * c[WarpsM];
  double columns = 8 * c[TileN] * c[WarpsN];
  double tilesM = std::ceil(m / rows);
  double tilesN = std::ceil(n / columns);
  double steps = std::ceil(k / c[Split] / c[TileK]);
  double blocks = batch * tilesM * tilesN * c[Split];
  double warps = c[WarpsM] * c[WarpsN];
  double resident =
      std::floor(std::min({32.0, 228e3 / (sharedBytes(c) + 1024),
                           2048 / (warps * (40 + 4 * c[TileM] * c[TileN]))}));
  double waves = std::ceil(blocks / 132 / resident);

  double reloaded = m * k * (tilesN - 1) + k * n * (tilesM - 1);
  double memory =
      2 * batch * (m * k + k * n + m * n + with.reload * reloaded) / 2.9e6;
  memory *= 1 + 0.15 * std::exp(-resident * warps / with.occupancy * 2);
  double perStep = c[TileM] * c[TileN] * (c[Unit] ? 0.5 : 1) +
                   (c[Unit] ? 1 : 2) * (c[TileM] + 0.5 * c[TileN]);
  double issue = with.issue * std::ceil(blocks / 132) * warps *
                 (steps * (c[TileK] / 16.0 * perStep + 6) + 60) / 1750;
  double latency = with.latency * waves * (c[Looping] ? 0.7 : 1) *
                   (1 + steps / c[Stages] + 0.5 * (c[Split] > 1));
  double us = 1.5 + std::cbrt(std::pow(memory, 3) + std::pow(issue, 3) +
                              std::pow(latency, 3));
  for (auto [factors, value] : llvm::zip_equal(with.factors, c))
    us *= factors[value];
  return us;
}

/// Adds what no model could learn: up to 3% that depends on the whole tile, and
/// a spill in one tile of twelve.
double MatmulLikeSpace::trueUs(const Config &config) const {
  uint64_t hash = static_cast<uint64_t>(m * n);
  for (int value : ArrayRef(config).take_front(Looping))
    hash = (hash ^ (hash >> 29) ^ value) * 0x9e3779b97f4a7c15;
  return timeBy(actual, config) * (1 + 0.03 * double(hash >> 54) / 1024) *
         ((hash >> 32) % 12 == 0 ? 1.4 : 1);
}
