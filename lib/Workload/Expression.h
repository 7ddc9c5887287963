// Evaluates the expression of a case file's metric.

#ifndef KB_LIB_WORKLOAD_EXPRESSION_H
#define KB_LIB_WORKLOAD_EXPRESSION_H

#include "kb/Support/Tensor.h"

#include "llvm/ADT/StringMap.h"

#include <variant>

namespace kb::reader {

using Term = std::variant<double, std::string, Shape>;

/// `names` holds such keys as "args.rows" and "shapes.x".
Expected<double> evaluate(StringRef expression,
                          const llvm::StringMap<Term> &names);

} // namespace kb::reader

#endif // KB_LIB_WORKLOAD_EXPRESSION_H
