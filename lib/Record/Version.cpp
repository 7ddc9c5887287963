// The one file that a new commit recompiles.

#include "Revision.inc"
#include "kb/Record/Record.h"

using namespace kb;

StringRef record::version() { return KB_VERSION; }

StringRef record::commit() { return KB_COMMIT; }

bool record::hasLocalChanges() { return KB_LOCAL_CHANGES; }
