// Where this copy of kb lies.

#ifndef KB_SUPPORT_PREFIX_H
#define KB_SUPPORT_PREFIX_H

#include <string>

namespace kb {

/// The folder that holds bin/, lib/ and share/: the parent of the folder of the
/// library or executable that this code was linked into.
const std::string &installPrefix();

} // namespace kb

#endif // KB_SUPPORT_PREFIX_H
