// Tells which operator a case file is about.

#ifndef KB_LIB_WORKLOAD_FILEOPERATOR_H
#define KB_LIB_WORKLOAD_FILEOPERATOR_H

#include "Operators.h"

namespace kb::reader {

/// The names that one case gives its tensors.
struct CaseNames {
  SmallVector<StringRef> inputs;
  SmallVector<StringRef> outputs;
};

/// The operator of a case file: `named`, else by `path`, else by `cases`. It is
/// an error if several fit.
Expected<OperatorChoice> chooseOperator(StringRef named, StringRef path,
                                        ArrayRef<CaseNames> cases,
                                        OperatorIndex &operators);

} // namespace kb::reader

#endif // KB_LIB_WORKLOAD_FILEOPERATOR_H
