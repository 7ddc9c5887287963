// Runs the two exports of model.mlir, and compares their results with plain
// loops.

#include "Gpu.h"
#include "kbx_keep.h"
#include "kbx_layer.h"

#include <array>
#include <cstdio>
#include <random>

static void require(kbx_status status, const char *(*lastError)()) {
  if (status != KBX_OK)
    throw std::runtime_error(lastError());
}

static bool report(const char *name, bool isRight) {
  std::printf("%s: %s\n", name, isRight ? "right" : "WRONG");
  return isRight;
}

/// -1, 0 or 1, so that every sum is exact in f16.
static std::vector<int> draw(size_t count, unsigned seed) {
  std::mt19937 random(seed);
  std::vector<int> values(count);
  for (int &value : values)
    value = static_cast<int>(random() % 3) - 1;
  return values;
}

static std::vector<uint16_t> toHalves(const std::vector<int> &values) {
  constexpr std::array<uint16_t, 3> kBits = {0xbc00, 0, 0x3c00};
  std::vector<uint16_t> halves(values.size());
  for (size_t i = 0; i < values.size(); ++i)
    halves[i] = kBits[values[i] + 1];
  return halves;
}

static bool runLayer(kbx_layer_program *layer) {
  size_t m = kbx_layer_buffers[0].shape[0], k = kbx_layer_buffers[1].shape[0],
         n = kbx_layer_buffers[1].shape[1];
  std::vector<int> x = draw(m * k, 1), w = draw(k * n, 2);
  std::vector<float> expected(m * n);
  std::array<void *, KBX_LAYER_NUM_BUFFERS> pointers = {
      toGpu(toHalves(x)), toGpu(toHalves(w)), toGpu(expected)};
  // The first run also clips the weights.
  for (int run = 0; run < 2; ++run)
    require(kbx_layer_run(layer, pointers.data(), kDefaultStream),
            kbx_layer_last_error);
  require(kbx_layer_finish(layer, kDefaultStream), kbx_layer_last_error);

  for (size_t i = 0; i < m * n; ++i)
    for (size_t j = 0; j < k; ++j)
      if (w[j * n + i % n] > 0)
        expected[i] += static_cast<float>(x[i / n * k + j]);
  return report("layer", fromGpu<float>(pointers[2], m * n) == expected);
}

static bool runKeep(kbx_keep_program *keep) {
  size_t size = kbx_keep_buffers[0].shape[0];
  std::vector<float> x, expected;
  std::vector<uint8_t> wanted;
  for (int drawn : draw(size, 3)) {
    x.push_back(static_cast<float>(x.size()));
    wanted.push_back(drawn > 0);
    if (drawn > 0)
      expected.push_back(x.back());
  }
  std::array<void *, KBX_KEEP_NUM_BUFFERS> pointers = {
      toGpu(x), toGpu(wanted), toGpu(std::vector<float>(size)),
      toGpu(std::vector<uint64_t>(1))};
  require(kbx_keep_run(keep, pointers.data(), kDefaultStream),
          kbx_keep_last_error);
  require(kbx_keep_finish(keep, kDefaultStream), kbx_keep_last_error);

  uint64_t count = fromGpu<uint64_t>(pointers[3], 1)[0];
  return report("keep", count == expected.size() &&
                            fromGpu<float>(pointers[2], count) == expected);
}

/// Gives 0 if both results are right, 1 if one is wrong, and 2 if they could
/// not run.
int main() {
  kbx_layer_program *layer = nullptr;
  kbx_keep_program *keep = nullptr;
  int status = 2;
  try {
    require(kbx_layer_load(0, nullptr, &layer), kbx_layer_last_error);
    require(kbx_keep_load(0, nullptr, &keep), kbx_keep_last_error);
    useFirstGpu();
    bool layerIsRight = runLayer(layer);
    status = runKeep(keep) && layerIsRight ? 0 : 1;
  } catch (const std::exception &error) {
    std::fprintf(stderr, "error: %s\n", error.what());
  }
  kbx_keep_destroy(keep);
  kbx_layer_destroy(layer);
  return status;
}
