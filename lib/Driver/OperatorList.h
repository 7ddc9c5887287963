// The registry as text.

#ifndef KB_LIB_DRIVER_OPERATORLIST_H
#define KB_LIB_DRIVER_OPERATORLIST_H

#include <string>

namespace kb::driver {

/// A line for each operator: "onnx.Concat(inputs..., axis) -> concat_result".
std::string listOperators();
/// The whole of docs/coverage.md.
std::string coverageTable();

} // namespace kb::driver

#endif // KB_LIB_DRIVER_OPERATORLIST_H
