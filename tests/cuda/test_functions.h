// The driver's functions that the tests call, and the product does not.

#ifndef TENSORBROKER_TESTS_CUDA_TEST_FUNCTIONS_H_
#define TENSORBROKER_TESTS_CUDA_TEST_FUNCTIONS_H_

#include "shm/cuda/driver.h"

struct CUfunc_st;
struct CUgraph_st;
struct CUmod_st;

namespace tensorbroker::cuda {

using Module = CUmod_st*;
using Function = CUfunc_st*;
using Graph = CUgraph_st*;

// As TB_CUDA_FUNCTIONS.
#define TB_CUDA_TEST_FUNCTIONS(X)                                                           \
  X(cuLaunchKernel, , Function, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, \
    unsigned, Stream, void**, void**)                                                       \
  X(cuMemGetAllocationPropertiesFromHandle, , AllocationProperties*, Handle)                \
  X(cuMemGetInfo, _v2, size_t*, size_t*)                                                    \
  X(cuModuleGetFunction, , Function*, Module, const char*)                                  \
  X(cuModuleLoadData, , Module*, const void*)                                               \
  X(cuStreamBeginCapture, _v2, Stream, int)                                                 \
  X(cuStreamEndCapture, , Stream, Graph*)

}  // namespace tensorbroker::cuda

#endif  // TENSORBROKER_TESTS_CUDA_TEST_FUNCTIONS_H_
