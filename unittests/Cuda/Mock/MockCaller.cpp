// The mock driver's side of a caller that captures graphs of its own, with the
// handles by which Python's tests play that caller.

#include "Common.h"

#include <utility>

struct CUuserObject_st {
  void *pointer;
  CUhostFn destroy;
};

static std::vector<CUuserObject> retained;

CUresult cuCtxSynchronize() {
  if (mock.capturing)
    return mock.captureSpoilt = true, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
  return mock.faulted ? CUDA_ERROR_ILLEGAL_ADDRESS : note("wait for all");
}

CUresult cuUserObjectCreate(CUuserObject *object, void *pointer,
                            CUhostFn destroy, unsigned references,
                            unsigned flags) {
  if (references != 1 || flags != CU_USER_OBJECT_NO_DESTRUCTOR_SYNC)
    return CUDA_ERROR_INVALID_VALUE;
  return make(object, {pointer, destroy});
}

CUresult cuGraphRetainUserObject(CUgraph graph, CUuserObject object,
                                 unsigned count, unsigned flags) {
  if (!graph || count != 1 || flags != CU_GRAPH_USER_OBJECT_MOVE)
    return CUDA_ERROR_INVALID_VALUE;
  retained.push_back(object);
  return note();
}

extern "C" {
void mockBeginCapture(void *stream) {
  mock.capturedStream = stream;
  mock.capturing = true;
  mock.captureSpoilt = false;
  mock.launchesByStream.clear();
  ++mock.captureId;
}

/// Whether the capture has survived.
bool mockEndCapture() {
  mock.capturing = false;
  return !mock.captureSpoilt;
}

void mockDestroyCapturedGraphs() {
  for (CUuserObject object : std::exchange(retained, {})) {
    object->destroy(object->pointer);
    release(object);
  }
}

/// The log since the last call, a line for each entry.
const char *mockTakeLog() {
  static std::string text;
  text.clear();
  for (const std::string &line : std::exchange(mock.log, {}))
    text += line + "\n";
  return text.c_str();
}

void mockKeepParams(size_t count) { mock.numParams = count; }
uint64_t mockParam(size_t index) { return mock.params.at(index); }
void *mockLaunchStream() { return mock.launchStream; }
/// Since the capture began.
int mockLaunchesOn(void *stream) { return mock.launchesByStream[stream]; }
void mockFailCheckOfNextLaunch(int param) { mock.failingParam = param; }
int mockFrees() { return mock.frees; }
void mockRenewStreams() { ++mock.streamGeneration; }
void mockSetFull(bool isFull) { mock.isFull = isFull; }
int mockLiveObjects() { return mock.liveObjects; }
}
