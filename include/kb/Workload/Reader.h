// Reads case files and operator traces. A file's kind is told from its content.

#ifndef KB_WORKLOAD_READER_H
#define KB_WORKLOAD_READER_H

#include "kb/Ops/Signature.h"
#include "kb/Workload/Workload.h"

namespace kb {

/// Cases or rows in one file.
constexpr size_t kMaxCases = 500000;
/// JSON values in one file, and also the elements that its cases list.
constexpr int64_t kMaxValues = 1 << 24;
/// Of JSON, of a trace's arguments and of a metric's expression.
constexpr unsigned kMaxNesting = 64;
/// The most elements of an input that decides a shape.
constexpr int64_t kMaxConstantElements = 1 << 16;

struct ReadOptions {
  /// `--op`: it names a case file's operator, and selects rows of a trace. Any
  /// letter case will do, with or without "onnx." or "aten.".
  std::string op;
};

struct WorkloadFile {
  /// In the file's order, bad cases too. It is empty only where `--op` selects
  /// no row of a trace.
  std::vector<Workload> workloads;
  /// About the whole file, each once. They name the file already.
  std::vector<std::string> warnings;
};

/// Takes the bytes of a file that is called `path`. An error, which names the
/// file, says that none of it can be used.
Expected<WorkloadFile> parseWorkloads(StringRef bytes, StringRef path,
                                      ArrayRef<Signature> operators,
                                      const ReadOptions &options = {});

/// As `kb_trace_rows`. An error does not name the file.
Expected<std::string> traceRowsAsJson(StringRef bytes);

/// Gives "; did you mean 'onnx.Relu'?"; or nothing, as for a known name.
std::string operatorHint(StringRef name, ArrayRef<Signature> operators);

} // namespace kb

#endif // KB_WORKLOAD_READER_H
