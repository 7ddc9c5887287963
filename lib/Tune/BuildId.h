// Tells one build of the compiler from another.

#ifndef KB_LIB_TUNE_BUILDID_H
#define KB_LIB_TUNE_BUILDID_H

#include <string>

namespace kb::tune {

/// A digest that changes with the compiler's code, committed or not, and with
/// the assembler in use.
/// It covers the pass plugins that are loaded.
std::string buildId();

} // namespace kb::tune

#endif // KB_LIB_TUNE_BUILDID_H
