#include "kb/Support/Knobs.h"

#include "kb/Support/Words.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/StringExtras.h"

using namespace kb;

/// Keeps products of a few knobs inside 64 bits.
static constexpr int kMaxKnobValue = 1 << 16;

std::string Knob::format(int value) const {
  return kind == Kind::Choice ? labels[value] : std::to_string(value);
}

Expected<int> Knob::parse(StringRef text) const {
  if (kind == Kind::Choice) {
    auto label = llvm::find(labels, text);
    if (label == labels.end())
      return invalid("knob '{0}' is '{1}', must be one of {2}{3}", name, text,
                     llvm::join(labels, ", "),
                     hint(text, llvm::to_vector_of<StringRef>(labels)));
    return static_cast<int>(label - labels.begin());
  }
  int value = 0;
  if (text.getAsInteger(10, value) || value < 0 || value > kMaxKnobValue)
    return invalid("knob '{0}' is '{1}', must be an integer in [0, {2}]", name,
                   text, kMaxKnobValue);
  return value;
}

Expected<KnobLimits> kb::parseKnobLimits(StringRef text) {
  KnobLimits limits;
  SmallVector<StringRef> items;
  text.split(items, ',', /*MaxSplit=*/-1, /*KeepEmpty=*/false);
  for (StringRef item : items) {
    auto [name, value] = item.split('=');
    if (name.trim().empty() || value.trim().empty())
      return invalid("'{0}' must have the form KNOB=VALUE", item);
    if (!limits.insert({name.trim().str(), {value.trim().str()}}).second)
      return invalid("knob '{0}' is given twice", name.trim());
  }
  return limits;
}

static Expected<std::vector<std::vector<int>>>
limitedValues(const KnobSpace &space, const KnobLimits &limits) {
  std::vector<std::vector<int>> values;
  SmallVector<StringRef> names;
  for (const Knob &knob : space.knobs()) {
    values.push_back(knob.values);
    names.push_back(knob.name);
  }
  for (const auto &[name, texts] : limits) {
    size_t at = llvm::find(names, name) - names.begin();
    if (at == names.size())
      return invalid("unknown knob '{0}', the {1} schedule has {2}{3}", name,
                     space.schedule(), llvm::join(names, ", "),
                     hint(name, names));
    values[at].clear();
    for (const std::string &text : texts) {
      KB_ASSIGN(int value, space.knobs()[at].parse(text));
      values[at].push_back(value);
    }
  }
  return values;
}

/// Visits the product of `values` until `visit` returns false.
static void forEachCombination(const std::vector<std::vector<int>> &values,
                               llvm::function_ref<bool(const Config &)> visit) {
  if (llvm::any_of(values, [](const auto &list) { return list.empty(); }))
    return;
  SmallVector<size_t, 16> digits(values.size(), 0);
  Config config(values.size());
  for (bool more = true; more;) {
    for (size_t i = 0; i < values.size(); ++i)
      config[i] = values[i][digits[i]];
    if (!visit(config))
      return;
    more = false;
    for (size_t i = values.size(); i-- > 0 && !more;) {
      digits[i] = (digits[i] + 1) % values[i].size();
      more = digits[i] != 0;
    }
  }
}

void KnobSpace::forEachCandidate(const Values &values, Visitor visit) const {
  forEachCombination(values, [&](const Config &config) {
    visit(config);
    return true;
  });
}

Error KnobSpace::forEachLegal(const KnobLimits &limits, Visitor visit) const {
  KB_ASSIGN(Values values, limitedValues(*this, limits));
  const char *reason = nullptr;
  int64_t found = 0;
  auto consider = [&](const Config &config) {
    if (const char *why = whyIllegal(config)) {
      reason = reason ? reason : why;
      return;
    }
    ++found;
    visit(config);
  };
  forEachCandidate(values, consider);
  // Limits may ask for what is legal, though the schedule would not try it.
  int64_t budget = 1 << 22;
  if (found == 0)
    forEachCombination(values, [&](const Config &config) {
      consider(config);
      return --budget > 0 && found < 1024;
    });
  if (found == 0)
    return invalid("no legal config of the {0} schedule has these knobs: {1}",
                   schedule(), reason ? reason : "a knob has no values");
  return Error::success();
}

Expected<std::vector<Config>>
KnobSpace::enumerate(const KnobLimits &limits) const {
  std::vector<Config> configs;
  std::vector<std::pair<double, size_t>> order;
  KB_TRY(forEachLegal(limits, [&](const Config &config) {
    order.emplace_back(estimateUs(config), configs.size());
    configs.push_back(config);
  }));
  llvm::sort(order);
  std::vector<Config> sorted;
  sorted.reserve(configs.size());
  for (auto [us, at] : order)
    sorted.push_back(std::move(configs[at]));
  return sorted;
}

Expected<Config> KnobSpace::defaultConfig(const KnobLimits &limits) const {
  Config best;
  double bestUs = std::numeric_limits<double>::infinity();
  KB_TRY(forEachLegal(limits, [&](const Config &config) {
    double us = estimateUs(config);
    if (us < bestUs || best.empty()) {
      bestUs = us;
      best = config;
    }
  }));
  return best;
}

std::string KnobSpace::format(const Config &config) const {
  std::string text;
  for (auto [knob, value] : llvm::zip_equal(knobList, config))
    text += (text.empty() ? "" : ",") + knob.name + "=" + knob.format(value);
  return text;
}

Expected<Config> KnobSpace::parse(StringRef text) const {
  KB_ASSIGN(KnobLimits limits, parseKnobLimits(text));
  KB_ASSIGN(Values values, limitedValues(*this, limits));
  Config config;
  for (auto [knob, list] : llvm::zip_equal(knobList, values)) {
    std::optional<int> value =
        limits.count(knob.name) ? list.front() : knob.implied;
    if (!value)
      return invalid("config '{0}' lacks the knob '{1}'", text, knob.name);
    config.push_back(*value);
  }
  if (const char *why = whyIllegal(config))
    return invalid("config '{0}' is illegal: {1}", text, why);
  return config;
}
