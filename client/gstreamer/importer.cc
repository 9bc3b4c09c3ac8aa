#include "client/gstreamer/importer.h"

#include <gst/allocators/allocators.h>
#include <gst/base/gstbasesink.h>
#include <sys/stat.h>

#include <chrono>
#include <vector>

#include "absl/strings/str_format.h"
#include "shm/status_macros.h"
#include "shm/text.h"

namespace tensorbroker::gst {
namespace {

using namespace std::chrono_literals;  // NOLINT(google-build-using-namespace)

// Besides the window: the frame that arrives, and two for the driver to fill.
constexpr guint kSpareBuffers = 3;
constexpr auto kLookForReleases = 5ms;
constexpr auto kStalled = 2s;

// Nothing for a pool that has not been configured, as libcamerasrc's is not.
std::optional<guint> CapacityOf(GstBufferPool* pool) {
  if (pool == nullptr) return std::nullopt;
  const Ref<GstStructure> config(gst_buffer_pool_get_config(pool));
  guint size = 0;
  guint most = 0;
  if (!gst_buffer_pool_config_get_params(config.get(), nullptr, &size, nullptr, &most) || size == 0)
    return std::nullopt;
  return most == 0 ? G_MAXUINT : most;
}

std::string TooFew(size_t buffers, uint32_t depth) {
  return absl::StrFormat(
      "upstream has too few buffers: %d, where depth=%d needs %d and those that subscribers hold; "
      "lower depth, or give the driver more",
      buffers, depth, depth + kSpareBuffers);
}

}  // namespace

bool Importer::Suits(GstBuffer* buffer) {
  const guint count = gst_buffer_n_memory(buffer);
  for (guint i = 0; i < count; ++i) {
    GstMemory* const memory = gst_buffer_peek_memory(buffer, i);
    if (!gst_is_fd_memory(memory) ||
        SlotOf(memory->parent != nullptr ? memory->parent : memory) != nullptr)
      return false;
  }
  return count != 0;
}

absl::StatusOr<std::shared_ptr<LoanSlot>> Importer::Import(GstBuffer* buffer,
                                                           const Layout& layout) {
  TB_RETURN_IF_ERROR(refusal_);
  std::vector<int> fds(gst_buffer_n_memory(buffer));
  for (guint i = 0; i < fds.size(); ++i)
    fds[i] = gst_fd_memory_get_fd(gst_buffer_peek_memory(buffer, i));
  const absl::StatusOr<bool> enough = HasEnoughBuffers(buffer, fds[0]);
  if (!enough.ok()) return refusal_ = enough.status();
  if (!*enough) return nullptr;
  if (!watcher_.started()) {
    absl::StatusOr<Thread> watcher =
        Thread::Start("tb-imports", [this] { Watch(stop_.get_token()); });
    if (!watcher.ok()) return refusal_ = watcher.status();
    watcher_ = *std::move(watcher);
  }

  absl::StatusOr<std::shared_ptr<LoanSlot>> slot =
      stream_->Import(layout, fds, Ref<GstBuffer>(gst_buffer_ref(buffer)));
  if (!slot.ok()) {
    if (IsTransient(slot.status())) return slot;
    return refusal_ = Annotate(slot.status(), "upstream's memory cannot be imported");
  }
  importing_ = true;
  const std::lock_guard lock(mutex_);
  ++imports_;
  return slot;
}

// A frame leaves the window only when a newer one is published, so a driver with too few buffers
// would stall for ever. Gives false while the buffers of a pool of unknown size are being counted.
absl::StatusOr<bool> Importer::HasEnoughBuffers(GstBuffer* buffer, int fd) {
  if (buffer->pool != pool_.get()) {
    pool_.reset(buffer->pool == nullptr ? nullptr : GST_BUFFER_POOL(gst_object_ref(buffer->pool)));
    capacity_ = CapacityOf(buffer->pool);
  }
  const guint needed = stream_->depth() + kSpareBuffers;
  if (!capacity_) {
    if (!may_copy_ || importing_ || inodes_.size() >= needed) return true;
    struct stat file{};
    if (fstat(fd, &file) == 0 && inodes_.insert(file.st_ino).second) return false;
    return absl::ResourceExhaustedError(TooFew(inodes_.size(), stream_->depth()));
  }
  if (*capacity_ < needed)
    return absl::ResourceExhaustedError(TooFew(*capacity_, stream_->depth()));
  if (stream_->ReleaseImports() + kSpareBuffers <= *capacity_) return true;
  const std::string cause = absl::StrFormat(
      "upstream has too few buffers: subscribers and the window hold nearly all %d; lower depth or "
      "their max-held, or give the driver more",
      *capacity_);
  if (may_copy_) return absl::ResourceExhaustedError(cause);
  shortage_.Post(sink_, cause);  // It waits for them, and may miss frames.
  return true;
}

absl::Status Importer::Interrupt() {
  if (importing_ && refusal_.ok()) {
    refusal_ = absl::ResourceExhaustedError(
        "upstream has begun to send other memory, as a driver with too few buffers does; lower "
        "depth");
  }
  return refusal_;
}

void Importer::GiveBack() {
  if (!watcher_.started()) return;
  const size_t held = stream_->ReleaseImports();
  const std::lock_guard lock(mutex_);
  held_ = held;
  if (held > stream_->depth() || held == imports_) held_late_.notify_one();
}

void Importer::Reset() {
  refusal_ = absl::OkStatus();
  importing_ = false;
  inodes_.clear();
  pool_.reset();
  capacity_.reset();
}

void Importer::Watch(const std::stop_token& stop) {
  OneWarning stall;
  uint64_t warned_at = 0;
  std::unique_lock lock(mutex_);
  while (!stop.stop_requested()) {
    const uint64_t before = imports_;
    // Only a sink that may not copy can stall, and only while upstream has got nothing back.
    const auto is_late = [this] { return held_ > stream_->depth(); };
    const bool may_stall = !may_copy_ && imports_ != warned_at && held_ == imports_;
    const bool late =
        may_stall ? held_late_.wait_for(lock, stop, kStalled, is_late)
                  : held_late_.wait(lock, stop,
                                    [&] {
                                      return is_late() || (!may_copy_ && imports_ != before &&
                                                           held_ == imports_);
                                    }) &&
                        is_late();
    if (may_stall) warned_at = before;
    const bool stalled =
        may_stall && !late && imports_ == before && held_ == imports_ && !stop.stop_requested();
    if (late) held_late_.wait_for(lock, stop, kLookForReleases, [] { return false; });
    lock.unlock();
    const size_t held = stream_->ReleaseImports();
    if (stalled && !may_copy_ && GST_STATE(sink_) == GST_STATE_PLAYING &&
        !GST_PAD_IS_EOS(GST_BASE_SINK_PAD(sink_))) {
      stall.Post(sink_, "no frame has come for a while; perhaps " + TooFew(held, stream_->depth()));
    }
    lock.lock();
    held_ = imports_ == before ? held : std::max(held, held_);
  }
}

}  // namespace tensorbroker::gst
