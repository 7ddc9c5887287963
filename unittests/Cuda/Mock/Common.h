// What the parts of the mock driver share.

#ifndef KB_UNITTESTS_CUDA_MOCK_COMMON_H
#define KB_UNITTESTS_CUDA_MOCK_COMMON_H

#include "MockDriver.h"

#include <cuda.h>
#include <sstream>

static MockState &mock = mockState();

/// Returns the failure that a test has set for this function.
#define MOCK_MAY_FAIL()                                                        \
  if (auto found = mock.failures.find(__func__); found != mock.failures.end()) \
  return static_cast<CUresult>(found->second)

/// Returns an error if the caller's capture forbids this function.
#define MOCK_UNSAFE_IN_CAPTURE()                                               \
  if (mock.capturing && !mock.relaxed)                                         \
  return mock.captureSpoilt = true, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED

template <typename... Args> CUresult note(const Args &...args) {
  if (mock.contextDepth == 0)
    return CUDA_ERROR_INVALID_CONTEXT;
  std::ostringstream text;
  ((text << args), ...);
  if (!text.str().empty())
    mock.log.push_back(text.str());
  return CUDA_SUCCESS;
}

template <typename T, typename V> CUresult give(T *result, V value) {
  *result = value;
  return CUDA_SUCCESS;
}

// The handles that cuda.h leaves opaque.
struct CUfunc_st {
  std::string name;
};
struct CUmod_st {
  CUfunc_st function;
};

template <typename T> CUresult make(T **handle, T value = {}) {
  *handle = new T(std::move(value));
  ++mock.liveObjects;
  return note();
}

template <typename T> CUresult release(T *handle) {
  delete handle;
  --mock.liveObjects;
  return note();
}

#endif // KB_UNITTESTS_CUDA_MOCK_COMMON_H
