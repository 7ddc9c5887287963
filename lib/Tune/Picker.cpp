// What all strategies share, and the two baselines.

#include "Picker.h"

#include <numeric>
#include <random>

using namespace kb;
using namespace kb::tune;

namespace {
/// Follows a fixed order: the model's, or a shuffled one.
class ListPicker : public Picker {
public:
  ListPicker(size_t size, bool shuffled, uint64_t seed)
      : Picker(size), order(size) {
    std::iota(order.begin(), order.end(), 0);
    if (shuffled)
      llvm::shuffle(order.begin(), order.end(), std::mt19937_64(seed));
  }

private:
  size_t pick() override {
    while (taken[order[at]])
      ++at;
    return order[at];
  }

  std::vector<size_t> order;
  size_t at = 0;
};
} // namespace

std::unique_ptr<Picker> Picker::create(Strategy strategy,
                                       const ConfigTable &table,
                                       ArrayRef<size_t> openers,
                                       uint64_t seed) {
  std::unique_ptr<Picker> picker =
      strategy == Strategy::Guided
          ? createGuidedPicker(table, seed)
          : std::make_unique<ListPicker>(table.size(),
                                         strategy == Strategy::Random, seed);
  picker->openers = {0};
  llvm::append_range(picker->openers, openers);
  return picker;
}

std::optional<size_t> Picker::next() {
  if (isExhausted())
    return std::nullopt;
  while (!openers.empty() && taken[openers.front()])
    openers.pop_front();
  size_t index = openers.empty() ? pick() : openers.front();
  taken[index] = true;
  ++numTaken;
  pending.push_back(index);
  return index;
}

void Picker::observe(size_t index, double value) {
  numTaken += !taken[index];
  taken[index] = true;
  llvm::erase(pending, index);
  learn(index, value);
}
