// Reads what a case fixes at compile time: attributes and constant inputs.

#ifndef KB_LIB_WORKLOAD_CASEVALUE_H
#define KB_LIB_WORKLOAD_CASEVALUE_H

#include "Fields.h"

namespace kb::reader {

Expected<AttrValue> readAttr(const Json &value, const std::string &path);
/// The same, as the value of `parameter`.
Expected<AttrValue> readArgument(const Parameter &parameter, const Json &value,
                                 const std::string &path);
/// The values of an input that decides a shape.
Expected<AttrValue> toConstant(const FilledTensor &tensor,
                               const std::string &path, FileState &file);

} // namespace kb::reader

#endif // KB_LIB_WORKLOAD_CASEVALUE_H
