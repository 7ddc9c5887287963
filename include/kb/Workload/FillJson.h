// A fill as `kb-run --format jsonl` gives it, from which a benchmark makes the
// same input again.

#ifndef KB_WORKLOAD_FILLJSON_H
#define KB_WORKLOAD_FILLJSON_H

#include "kb/Workload/Fill.h"

#include <nlohmann/json_fwd.hpp>

namespace kb {

/// JSON has no NaN or infinity, so these are spelt as in case files.
nlohmann::ordered_json numberToJson(double value);

nlohmann::ordered_json fillToJson(Fill fill, DType dtype);
/// From an object with `dtype`, `shape`, `strides`, `offset` and such a `fill`.
Expected<FilledTensor> parseFilledTensor(StringRef json);

} // namespace kb

#endif // KB_WORKLOAD_FILLJSON_H
