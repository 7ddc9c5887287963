// The command that a failed case prints, so that it can be checked again.

#include "Options.h"

#include "llvm/ADT/StringExtras.h"

using namespace kb;
using namespace kb::driver;

static std::string shellQuote(StringRef word) {
  auto isPlain = [](char c) {
    return llvm::isAlnum(c) || StringRef("_-+=.,/:").contains(c);
  };
  if (!word.empty() && llvm::all_of(word, isPlain))
    return word.str();
  std::string quoted = "'";
  for (char c : word)
    quoted += c == '\'' ? StringRef("'\\''") : StringRef(&c, 1);
  return quoted + "'";
}

std::string driver::repeatCommand(const Options &options,
                                  const DeviceInfo &device, StringRef file,
                                  StringRef name, StringRef config) {
  bool looksLikeFlag =
      file != "-" && (file.starts_with("-") || file.starts_with("@"));
  std::string command = shellQuote(options.command) + " " +
                        (looksLikeFlag ? "./" : "") + shellQuote(file);
  auto add = [&](StringRef flag, StringRef value) {
    if (!value.empty())
      command += (" --" + flag + "=" + shellQuote(value)).str();
  };
  add("case", name);
  for (const std::string &path : options.definitionFiles)
    add("define", path);
  add("op", options.op);
  for (const AxisRange &range : options.ranges)
    add("range", range.text);
  add("device", device.id);
  add("arch", options.arch);
  add("seed", options.seed ? std::to_string(options.seed) : "");
  add("max-work",
      options.maxWork ? llvm::formatv("{0:F0}", *options.maxWork).str() : "");
  add("config", config.empty() ? StringRef(options.configText) : config);
  if (config.empty())
    add("db", options.tuner.databasePath);
  add("repeat", options.repeats ? std::to_string(options.repeats) : "");
  add("from", options.fromPath);
  add("pass-pipeline", options.passPipeline);
  for (const std::string &path : options.plugins)
    add("load-pass-plugin", path);
  for (const AddedPasses &added : options.addedPasses)
    add(kb::toString(added.side), added.format());
  for (auto [set, flag] : {std::pair(options.shrink, " --shrink"),
                           {options.signedInputs, " --signed"},
                           {options.tf32, " --tf32"},
                           {options.checkPasses, " --check-passes"},
                           {options.simReverse, " --sim-reverse"}})
    command += set ? flag : "";
  return command + " --check-only";
}
