// The mock driver's launches, captures and graphs.

#include "Common.h"

#include <cstring>
#include <deque>
#include <utility>

struct CUgraphNode_st {
  size_t place;
  MockLaunch launch;
  /// Whether an edge leads here from the node before.
  bool follows;
};
struct CUgraph_st {
  std::deque<CUgraphNode_st> nodes;
};
struct CUgraphExec_st {
  std::vector<MockLaunch> launches;
};

static std::vector<uint64_t> valuesOf(void **params) {
  std::vector<uint64_t> values(mock.numParams);
  for (size_t i = 0; i < mock.numParams; ++i)
    std::memcpy(&values[i], params[i], 8);
  return values;
}

static MockLaunch launchOf(const CUDA_KERNEL_NODE_PARAMS &node) {
  return {.name = node.func->name,
          .blocks = node.gridDimX * node.gridDimY * node.gridDimZ,
          .threads = node.blockDimX * node.blockDimY * node.blockDimZ,
          .sharedBytes = node.sharedMemBytes,
          .params = valuesOf(node.kernelParams)};
}

CUresult cuLaunchKernelEx(const CUlaunchConfig *config, CUfunction function,
                          void **params, void **) {
  MOCK_MAY_FAIL();
  if (int word = std::exchange(mock.failingParam, -1); word >= 0)
    **static_cast<uint32_t **>(params[word]) = 1;
  mock.params = valuesOf(params);
  MockLaunch &launch = mock.launches.emplace_back(
      MockLaunch{function->name, config->gridDimX, config->blockDimX,
                 config->sharedMemBytes, 1, false, mock.params});
  mock.launchStream = config->hStream;
  ++mock.launchesByStream[config->hStream];
  mock.clockMs += 1;
  note("launch ", config->gridDimX, "x", config->gridDimY, "x",
       config->gridDimZ, " of ", config->blockDimX, "x", config->blockDimY, "x",
       config->blockDimZ, " shared ", config->sharedMemBytes);
  for (unsigned i = 0; i < config->numAttrs; ++i) {
    const CUlaunchAttribute &each = config->attrs[i];
    if (each.id == CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION) {
      launch.overlaps = each.value.programmaticStreamSerializationAllowed != 0;
      continue;
    }
    if (each.id != CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION)
      return CUDA_ERROR_INVALID_VALUE;
    auto size = each.value.clusterDim;
    launch.clusterBlocks = size.x;
    note("cluster ", size.x, "x", size.y, "x", size.z);
  }
  return note();
}

CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode mode) {
  if (!stream)
    return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
  mock.capturing = true;
  return note("capture ", mode == CU_STREAM_CAPTURE_MODE_THREAD_LOCAL
                              ? "this thread"
                              : "other");
}
CUresult cuStreamEndCapture(CUstream, CUgraph *graph) {
  mock.capturing = false;
  return make(graph);
}
CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus *status) {
  bool isOther = mock.capturedStream && mock.capturedStream != stream;
  *status = mock.capturing && !isOther ? CU_STREAM_CAPTURE_STATUS_ACTIVE
                                       : CU_STREAM_CAPTURE_STATUS_NONE;
  return note();
}
// The toolkit's header has moved on to a later version.
extern "C" CUresult cuStreamGetCaptureInfo_v2(CUstream stream,
                                              CUstreamCaptureStatus *status,
                                              cuuint64_t *id, CUgraph *graph,
                                              const CUgraphNode **, size_t *) {
  static CUgraph_st captured;
  if (id)
    *id = mock.captureId;
  if (graph)
    *graph = &captured;
  return cuStreamIsCapturing(stream, status);
}
CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *mode) {
  bool wasRelaxed = mock.relaxed;
  mock.relaxed = *mode == CU_STREAM_CAPTURE_MODE_RELAXED;
  return give(mode, wasRelaxed ? CU_STREAM_CAPTURE_MODE_RELAXED
                               : CU_STREAM_CAPTURE_MODE_GLOBAL);
}

CUresult cuGraphCreate(CUgraph *graph, unsigned) { return make(graph); }
CUresult cuGraphDestroy(CUgraph graph) { return release(graph); }

CUresult cuGraphAddKernelNode(CUgraphNode *node, CUgraph graph,
                              const CUgraphNode *before, size_t count,
                              const CUDA_KERNEL_NODE_PARAMS *params) {
  MOCK_MAY_FAIL();
  if (params->extra || params->kern || params->ctx)
    return CUDA_ERROR_INVALID_VALUE;
  size_t place = graph->nodes.size();
  graph->nodes.push_back(
      {place, launchOf(*params), count == 1 && before[0]->place + 1 == place});
  return give(node, &graph->nodes.back());
}
CUresult cuGraphKernelNodeSetAttribute(CUgraphNode node, CUkernelNodeAttrID id,
                                       const CUkernelNodeAttrValue *value) {
  if (id != CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION)
    return CUDA_ERROR_INVALID_VALUE;
  auto size = value->clusterDim;
  return give(&node->launch.clusterBlocks, size.x * size.y * size.z);
}
#if CUDA_VERSION >= 12030
extern "C" CUresult cuGraphAddDependencies_v2(CUgraph, const CUgraphNode *from,
                                              const CUgraphNode *to,
                                              const CUgraphEdgeData *edge,
                                              size_t count) {
  CUgraphEdgeData programmatic = {
      .from_port = CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC,
      .type = CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC};
  if (count != 1 || to[0]->follows || from[0]->place + 1 != to[0]->place ||
      std::memcmp(edge, &programmatic, sizeof programmatic) != 0)
    return CUDA_ERROR_INVALID_VALUE;
  to[0]->follows = to[0]->launch.overlaps = true;
  return note();
}
#endif

/// Takes only a chain, since any other graph would let launches race.
CUresult cuGraphInstantiateWithFlags(CUgraphExec *executable, CUgraph graph,
                                     unsigned long long) {
  CUgraphExec_st made;
  for (const CUgraphNode_st &node : graph->nodes) {
    if (node.follows != (node.place > 0))
      return CUDA_ERROR_INVALID_VALUE;
    made.launches.push_back(node.launch);
  }
  if (!made.launches.empty())
    note("instantiate");
  return make(executable, made);
}
CUresult cuGraphExecDestroy(CUgraphExec graph) { return release(graph); }

CUresult cuGraphExecKernelNodeSetParams(CUgraphExec graph, CUgraphNode node,
                                        const CUDA_KERNEL_NODE_PARAMS *params) {
  MOCK_MAY_FAIL();
  MockLaunch updated = launchOf(*params);
  updated.clusterBlocks = node->launch.clusterBlocks;
  updated.overlaps = node->launch.overlaps;
  graph->launches.at(node->place) = updated;
  return note("update ", node->place);
}
CUresult cuGraphUpload(CUgraphExec, CUstream) { return note("upload graph"); }
CUresult cuGraphLaunch(CUgraphExec graph, CUstream stream) {
  mock.launchStream = stream;
  mock.launches.insert(mock.launches.end(), graph->launches.begin(),
                       graph->launches.end());
  return note("launch graph");
}
