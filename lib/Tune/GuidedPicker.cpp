// The default strategy. It opens with a spread of the cost model's favourites.
// After that each pick is the most promising, by the corrected model, of a
// shortlist: the neighbours of the best, or a sample of the whole space.

#include "Picker.h"
#include "Surrogate.h"

using namespace kb;
using namespace kb::tune;

/// Configs that are taken before the measurements steer.
static constexpr size_t kOpening = 20;
static constexpr size_t kLeaders = 4;
static constexpr size_t kSampled = 384;
/// The best of each shortlist are on the next one too.
static constexpr size_t kCarried = 96;

namespace {
class GuidedPicker : public Picker {
public:
  GuidedPicker(const ConfigTable &table, uint64_t seed)
      : Picker(table.size()), table(table), surrogate(table), random(seed),
        gaps(table.size(), std::numeric_limits<float>::max()) {}

private:
  size_t pick() override;
  void learn(size_t index, double value) override {
    observations.push_back({index, value});
  }

  size_t pickUnlikeTheRest();
  void addNeighbours(std::vector<size_t> &shortlist, size_t index);
  void addNeighboursOfLeaders(std::vector<size_t> &shortlist, size_t leaders);
  void addSample(std::vector<size_t> &shortlist);
  void dropTaken(std::vector<size_t> &shortlist) const;
  std::vector<size_t> byPromise(std::vector<size_t> shortlist) const;

  const ConfigTable &table;
  Surrogate surrogate;
  std::mt19937_64 random;
  std::vector<Observation> observations;
  std::map<size_t, std::vector<size_t>> neighbours;
  std::vector<size_t> carried;
  /// Each config's distance to the nearest taken one, of which it is 0.
  std::vector<float> gaps;
  size_t picks = 0;
};
} // namespace

// The model is biased between families of configs, so its very best are often
// near copies of each other, from the wrong family.
size_t GuidedPicker::pickUnlikeTheRest() {
  // A step away from all others is worth 5% by the model, up to a point.
  constexpr float kStepWorth = 0.05F;
  constexpr float kFarEnough = 7;
  for (size_t index = 0; index < table.size(); ++index)
    if (taken[index] && gaps[index] > 0)
      for (auto [gap, distance] :
           llvm::zip_equal(gaps, table.distancesFrom(table[index])))
        gap = std::min(gap, distance);
  size_t best = 0;
  float bestMerit = -std::numeric_limits<float>::infinity();
  for (size_t index = 0; index < table.size(); ++index) {
    float merit = kStepWorth * std::min(gaps[index], kFarEnough) -
                  table.logEstimate(index);
    if (!taken[index] && merit > bestMerit) {
      best = index;
      bestMerit = merit;
    }
  }
  return best;
}

void GuidedPicker::addNeighbours(std::vector<size_t> &shortlist, size_t index) {
  auto [known, isNew] = neighbours.try_emplace(index);
  if (isNew)
    known->second = table.neighboursOf(index);
  llvm::append_range(shortlist, known->second);
}

void GuidedPicker::addNeighboursOfLeaders(std::vector<size_t> &shortlist,
                                          size_t leaders) {
  std::vector<Observation> best(std::min(leaders, observations.size()));
  std::partial_sort_copy(observations.begin(), observations.end(), best.begin(),
                         best.end(),
                         [](auto &a, auto &b) { return a.value < b.value; });
  for (const Observation &leader : best)
    addNeighbours(shortlist, leader.index);
}

/// The square of a uniform number favours the model's front ranks.
void GuidedPicker::addSample(std::vector<size_t> &shortlist) {
  std::uniform_real_distribution<double> uniform(0, 1);
  auto size = static_cast<double>(table.size());
  for (size_t i = 0; i < kSampled; ++i) {
    double rank = uniform(random);
    shortlist.push_back(
        std::min(table.size() - 1, static_cast<size_t>(rank * rank * size)));
  }
  // So that the list is never empty.
  shortlist.push_back(llvm::find(taken, false) - taken.begin());
}

void GuidedPicker::dropTaken(std::vector<size_t> &shortlist) const {
  llvm::erase_if(shortlist, [&](size_t index) { return taken[index]; });
  llvm::sort(shortlist);
  shortlist.erase(llvm::unique(shortlist), shortlist.end());
}

std::vector<size_t>
GuidedPicker::byPromise(std::vector<size_t> shortlist) const {
  std::vector<std::pair<float, size_t>> ranked;
  for (auto [promise, index] :
       llvm::zip_equal(surrogate.promise(shortlist), shortlist))
    ranked.emplace_back(-promise, index);
  llvm::sort(ranked);
  llvm::copy(llvm::make_second_range(ranked), shortlist.begin());
  return shortlist;
}

size_t GuidedPicker::pick() {
  constexpr size_t kFewestObservations = 3;
  size_t opening = std::min(kOpening, 2 * table.axes().size());
  if (observations.size() < kFewestObservations ||
      observations.size() + pending.size() < opening)
    return pickUnlikeTheRest();

  surrogate.fit(observations, pending, random);
  std::vector<size_t> shortlist;
  if (++picks % 2 == 0) {
    addNeighboursOfLeaders(shortlist, picks % 4 == 0 ? 1 : kLeaders);
    dropTaken(shortlist);
    if (!shortlist.empty())
      return byPromise(shortlist).front();
  }
  shortlist = carried;
  addNeighboursOfLeaders(shortlist, 2);
  // From pick to pick, the list climbs towards the most promising config.
  if (!carried.empty())
    addNeighbours(shortlist, carried.front());
  addSample(shortlist);
  dropTaken(shortlist);
  carried = byPromise(shortlist);
  carried.resize(std::min(carried.size(), kCarried));
  return carried.front();
}

std::unique_ptr<Picker> tune::createGuidedPicker(const ConfigTable &table,
                                                 uint64_t seed) {
  return std::make_unique<GuidedPicker>(table, seed);
}
