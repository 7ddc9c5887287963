// What a trace leaves unsaid: which values an operator's inputs may hold.

#ifndef KB_LIB_WORKLOAD_DOMAINS_H
#define KB_LIB_WORKLOAD_DOMAINS_H

#include "kb/Support/Graph.h"
#include "kb/Workload/Fill.h"

namespace kb::reader {

/// A fill for each input of a traced call, inside the operator's domain.
std::vector<Fill> fillsForTrace(const Graph &graph);

} // namespace kb::reader

#endif // KB_LIB_WORKLOAD_DOMAINS_H
