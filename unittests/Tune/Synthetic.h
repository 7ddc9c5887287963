// Knob spaces whose true times are known, and other things that tests share.

#ifndef KB_UNITTESTS_TUNE_SYNTHETIC_H
#define KB_UNITTESTS_TUNE_SYNTHETIC_H

#include "kb/Compiler/Compiler.h"
#include "kb/Runtime/Device.h"

#include "llvm/Support/FileSystem.h"

#include <gtest/gtest.h>

#include <random>

namespace kb::test {

template <typename T> T must(Expected<T> value) {
  if (!value)
    throw std::runtime_error(takeFailure(value.takeError()).message);
  return std::move(*value);
}

inline std::string messageOf(Error error) {
  return error ? takeFailure(std::move(error)).message : "";
}

class TempFolder {
public:
  TempFolder() {
    EXPECT_FALSE(llvm::sys::fs::createUniqueDirectory("kb-tune-test", path));
  }
  ~TempFolder() { std::ignore = llvm::sys::fs::remove_directories(path); }
  std::string operator/(StringRef name) const {
    return (path + "/" + name).str();
  }

private:
  llvm::SmallString<64> path;
};

inline DeviceInfo fakeGpu() {
  return {"cuda:0", "Test GPU", "", "", 0, 0, must(Target::forArch("sm_90a"))};
}

/// One knob, `n`, from 1 to `count`, of which the model likes the smallest.
class LineSpace : public KnobSpace {
public:
  explicit LineSpace(int count) {
    knobList = {{"n"}};
    for (int n = 1; n <= count; ++n)
      knobList[0].values.push_back(n);
  }
  StringRef schedule() const override { return name; }
  int version() const override { return number; }
  const char *whyIllegal(const Config &config) const override {
    return config[0] > knobList[0].values.back() ? "too large" : nullptr;
  }
  double estimateUs(const Config &config) const override {
    return 10 + 0.01 * config[0];
  }
  std::vector<double> features() const override { return {feature}; }

  std::string name = "line";
  int number = 1;
  double feature = 0;
};

/// Like a batched matmul's: 13 knobs that depend on each other, ragged tiles,
/// whole waves, and a model that has the wrong constants and a bias for each
/// choice. `seed` draws the shape and the errors.
class MatmulLikeSpace : public KnobSpace {
public:
  explicit MatmulLikeSpace(uint64_t seed);

  StringRef schedule() const override { return "matmul-like"; }
  int version() const override { return 1; }
  const char *whyIllegal(const Config &config) const override;
  double estimateUs(const Config &config) const override {
    return timeBy(believed, config);
  }
  std::vector<double> features() const override { return {}; }
  double trueUs(const Config &config) const;

protected:
  void forEachCandidate(const Values &values, Visitor visit) const override;

private:
  struct Constants {
    double latency, issue, reload, occupancy;
    /// For each knob and each of its values, a factor on the time.
    std::vector<std::vector<double>> factors;
  };
  Constants draw(std::mt19937_64 &random, double choiceSpread) const;
  double timeBy(const Constants &constants, const Config &config) const;

  double batch, m, n, k;
  Constants actual, believed;
};

} // namespace kb::test

#endif // KB_UNITTESTS_TUNE_SYNTHETIC_H
