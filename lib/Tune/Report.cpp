// A search's outcome as text and as JSON.

#include "kb/Tune/Tuner.h"

#include <nlohmann/json.hpp>

using namespace kb;

StringRef kb::toString(Strategy strategy) {
  static constexpr const char *kNames[] = {"guided", "random", "exhaustive"};
  return kNames[static_cast<int>(strategy)];
}

std::optional<Strategy> kb::parseStrategy(StringRef name) {
  for (Strategy strategy :
       {Strategy::Guided, Strategy::Random, Strategy::Exhaustive})
    if (name == toString(strategy))
      return strategy;
  return std::nullopt;
}

StringRef kb::toString(ConfigSource source) {
  static constexpr const char *kNames[] = {"default", "pinned", "shipped",
                                           "database", "tuned"};
  return kNames[static_cast<int>(source)];
}

static const char *nameOf(TuneReport::Stop stop) {
  static constexpr const char *kNames[] = {"known",  "exhausted",   "floor",
                                           "budget", "interrupted", "failed"};
  return kNames[static_cast<int>(stop)];
}

void TuneReport::add(TuneReport part) {
  trials += part.trials;
  duplicates += part.duplicates;
  resumed += part.resumed;
  drifted |= part.drifted;
  llvm::append_range(failures, part.failures);
  parts.push_back(std::move(part));
}

double TuneReport::candidatesPerSecond() const {
  return seconds > 0 ? (trials - duplicates) / seconds : 0;
}

std::string TuneReport::summary() const {
  if (stop == Stop::Known)
    return "already tuned";
  std::string text = llvm::formatv(
      "{0} of {1} configs in {2:f1} s ({3:f1} a second), stop: {4}", trials,
      legalConfigs, seconds, candidatesPerSecond(), nameOf(stop));
  if (resumed > 0)
    text += llvm::formatv(", {0} resumed", resumed);
  if (!graphConfig.empty())
    text += ", with a changed graph";
  if (!parts.empty())
    text += llvm::formatv(", {0} kernels searched", parts.size());
  if (unreached > 0)
    text += llvm::formatv(", {0} left for the next search", unreached);
  if (!failures.empty())
    text += llvm::formatv(", {0} failed", failures.size());
  if (defaultValue > 0 && bestValue > 0)
    text += llvm::formatv(", {0:f2}x the default{1}", defaultValue / bestValue,
                          simulated ? " by the simulator's score" : "");
  return text + (drifted ? ", not stored: the GPU drifted" : "");
}

nlohmann::ordered_json TuneReport::toJson() const {
  using Json = nlohmann::ordered_json;
  std::string unit = simulated ? "_score" : "_us";
  Json json = {{"search", toString(strategy).str()},
               {"stop", nameOf(stop)},
               {"trials", trials},
               {"duplicates", duplicates},
               {"resumed", resumed},
               {"legal_configs", legalConfigs},
               {"seconds", seconds},
               {"candidates_per_s", candidatesPerSecond()},
               {"drifted", drifted},
               {"failures", Json::array()},
               {"curve", Json::array()}};
  if (graphTrials > 0 || !graphConfig.empty())
    json["graph"] = {{"trials", graphTrials}, {"config", graphConfig}};
  if (defaultValue > 0)
    json["default" + unit] = defaultValue;
  if (bestValue > 0)
    json["best" + unit] = bestValue;
  for (const FailedTrial &failure : failures)
    json["failures"].push_back({{"config", failure.config},
                                {"cause", failure.cause},
                                {"message", failure.message}});
  for (const Point &point : curve)
    json["curve"].push_back({{"seconds", point.seconds},
                             {"trials", point.trials},
                             {"best" + unit, point.best}});
  if (parts.empty() && unreached == 0)
    return json;
  json["unreached"] = unreached;
  json["kernels"] = Json::array();
  for (const TuneReport &part : parts) {
    Json item = {{"kernel", part.kernel}, {"launches", part.launches}};
    item.update(part.toJson());
    json["kernels"].push_back(std::move(item));
  }
  return json;
}
