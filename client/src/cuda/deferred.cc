#include "client/src/cuda/deferred.h"

#include <atomic>
#include <cstdlib>
#include <deque>
#include <map>
#include <mutex>
#include <thread>
#include <utility>

#include "client/src/fork.h"
#include "shm/cuda/device.h"
#include "shm/os/event_count.h"
#include "shm/os/per_process.h"
#include "shm/os/thread.h"
#include "shm/out_of_memory.h"
#include "shm/status_macros.h"

namespace tensorbroker::internal {
namespace {

constexpr absl::Duration kIdleTime = absl::Seconds(1);
constexpr std::chrono::milliseconds kCapturePoll(10);
constexpr char kUnmapLane = 0;

struct Lane {
  std::deque<std::function<absl::Status()>> tasks;
  bool busy = false;
  bool has_thread = false;
  std::weak_ptr<void> listener;
  absl::Status error;
  EventCount changed;
};

struct Lanes {
  std::mutex mutex;
  std::map<LaneKey, std::shared_ptr<Lane>> all;
};

Lanes& OwnLanes() { return ProcessSingleton<Lanes>(); }

void Serve(Lanes& lanes, Lane& lane) {
  std::unique_lock lock(lanes.mutex);
  const auto has_task = [&] { return !lane.tasks.empty(); };
  while (lane.changed.WaitUntil(lock, Deadline::After(kIdleTime), has_task).ok() && has_task()) {
    std::function<absl::Status()> task = std::move(lane.tasks.front());
    lane.tasks.pop_front();
    lane.busy = true;
    lock.unlock();
    const absl::Status status = CatchOutOfMemory(task);
    task = nullptr;  // What it held may call CUDA or the daemon as it goes.
    lock.lock();
    lane.busy = false;
    lane.error.Update(status);
    lane.changed.Notify();
  }
  lane.has_thread = false;
  std::erase_if(lanes.all, [](const auto& each) {
    return !each.second->has_thread && (each.second->error.ok() || each.second->listener.expired());
  });
}

}  // namespace

absl::StatusOr<std::shared_ptr<StreamPoint>> StreamPoint::Record(cuda::Stream stream,
                                                                 cuda::Context otherwise) {
  cuda::Context context = nullptr;
  // The three handles of the default streams are 0, 1 and 2.
  if (reinterpret_cast<uintptr_t>(stream) > 2) {
    TB_RETURN_IF_ERROR(TB_CUDA(cuStreamGetCtx, stream, &context));
  }
  auto point = MakeUninheritable<StreamPoint>(context != nullptr ? context : otherwise, stream);
  TB_RETURN_IF_ERROR(point->RecordUnlessCapturing());
  return point;
}

absl::Status StreamPoint::RecordUnlessCapturing() {
  return cuda::InContext(context_, [this]() -> absl::Status {
    int capture = cuda::kNotCapturing;
    const cuda::Result result = cuda::Api().cuStreamIsCapturing(stream_, &capture);
    // That error says that this is the legacy stream, and one that it waits for is capturing.
    if (result == cuda::kErrorCaptureImplicit) return absl::OkStatus();
    TB_RETURN_IF_ERROR(cuda::ToStatus(result, "cuStreamIsCapturing"));
    if (capture != cuda::kNotCapturing) return absl::OkStatus();
    TB_RETURN_IF_ERROR(
        TB_CUDA(cuEventCreate, &event_, cuda::kEventBlockingSync | cuda::kEventDisableTiming));
    return TB_CUDA(cuEventRecord, event_, stream_);
  });
}

StreamPoint::~StreamPoint() {
  if (event_ == nullptr) return;
  cuda::InContext(context_, [this] { return TB_CUDA(cuEventDestroy, event_); }).IgnoreError();
}

absl::Status StreamPoint::Await() {
  while (!recorded()) {
    std::this_thread::sleep_for(kCapturePoll);
    TB_RETURN_IF_ERROR(RecordUnlessCapturing());
  }
  return cuda::InContext(context_, [this] { return TB_CUDA(cuEventSynchronize, event_); });
}

absl::Status RunInLane(LaneKey key, std::weak_ptr<void> listener,
                       std::function<absl::Status()> task) {
  Lanes& lanes = OwnLanes();
  const std::lock_guard lock(lanes.mutex);
  std::shared_ptr<Lane>& lane = lanes.all.try_emplace(key, std::make_shared<Lane>()).first->second;
  if (!lane->has_thread) {
    TB_ASSIGN_OR_RETURN(Thread thread,
                        Thread::Start("tb-cuda", [&lanes, lane] { Serve(lanes, *lane); }));
    thread.Detach();
    lane->has_thread = true;
  }
  if (lane->listener.expired()) lane->error = absl::OkStatus();  // Its address has a new owner.
  lane->listener = std::move(listener);
  lane->tasks.push_back(std::move(task));
  lane->changed.Notify();
  return absl::OkStatus();
}

absl::Status TakeLaneError(LaneKey key) {
  Lanes& lanes = OwnLanes();
  const std::lock_guard lock(lanes.mutex);
  const auto found = lanes.all.find(key);
  if (found == lanes.all.end() || found->second->listener.expired()) return absl::OkStatus();
  return std::exchange(found->second->error, absl::OkStatus());
}

bool FinishLane(LaneKey key, absl::Duration timeout) {
  Lanes& lanes = OwnLanes();
  std::unique_lock lock(lanes.mutex);
  const auto found = lanes.all.find(key);
  if (found == lanes.all.end()) return true;
  const std::shared_ptr<Lane> lane = found->second;
  const auto idle = [&] { return lane->tasks.empty() && !lane->busy; };
  return lane->changed.WaitUntil(lock, Deadline::After(timeout), idle).ok() && idle();
}

cuda::Mapping::Shared UnmapInLane(cuda::Mapping::Shared mapping) {
  // This runs before the driver's own exit handlers, which were registered earlier, so that the
  // lane is not in the driver as that shuts down. A kernel that never ends must not stop the exit.
  static std::atomic_flag exit_is_handled;
  if (!exit_is_handled.test_and_set())
    std::atexit([] { FinishLane({&kUnmapLane}, absl::Seconds(1)); });
  const cuda::Mapping* const pointer = mapping.get();
  return {pointer, [owner = std::move(mapping)](const cuda::Mapping*) mutable {
            // If no lane takes the task, the mapping goes with it, on this thread.
            CatchOutOfMemory([&owner] {
              return RunInLane({&kUnmapLane}, {},
                               [last = std::move(owner)] { return absl::OkStatus(); });
            }).IgnoreError();
          }};
}

}  // namespace tensorbroker::internal
