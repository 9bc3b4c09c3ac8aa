#include "client/src/stream/subscriber_core.h"

#include <poll.h>

#include <algorithm>
#include <optional>
#include <utility>

#include "absl/strings/str_format.h"
#include "proto/layout_codec.h"
#include "shm/os/cpu.h"
#include "shm/os/dma_buf.h"
#include "shm/text.h"

namespace tensorbroker::internal {
namespace {

// Some microseconds of polling between two looks at the clock, which cost more than a frame does.
constexpr int kPollsBetweenClocks = 256;

v1::Delivery DeliveryToWire(Delivery delivery) {
  if (delivery == Delivery::kLatest) return v1::DELIVERY_LATEST;
  return delivery == Delivery::kLossless ? v1::DELIVERY_LOSSLESS : v1::DELIVERY_QUEUE;
}

}  // namespace

// One Receive's waiting: first polling, then sleeping.
class SubscriberCore::Patience {
 public:
  Patience(const SubscriberCore& core, absl::Duration timeout) : core_(core), timeout_(timeout) {}

  // Waits a while, perhaps until there is news. False if the time was up.
  bool Wait() {
    if (timeout_ <= absl::ZeroDuration()) return false;
    if (polling_ && Poll() && std::exchange(first_, false)) return true;
    if (!deadline_) {
      deadline_ = Deadline::After(timeout_);
      if (polling_) polling_until_ = Deadline::After(core_.spin_);
    } else if (deadline_->passed()) {
      return false;
    }
    polling_ = polling_ && !polling_until_.passed();
    if (!polling_) core_.reader_.Sleep([this] { return core_.HasNews(); }, *deadline_);
    return true;
  }

  Deadline deadline() {
    if (!deadline_) deadline_ = Deadline::After(timeout_);
    return *deadline_;
  }

 private:
  bool Poll() const {
    const uint64_t cursor = core_.reader_.seat().Cursor();
    for (int poll = 0; poll < kPollsBetweenClocks; ++poll) {
      if (const uint64_t head = core_.reader_.head(); head >= cursor) {
        core_.Prefetch(head);
        return true;
      }
      CpuRelax();
    }
    return false;
  }

  const SubscriberCore& core_;
  const absl::Duration timeout_;
  bool polling_ = core_.spin_ > absl::ZeroDuration();
  bool first_ = true;  // Only once, or a publisher's false news could keep us past the deadline.
  std::optional<Deadline> deadline_;
  Deadline polling_until_ = Deadline::At(0);
};

Session& FrameStorage::session() const { return core_->hold_.session(); }

absl::Status FrameStorage::HoldUntil(int sync_file, absl::Duration timeout) {
  TB_RETURN_IF_ERROR(pool_->AddFence(slot_, sync_file, MapMode::kRead, timeout));
  if (AwaitFence(sync_file, Deadline::At(0)).ok()) return absl::OkStatus();
  // The dma-buf's fence keeps the slot from being written. The claim makes a slow device run out of
  // its own max_held, and not the publisher out of slots.
  TB_ASSIGN_OR_RETURN(UniqueFd fence, Duplicate(sync_file));
  const std::lock_guard lock(core_->mutex_);
  fences_.push_back(std::move(fence));
  ++core_->fence_count_;
  return absl::OkStatus();
}

void FrameStorage::OnLastRef() {
  if (InForkedChild()) return;
  const std::shared_ptr<SubscriberCore> core = std::move(core_);  // It may be the last, and own us.
  if (!fences_.empty()) [[unlikely]]
    return parked_.store(true, std::memory_order_release);
  core->reader_.Release(claim_);
  if (format_serial_ != core->format_serial_.load(std::memory_order_relaxed)) pool_.reset();
  held_.store(false, std::memory_order_release);
}

absl::StatusOr<std::shared_ptr<SubscriberCore>> SubscriberCore::Attach(
    Session& session, CallTimes times, std::string_view name, const SubscribeOptions& options) {
  TB_RETURN_IF_ERROR(stream::CheckMaxHeld(options.max_held));
  v1::SubscribeRequest request;
  request.set_name(std::string(name));
  request.set_delivery(DeliveryToWire(options.delivery));
  request.set_max_held(options.max_held);
  TB_ASSIGN_OR_RETURN(Held<v1::Attachment> held, session.Acquire(request, times));
  TB_ASSIGN_OR_RETURN(MappedAttachment mapped,
                      MappedAttachment::Map(held.hold, held.response, /*writable=*/false));
  const v1::Seat& own = held.response.seat();
  TB_ASSIGN_OR_RETURN(
      auto fds, session.Fetch(held.hold.id(), {own.id(), own.doorbell(), own.doorbell_ear()}));
  TB_ASSIGN_OR_RETURN(stream::Seat seat, stream::Seat::Map(fds[0].get(), options.max_held));

  auto core = MakeUninheritable<SubscriberCore>(
      std::move(held.hold), name, held.response.stream(), options.spin,
      stream::Reader::Parts{.board = std::move(mapped.board),
                            .seat = std::move(seat),
                            .doorbell = std::move(fds[1]),
                            .doorbell_ear = std::move(fds[2]),
                            .latest = options.delivery == Delivery::kLatest,
                            .lossless = options.delivery == Delivery::kLossless},
      std::move(mapped.pool));
  TB_RETURN_IF_ERROR(core->AwaitAdmission(std::min(times.answer, session.UsualTimes().answer)));
  session.Watch(core->hold_.id(), core->lookout_);
  return core;
}

SubscriberCore::SubscriberCore(Hold hold, std::string_view name, uint64_t stream_id,
                               absl::Duration spin, stream::Reader::Parts parts,
                               std::shared_ptr<const Pool> pool)
    : hold_(std::move(hold)),
      name_(Quote(name)),
      stream_id_(stream_id),
      spin_(spin),
      lookout_(std::make_shared<Lookout>(std::move(parts))),
      reader_(lookout_->reader),
      timed_out_(absl::DeadlineExceededError(absl::StrFormat("stream %s has no new frame", name_))),
      first_lines_(reader_.board().geometry().slots()),
      frames_(reader_.seat().max_held()),
      pool_(std::move(pool)),
      layout_(pool_->layout) {
  for (uint32_t claim = 0; claim < frames_.size(); ++claim) frames_[claim].claim_ = claim;
  NoteFirstLines();
}

void SubscriberCore::NoteFirstLines() {
  for (uint32_t slot = 0; slot < first_lines_.size(); ++slot) {
    first_lines_[slot].store(pool_->buffer(slot, 0).plain(), std::memory_order_relaxed);
  }
}

void SubscriberCore::Prefetch(uint64_t sequence) const {
  const std::optional<uint32_t> slot = reader_.board().SlotOf(sequence);
  if (!slot) return;
  PrefetchToRead(&reader_.board().header(*slot));
  PrefetchToRead(first_lines_[*slot].load(std::memory_order_relaxed));
}

absl::Status SubscriberCore::AwaitAdmission(Deadline deadline) const {
  while (!reader_.admitted()) {
    if (orphaned()) return DaemonLostError();
    if (deadline.passed()) {
      return absl::DeadlineExceededError(absl::StrFormat(
          "the publisher of stream %s has not admitted this subscriber; it may be stopped, or out "
          "of descriptors",
          name_));
    }
    reader_.Sleep([this] { return reader_.admitted(); },
                  std::min(deadline, Deadline::After(absl::Milliseconds(100))));
  }
  return absl::OkStatus();
}

absl::StatusOr<Frame> SubscriberCore::Receive(const std::shared_ptr<SubscriberCore>& self,
                                              absl::Duration timeout) {
  if (InForkedChild()) return ForkedError();
  for (Patience patience(*this, timeout);;) {
    // Before the head, so that the last frames come before the news that they were the last.
    const Lookout::Outlook outlook = lookout_->outlook();
    if (reader_.HasFrame()) {
      std::unique_lock lock(mutex_);
      FrameStorage* const frame = IdleFrame();
      if (frame == nullptr) {
        if (AwaitParked(lock, patience.deadline())) continue;
        return AllHeld();
      }
      if (const std::optional<stream::Claimed> claimed = reader_.TakeNext(frame->claim_)) {
        absl::Status loaded = Load(*claimed, *frame);
        // A frame that cannot be read now, for want of the daemon or of memory, stays due.
        if (loaded.ok() || absl::IsDataLoss(loaded) || absl::IsAborted(loaded)) {
          reader_.Pass(claimed->sequence, /*delivered=*/loaded.ok());
        }
        if (!loaded.ok()) return loaded;
        frame->core_ = self;
        return Frame(StorageRef(frame));
      }
    } else if (lookout_->Report(outlook)) {
      return NoFrame(outlook);
    }
    if (!patience.Wait()) return NoFrame(outlook);
  }
}

absl::StatusOr<Frame> SubscriberCore::Take(const std::shared_ptr<SubscriberCore>& self,
                                           uint64_t sequence) {
  if (InForkedChild()) return ForkedError();
  const std::lock_guard lock(mutex_);
  FrameStorage* const frame = IdleFrame();
  if (frame == nullptr) return AllHeld();
  const std::optional<stream::Claimed> claimed = reader_.Take(sequence, frame->claim_);
  if (!claimed) {
    return absl::NotFoundError(absl::StrFormat(
        "frame %d is not among the last %d of stream %s, whose newest is %d; for a later stage, "
        "depth must exceed frames a second x its latency + 1",
        sequence, reader_.board().geometry().depth(), name_, reader_.head()));
  }
  TB_RETURN_IF_ERROR(Load(*claimed, *frame));
  frame->core_ = self;
  return Frame(StorageRef(frame));
}

void SubscriberCore::ReleaseSignalled() {
  for (FrameStorage& frame : frames_) {
    if (!frame.parked_.load(std::memory_order_acquire)) continue;
    fence_count_ -= std::erase_if(frame.fences_, [](const UniqueFd& fence) {
      return AwaitFence(fence.get(), Deadline::At(0)).ok();
    });
    if (!frame.fences_.empty()) continue;
    reader_.Release(frame.claim_);
    if (frame.format_serial_ != format_serial_) frame.pool_.reset();
    frame.parked_ = false;
    frame.held_ = false;
  }
}

bool SubscriberCore::AwaitParked(std::unique_lock<std::mutex>& lock, Deadline deadline) const {
  std::vector<UniqueFd> copies;  // Another thread may close the frames' own meanwhile.
  std::vector<pollfd> fences;
  for (const FrameStorage& frame : frames_) {
    if (!frame.parked_.load(std::memory_order_acquire)) continue;
    copies.push_back(Duplicate(frame.fences_.front().get()).value_or(UniqueFd()));
    fences.push_back({copies.back().get(), POLLIN, 0});
  }
  lock.unlock();
  const timespec wait = absl::ToTimespec(deadline.remaining());
  return !fences.empty() && ppoll(fences.data(), fences.size(), &wait, nullptr) != 0;
}

FrameStorage* SubscriberCore::IdleFrame() {
  if (fence_count_ != 0) [[unlikely]]
    ReleaseSignalled();
  for (FrameStorage& frame : frames_) {
    if (!frame.held_.load(std::memory_order_acquire)) return &frame;
  }
  return nullptr;
}

absl::Status SubscriberCore::Load(stream::Claimed claimed, FrameStorage& frame) {
  constexpr auto kRelaxed = std::memory_order_relaxed;
  const stream::FrameHeader& header = reader_.board().header(claimed.slot);
  const uint32_t generation = header.generation.load(kRelaxed);
  const std::string_view encoded(
      header.layout.data(),
      std::min<size_t>(header.layout_size.load(kRelaxed), stream::kLayoutBytes));
  if (generation != pool_->generation || encoded != encoded_) {
    if (absl::Status learnt = LearnFormat(generation, encoded); !learnt.ok()) {
      reader_.Release(frame.claim_);
      return learnt;
    }
  }
  if (const uint64_t serial = format_serial_.load(kRelaxed); frame.format_serial_ != serial) {
    frame.format_serial_ = serial;
    frame.pool_ = pool_;
    frame.layout_ = layout_;
  }
  frame.slot_ = claimed.slot;
  frame.id = {stream_id_, claimed.sequence};
  frame.timestamp_ns = header.timestamp_ns.load(kRelaxed);
  frame.source = {header.source_stream.load(kRelaxed), header.source_sequence.load(kRelaxed)};
  frame.user_size = std::min<size_t>(header.user_size.load(kRelaxed), stream::kUserBytes);
  std::copy_n(header.user.begin(), frame.user_size, frame.user.begin());
  frame.held_.store(true, kRelaxed);
  return absl::OkStatus();
}

absl::Status SubscriberCore::LearnFormat(uint32_t generation, std::string_view shared_bytes) {
  const auto broken = [this](const absl::Status& cause) {
    return absl::DataLossError(
        absl::StrFormat("the publisher of stream %s wrote a bad header, so a frame is dropped: %s",
                        name_, cause.message()));
  };
  std::string encoded(shared_bytes);  // Checked and used in this copy, which cannot change.
  absl::StatusOr<std::shared_ptr<const Pool>> pool = pool_;
  if (generation != pool_->generation) {
    pool = Pool::Fetch(hold_, generation, reader_.board().geometry().slots());
    if (absl::IsNotFound(pool.status())) return broken(pool.status());
    if (!pool.ok() && orphaned()) return OrphanedError(name_);
    // From Receive, UNAVAILABLE would mean that the publisher has gone.
    if (absl::IsUnavailable(pool.status()))
      return absl::DeadlineExceededError(pool.status().message());
    if (!pool.ok()) return pool.status();
  }
  absl::StatusOr<Layout> layout = (*pool)->layout;
  if (!encoded.empty()) {
    v1::Layout message;
    layout = message.ParseFromString(encoded) ? FromProto(message)
                                              : absl::DataLossError("its layout cannot be parsed");
    const absl::Status fit = layout.ok() ? (*pool)->CheckFit(*layout) : layout.status();
    if (!fit.ok()) return broken(fit);
  }
  if (pool_ != *pool) {
    pool_ = *std::move(pool);
    NoteFirstLines();
  }
  encoded_ = std::move(encoded);
  layout_ = *std::move(layout);
  ++format_serial_;
  for (FrameStorage& frame : frames_) {
    if (!frame.held_.load(std::memory_order_acquire)) frame.pool_.reset();
  }
  return absl::OkStatus();
}

absl::Status SubscriberCore::NoFrame(Lookout::Outlook outlook) const {
  if (fd_in_use_.load(std::memory_order_relaxed)) Arm();
  if (!outlook.troubled()) return timed_out_;
  if (outlook.silence != 0) return OrphanedError(name_);
  if (outlook.presence.ended()) {
    return absl::OutOfRangeError(absl::StrFormat("stream %s has ended", name_));
  }
  return absl::UnavailableError(
      absl::StrFormat("stream %s has no publisher; another may take over", name_));
}

absl::Status SubscriberCore::AllHeld() const {
  return absl::ResourceExhaustedError(
      absl::StrFormat("this subscriber holds %d frames of stream %s, which is its max_held; drop "
                      "one, with its views "
                      "and mappings, or subscribe with a larger max_held",
                      frames_.size(), name_));
}

void SubscriberCore::Arm() const {
  reader_.Arm([this] { return HasNews(); });
}

int SubscriberCore::fd() {
  if (InForkedChild()) return -1;
  if (!fd_in_use_.exchange(true)) Arm();
  return doorbell();
}

Layout SubscriberCore::layout() const {
  if (InForkedChild()) return {};
  const std::lock_guard lock(mutex_);
  return layout_;
}

SubscriberStats SubscriberCore::stats() const {
  if (InForkedChild()) return {};
  const std::lock_guard lock(mutex_);
  const stream::Tally tally = reader_.seat().Count(reader_.head(), reader_.board().geometry());
  return {.delivered = tally.delivered, .dropped = tally.dropped, .pending = tally.pending};
}

}  // namespace tensorbroker::internal
