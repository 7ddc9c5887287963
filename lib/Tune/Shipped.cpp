// The configs that ship with kb. The build turns tuned/*.jsonl into bytes.

#include "Entry.h"

using namespace kb;

static constexpr unsigned char kShippedText[] = {
#include "ShippedConfigs.inc"
    0};

Expected<std::vector<tune::Entry>> tune::shippedEntries() {
  return parseEntries(reinterpret_cast<const char *>(kShippedText),
                      "the shipped configs");
}
