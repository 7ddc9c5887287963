// Turns the inputs, attributes and outputs of a case into its graph.

#ifndef KB_LIB_WORKLOAD_CASECALL_H
#define KB_LIB_WORKLOAD_CASECALL_H

#include "Expression.h"
#include "Fields.h"
#include "Operators.h"

namespace kb::reader {

/// Sets the graph, fills and outputs of `workload`. It adds "shapes.NAME" to
/// `names` for each tensor, by the file's name for it.
Error readCall(Fields &fields, const Signature &signature, FileState &file,
               Workload &workload, llvm::StringMap<Term> &names);

/// The same for a case that has the key `graph`.
Error readGraph(Fields &fields, OperatorIndex &operators, FileState &file,
                Workload &workload, llvm::StringMap<Term> &names);

} // namespace kb::reader

#endif // KB_LIB_WORKLOAD_CASECALL_H
