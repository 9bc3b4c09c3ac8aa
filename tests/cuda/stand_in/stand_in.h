// A stand-in for NVIDIA's libcuda, for machines that have no GPU. It has two GPUs, whose memory is
// memfds and whose streams are threads. It refuses what cuda.h forbids, and shows nothing of speed,
// caches or the real driver's own faults.
//
// These variables give other machines:
//   CUDA_VISIBLE_DEVICES=1                leaves only the second GPU
//   CUDA_STAND_IN_ATTRIBUTES="18=1 103=0" changes attributes, and the GPUs behave as those say
//   CUDA_STAND_IN_MIB=64                  each GPU's memory
//   CUDA_STAND_IN_NO_PEERS=1              neither GPU can reach the other's memory
//   CUDA_STAND_IN_HASTY_FREE=1            cuMemFree does not wait, and host functions run late
//   CUDA_STAND_IN_INIT_ERROR=304          what cuInit gives
//   CUDA_STAND_IN_FAULT_IF=PATH           while that file exists, a memset faults its context

#ifndef TENSORBROKER_TESTS_CUDA_STAND_IN_STAND_IN_H_
#define TENSORBROKER_TESTS_CUDA_STAND_IN_STAND_IN_H_

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <set>
#include <string>
#include <vector>

#include "tests/cuda/test_functions.h"

struct CUstream_st {
  CUctx_st* context = nullptr;
  std::mutex mutex = {};
  std::condition_variable changed = {};
  std::deque<std::function<int()>> work = {};
  uint64_t queued = 0;
  uint64_t done = 0;
  std::atomic<bool> awaited = false;
};

struct CUctx_st {
  int device = 0;
  std::atomic<int> fault = 0;
  std::mutex mutex = {};
  int retained = 0;
  int marker = -1;  // While it is retained: a descriptor by which other processes see that.
  std::vector<CUstream_st*> streams = {};  // The first is the default stream.
};

namespace tensorbroker::cuda {

#define TB_CUDA_DECLARE(name, ending, ...) extern "C" Result name##ending(__VA_ARGS__);
TB_CUDA_FUNCTIONS(TB_CUDA_DECLARE)
TB_CUDA_TEST_FUNCTIONS(TB_CUDA_DECLARE)
#undef TB_CUDA_DECLARE

inline constexpr Result kErrorInvalidValue = 1;
inline constexpr Result kErrorInvalidDevice = 101;
inline constexpr Result kErrorInvalidContext = 201;
inline constexpr Result kErrorInvalidHandle = 400;
inline constexpr Result kErrorNotFound = 500;
inline constexpr Result kErrorIllegalAddress = 700;
inline constexpr Result kErrorAlreadyRegistered = 712;
inline constexpr Result kErrorNotRegistered = 713;
inline constexpr Result kErrorNotPermitted = 800;
inline constexpr Result kErrorCaptureUnsupported = 900;
inline constexpr Result kErrorCaptureInvalidated = 901;

// Every call starts with one of these.
Result CheckDriver();
Result CheckContext();

#define TB_CUDA_REQUIRE(check) \
  if (const Result refused = (check); refused != 0) return refused

Context CurrentContext();
// The number that a device has in every process, or -1.
int PhysicalGpu(int device);
int Attribute(int attribute);
bool ArePeers(int gpu, int other_gpu);  // By their physical numbers.
size_t GpuBytes();

// The start of a name for memfds of some `kind`. The processes of one test share a daemon's folder,
// and so see only each other's.
std::string NamePrefix(const std::string& kind);
// The names with that start of the memfds that some process has open or mapped.
std::set<std::string> NamesInUse(const std::string& prefix);

// Waits for each stream of the present context.
Result AwaitStreams();

// Set on a stream's thread while it runs a host function.
inline thread_local bool in_host_function = false;

// The host's view of what `device` reaches at `address`. Null unless it has been granted that.
std::shared_ptr<std::byte> Reach(int device, Address address, size_t size, bool writes);

// Puts work on a stream of the present context. Its error stays with that context for good.
Result Enqueue(Stream stream, std::function<Result()> work);

}  // namespace tensorbroker::cuda

#endif  // TENSORBROKER_TESTS_CUDA_STAND_IN_STAND_IN_H_
