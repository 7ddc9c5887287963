// A graph's config sets some of its knobs: "fuse.3=off,pack.7=on". Each is a
// decision of a pass about the operator with that number.

#ifndef KB_COMPILER_GRAPHCONFIG_H
#define KB_COMPILER_GRAPHCONFIG_H

#include "kb/Compiler/Compiler.h"

namespace kb {

/// For each knob that `plan` leaves to the passes, the value that they did not
/// take, as a config of its own.
Expected<std::vector<std::string>> otherGraphConfigs(const Plan &plan);

/// Plans the graph of `plan` again, with the knobs of `config` set as well.
Expected<Plan> replan(const Plan &plan, StringRef config,
                      const ByteStore &store = {});

} // namespace kb

#endif // KB_COMPILER_GRAPHCONFIG_H
