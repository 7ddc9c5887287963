#include "Picker.h"
#include "Synthetic.h"

#include <set>

using namespace kb;
using namespace kb::test;
using namespace kb::tune;

/// The true time of the config that measured best, with 15 picks under way at
/// once and 0.5% of noise.
static double searchedUs(const MatmulLikeSpace &space, const ConfigTable &table,
                         Strategy strategy, int trials) {
  auto picker = Picker::create(strategy, table, {}, /*seed=*/1);
  std::mt19937_64 random(7);
  std::normal_distribution<double> noise(1, 0.005);
  std::deque<size_t> underWay;
  std::pair<double, double> best = {1e30, 0};
  for (int done = 0; done < trials; ++done) {
    while (underWay.size() < 15)
      underWay.push_back(picker->next().value());
    double us = space.trueUs(table[underWay.front()]);
    double measured = us * noise(random);
    picker->observe(underWay.front(), measured);
    underWay.pop_front();
    best = std::min(best, {measured, us});
  }
  return best.second;
}

TEST(Picker, GuidedSearchNearsTheOptimumAndBeatsBothBaselines) {
  constexpr int kShapes = 8;
  constexpr int kTrials = 110;
  std::map<Strategy, double> loss;
  for (int seed = 0; seed < kShapes; ++seed) {
    MatmulLikeSpace space(seed);
    ConfigTable table(space, must(space.enumerate()));
    ASSERT_GT(table.size(), 5000U);
    double optimum = 1e30;
    for (size_t i = 0; i < table.size(); ++i)
      optimum = std::min(optimum, space.trueUs(table[i]));
    for (Strategy strategy :
         {Strategy::Guided, Strategy::Random, Strategy::Exhaustive})
      loss[strategy] +=
          std::log(searchedUs(space, table, strategy, kTrials) / optimum) /
          kShapes;
  }
  EXPECT_LT(loss[Strategy::Guided], 0.025);
  EXPECT_LT(loss[Strategy::Guided], loss[Strategy::Random] / 3);
  EXPECT_LT(loss[Strategy::Guided], loss[Strategy::Exhaustive] / 3);
}

TEST(Picker, EveryStrategyOffersEachConfigOnceWithTheOpenersFirst) {
  LineSpace space(170);
  ConfigTable table(space, must(space.enumerate()));
  for (Strategy strategy :
       {Strategy::Guided, Strategy::Random, Strategy::Exhaustive}) {
    auto picker = Picker::create(strategy, table, {9, 0, 4, 9}, 0);
    std::vector<size_t> order;
    while (std::optional<size_t> index = picker->next()) {
      order.push_back(*index);
      picker->observe(*index, *index % 3 ? 5.0 : INFINITY);
    }
    ASSERT_EQ(order.size(), 170U);
    EXPECT_EQ(std::set<size_t>(order.begin(), order.end()).size(), 170U);
    order.resize(3);
    EXPECT_EQ(order, (std::vector<size_t>{0, 9, 4}));
  }
}

TEST(Picker, GoesOnWhenEveryCandidateFails) {
  LineSpace space(30);
  ConfigTable table(space, must(space.enumerate()));
  auto picker = Picker::create(Strategy::Guided, table, {}, 0);
  int offered = 0;
  for (; std::optional<size_t> index = picker->next(); ++offered)
    picker->observe(*index, INFINITY);
  EXPECT_EQ(offered, 30);
}

TEST(ConfigTable, AnotherKernelsConfigMapsToTheNearestLegalOne) {
  LineSpace space(8);
  ConfigTable table(space, must(space.enumerate()));
  EXPECT_EQ(table[table.nearestTo("n=5")][0], 5);
  EXPECT_EQ(table[table.nearestTo("n=64,other=3")][0], 8);
  EXPECT_EQ(table.nearestTo("not a config"), 0U);
}

TEST(ConfigTable, NeighboursReachAChoiceThatNeedsOtherKnobsToChange) {
  MatmulLikeSpace space(1);
  ConfigTable table(space, must(space.enumerate()));
  size_t from = table.nearestTo("unit=a,wm=4,a=a,b=a");
  ASSERT_TRUE(StringRef(space.format(table[from])).contains("unit=a"));
  EXPECT_TRUE(llvm::any_of(table.neighboursOf(from), [&](size_t index) {
    return StringRef(space.format(table[index])).contains("unit=b");
  }));
}
