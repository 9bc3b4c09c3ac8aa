#include "shm/cuda/barrier.h"

#include <atomic>
#include <chrono>
#include <thread>
#include <vector>

#include "shm/cuda/device.h"
#include "shm/scope_exit.h"
#include "shm/status_macros.h"

namespace tensorbroker::cuda {
namespace {

enum class FreeBehaviour { kUntested, kWaits, kReturnsAtOnce };
std::atomic<FreeBehaviour> free_behaviour = FreeBehaviour::kUntested;

// Work for a stream, which ends well after a cuMemFree that does not wait would have returned.
struct SlowWork {
  static void Run(void* self) {
    auto& work = *static_cast<SlowWork*>(self);
    while (!work.freeing) std::this_thread::sleep_for(std::chrono::milliseconds(1));
    std::this_thread::sleep_for(std::chrono::milliseconds(50));
    work.done = true;
  }

  std::atomic<bool> freeing = false;
  std::atomic<bool> done = false;
};

// A context is current.
absl::Status TestFree() {
  Stream stream = nullptr;
  TB_RETURN_IF_ERROR(TB_CUDA(cuStreamCreate, &stream, kStreamNonBlocking));
  SlowWork work;
  const ScopeExit destroy([stream] {
    Api().cuStreamSynchronize(stream);
    Api().cuStreamDestroy(stream);
  });
  Address scrap = 0;
  TB_RETURN_IF_ERROR(TB_CUDA(cuMemAlloc, &scrap, 1));
  const Result launched = Api().cuLaunchHostFunc(stream, SlowWork::Run, &work);
  work.freeing = true;
  TB_RETURN_IF_ERROR(TB_CUDA(cuMemFree, scrap));
  TB_RETURN_IF_ERROR(ToStatus(launched, "cuLaunchHostFunc"));
  free_behaviour = work.done ? FreeBehaviour::kWaits : FreeBehaviour::kReturnsAtOnce;
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<bool> FreeWaitsForStreams(Context context) {
  if (free_behaviour == FreeBehaviour::kUntested) TB_RETURN_IF_ERROR(InContext(context, TestFree));
  return free_behaviour == FreeBehaviour::kWaits;
}

absl::Status AwaitContext(Context context) {
  const bool free_waits = FreeWaitsForStreams(context).value_or(false);
  return InContext(context, [free_waits] {
    Address scrap = 0;
    if (free_waits && Api().cuMemAlloc(&scrap, 1) == 0) return TB_CUDA(cuMemFree, scrap);
    return ToStatus(Api().cuCtxSynchronize(), "cuCtxSynchronize");
  });
}

void AwaitEveryGpu() {
  for (const Device& device : Device::List().value_or(std::vector<Device>())) {
    unsigned flags = 0;
    int active = 0;
    Api().cuDevicePrimaryCtxGetState(device.handle, &flags, &active);
    if (active == 0) continue;
    const absl::StatusOr<Device> open = Device::Open(device.ordinal);
    if (open.ok()) AwaitContext(open->context).IgnoreError();
  }
}

}  // namespace tensorbroker::cuda
