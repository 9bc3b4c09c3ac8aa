// Streams, events and copies.

#include <pthread.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <cstring>
#include <thread>
#include <utility>

#include "tests/cuda/stand_in/stand_in.h"

struct CUevent_st {
  CUctx_st* context = nullptr;
  CUstream_st* stream = nullptr;
  uint64_t position = 0;
};

namespace tensorbroker::cuda {
namespace {

// One capture at a time, in the global mode. It records nothing.
std::atomic<Stream> capturing = nullptr;
std::atomic<bool> capture_broken = false;
thread_local int capture_mode = 0;

Result BreakCapture() {
  capture_broken = true;
  return kErrorCaptureUnsupported;
}

void Serve(Stream stream) {
  std::unique_lock lock(stream->mutex);
  while (true) {
    stream->changed.wait(lock, [stream] { return !stream->work.empty(); });
    std::function<Result()> work = std::move(stream->work.front());
    stream->work.pop_front();
    lock.unlock();
    if (stream->context->fault == 0) {
      if (const Result result = work(); result != 0) stream->context->fault = result;
    }
    work = nullptr;
    lock.lock();
    ++stream->done;
    stream->changed.notify_all();
  }
}

// The context's lock is held.
Stream AddStream(Context context) {
  auto* const stream = context->streams.emplace_back(new CUstream_st{.context = context});
  sigset_t all, before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  std::thread(Serve, stream).detach();
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
  return stream;
}

Stream Resolve(Stream stream) {
  if (reinterpret_cast<uintptr_t>(stream) > 2) return stream;
  const std::lock_guard lock(CurrentContext()->mutex);
  return CurrentContext()->streams.empty() ? AddStream(CurrentContext())
                                           : CurrentContext()->streams[0];
}

CUevent_st EndOf(Stream stream) {
  const std::lock_guard lock(stream->mutex);
  return {stream->context, stream, stream->queued};
}

Result Await(const CUevent_st& event) {
  if (capturing != nullptr && capture_mode != kCaptureModeRelaxed) return BreakCapture();
  if (event.stream == nullptr) return 0;
  event.stream->awaited = true;
  event.stream->awaited.notify_all();
  std::unique_lock lock(event.stream->mutex);
  event.stream->changed.wait(lock, [&event] { return event.stream->done >= event.position; });
  return event.context->fault;
}

// A host pointer that is not registered is used before the call returns, as pageable memory is.
Result Copy(Stream stream, const std::shared_ptr<std::byte>& to,
            const std::shared_ptr<std::byte>& from, size_t size, bool waits) {
  if (to == nullptr || from == nullptr) return kErrorInvalidValue;
  TB_CUDA_REQUIRE(Enqueue(stream, [=] { return std::memcpy(to.get(), from.get(), size), 0; }));
  return waits ? cuStreamSynchronize(stream) : 0;
}

std::shared_ptr<std::byte> OnDevice(Address address, size_t size, bool writes) {
  return Reach(CurrentContext()->device, address, size, writes);
}

std::shared_ptr<std::byte> OnHost(const void* start) {
  return {static_cast<std::byte*>(const_cast<void*>(start)), [](std::byte*) {}};
}

bool IsPageable(const void* start, size_t size) {
  return OnDevice(reinterpret_cast<Address>(start), size, false) == nullptr;
}

}  // namespace

Result Enqueue(Stream stream, std::function<Result()> work) {
  stream = Resolve(stream);
  if (stream->context != CurrentContext()) return kErrorInvalidHandle;
  const std::lock_guard lock(stream->mutex);
  stream->work.push_back(std::move(work));
  ++stream->queued;
  stream->changed.notify_all();
  return 0;
}

Result cuStreamCreate(Stream* stream, unsigned flags) {
  TB_CUDA_REQUIRE(CheckContext());
  if (flags != kStreamNonBlocking)
    return kErrorNotSupported;  // The default stream would wait for it.
  Resolve(nullptr);
  const std::lock_guard lock(CurrentContext()->mutex);
  *stream = AddStream(CurrentContext());
  return 0;
}

// Its thread stays, asleep.
Result cuStreamDestroy_v2(Stream stream) {
  return reinterpret_cast<uintptr_t>(stream) > 2 ? CheckDriver() : kErrorInvalidHandle;
}

Result cuStreamGetCtx(Stream stream, Context* context) {
  TB_CUDA_REQUIRE(reinterpret_cast<uintptr_t>(stream) > 2 ? CheckDriver() : CheckContext());
  *context = Resolve(stream)->context;
  return 0;
}

Result cuStreamBeginCapture_v2(Stream stream, int /*mode*/) {
  capture_broken = false;
  capturing = stream;
  return CheckContext();
}

Result cuStreamEndCapture(Stream /*stream*/, Graph* /*graph*/) {
  capturing = nullptr;
  return capture_broken ? kErrorCaptureInvalidated : 0;
}

Result cuStreamIsCapturing(Stream stream, int* status) {
  *status = stream != nullptr && stream == capturing ? 1 : kNotCapturing;
  return CheckContext();
}

Result cuThreadExchangeStreamCaptureMode(int* mode) {
  std::swap(*mode, capture_mode);
  return CheckDriver();
}

Result cuStreamSynchronize(Stream stream) {
  TB_CUDA_REQUIRE(CheckContext());
  return Await(EndOf(Resolve(stream)));
}

Result cuCtxSynchronize() {
  TB_CUDA_REQUIRE(CheckContext());
  return capturing != nullptr ? BreakCapture() : AwaitStreams();
}

Result AwaitStreams() {
  std::unique_lock lock(CurrentContext()->mutex);
  const std::vector<Stream> streams = CurrentContext()->streams;
  lock.unlock();
  for (Stream stream : streams) TB_CUDA_REQUIRE(Await(EndOf(stream)));
  return 0;
}

Result cuEventCreate(Event* event, unsigned /*flags*/) {
  TB_CUDA_REQUIRE(CheckContext());
  *event = new CUevent_st{.context = CurrentContext()};
  return 0;
}

Result cuEventRecord(Event event, Stream stream) {
  TB_CUDA_REQUIRE(CheckContext());
  if (Resolve(stream)->context != event->context) return kErrorInvalidHandle;
  *event = EndOf(Resolve(stream));
  return 0;
}

Result cuEventSynchronize(Event event) {
  TB_CUDA_REQUIRE(CheckDriver());
  return Await(*event);
}

Result cuEventDestroy_v2(Event event) {
  TB_CUDA_REQUIRE(CheckDriver());
  delete event;
  return 0;
}

Result cuLaunchHostFunc(Stream stream, HostFunction function, void* data) {
  TB_CUDA_REQUIRE(CheckContext());
  const bool late = std::getenv("CUDA_STAND_IN_HASTY_FREE") != nullptr;
  return Enqueue(stream, [=, on = Resolve(stream)] {
    if (late) on->awaited.wait(false);
    in_host_function = true;
    function(data);
    in_host_function = false;
    return 0;
  });
}

Result cuMemsetD8Async(Address address, unsigned char value, size_t size, Stream stream) {
  TB_CUDA_REQUIRE(CheckContext());
  const auto bytes = OnDevice(address, size, true);
  if (bytes == nullptr) return kErrorInvalidValue;
  const char* const trigger = std::getenv("CUDA_STAND_IN_FAULT_IF");
  if (trigger != nullptr && access(trigger, F_OK) == 0)
    return Enqueue(stream, [] { return kErrorIllegalAddress; });
  return Enqueue(stream, [=] { return std::memset(bytes.get(), value, size), 0; });
}

Result cuMemcpyHtoDAsync_v2(Address to, const void* from, size_t size, Stream stream) {
  TB_CUDA_REQUIRE(CheckContext());
  return Copy(stream, OnDevice(to, size, true), OnHost(from), size, IsPageable(from, size));
}

Result cuMemcpyDtoHAsync_v2(void* to, Address from, size_t size, Stream stream) {
  TB_CUDA_REQUIRE(CheckContext());
  return Copy(stream, OnHost(to), OnDevice(from, size, false), size, IsPageable(to, size));
}

Result cuMemcpyDtoDAsync_v2(Address to, Address from, size_t size, Stream stream) {
  TB_CUDA_REQUIRE(CheckContext());
  if (to < from + size && from < to + size) return kErrorInvalidValue;
  return Copy(stream, OnDevice(to, size, true), OnDevice(from, size, false), size, false);
}

}  // namespace tensorbroker::cuda
