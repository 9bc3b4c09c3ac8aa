// A subscriber's room: the claim words that it has, and how their number follows its use.

#include <algorithm>
#include <bit>
#include <utility>

#include "client/src/stream/subscriber_data_path.h"
#include "proto/wire.h"
#include "shm/format.h"
#include "shm/os/dma_buf.h"

namespace tensorbroker::internal {

namespace {

// How long room must go unused before it is given back.
constexpr absl::Duration kUnusedAfter = absl::Seconds(2);

// The room for this many frames. It doubles, so that few calls are needed, and then rises evenly,
// since the daemon commits all of a step while frames queue up.
uint32_t RoomFor(uint32_t frames) {
  constexpr uint32_t kLargestStep = 8;
  const uint32_t room = frames <= kLargestStep
                            ? std::bit_ceil(frames)
                            : (frames + kLargestStep - 1) / kLargestStep * kLargestStep;
  return std::clamp(room, wire::kFirstRoom, stream::kMaxHeld);
}

}  // namespace

bool SubscriberDataPath::HasIdleFrame() {
  const auto has_signalled = [this](const UniqueFd& fence) {
    const bool signalled = AwaitFence(fence.get(), Deadline::At(0)).ok();
    if (signalled && epoll_ != nullptr) epoll_->Remove(fence.get());
    return signalled;
  };
  for (FrameStorage& frame : parked_) std::erase_if(frame.fences_, has_signalled);
  parked_.remove_and_dispose_if([](const FrameStorage& frame) { return frame.fences_.empty(); },
                                [this](FrameStorage* frame) { Release(*frame); });

  const stream::SeatWords& words = reader_->seat().words();
  if (granted_room_ > room_ && present().seating == sources_.back()->seating &&
      words.applied >= granted_in_) {
    // A daemon that was lost meanwhile never told the publisher, and its successor has the old
    // room.
    granted_room_ = std::clamp(words.room.load(), room_, granted_room_);
    CloseFastPath();
    while (room_ < granted_room_) idle_.push_front(*frames_[room_++]);
  }
  return !idle_.empty();
}

absl::Status SubscriberDataPath::MakeRoom(bool wait_for_devices) {
  stall_ = Stall::kFull;
  CloseFastPath();  // On which a frame comes back and wakes nobody.
  if (wait_for_devices && (gpu_holds_ != 0 || !parked_.empty())) return absl::OkStatus();
  absl::Status asked = AskForRoom();
  if (pinned == 0 || (asked.ok() && !owner_.orphaned())) return asked;
  short_of_room_ = this;
  return absl::OkStatus();
}

absl::Status SubscriberDataPath::AskForRoom() {
  if (!follows_use_) return AllHeld("which is its max_held");
  if (room_ == stream::kMaxHeld) return AllHeld("which is the most that any can");
  // A seat that the daemon no longer has gets no more room.
  if (const bool replaced = present().seating != sources_.back()->seating; replaced || shut_out_) {
    if (!replaced || present().seating->lossless)
      return AllHeld("and gets no more until it has read those of the publisher that has gone");
    Advance(/*at_once=*/true);
    Changed();
    return absl::OkStatus();
  }
  if (!refusal_stands_until_.passed())
    return AllHeld("and can have no more: " + std::string(room_refusal_.message()));
  if (wanted_room_ == 0 && granted_room_ == room_) {
    wanted_room_ = RoomFor(room_ + 1);
    AskControl();
  }
  return absl::OkStatus();
}

absl::Status SubscriberDataPath::AllHeld(std::string_view why) const {
  return absl::ResourceExhaustedError(Sprintf(
      "this subscriber holds %d frames of stream %s, %s; drop one, with its views and mappings%s",
      room_, owner_.quoted_name(), why,
      follows_use_ ? "" : ", or subscribe with a larger max_held"));
}

void SubscriberDataPath::GrantRoom(uint32_t room, uint64_t version) {
  // Only this thread changes these, and the frame path uses none that is past the room.
  for (uint32_t claim = 0; claim < room; ++claim) {
    if (frames_[claim] == nullptr) frames_[claim] = std::make_unique<FrameStorage>(control_, claim);
  }
  const std::lock_guard lock(mutex_);
  if (room <= granted_room_) return;
  wanted_room_ = 0;
  granted_room_ = room;
  granted_in_ = version;
  std::atomic<uint64_t>& awaited = sources_.back()->reader.seat().words().awaited;
  awaited = std::max(awaited.load(), version);
  PlanTrim();
}

void SubscriberDataPath::Release(FrameStorage& frame) {
  const std::shared_ptr<FrameSource> source = std::move(frame.other_source_);
  (source != nullptr ? source->reader : *reader_).Release(frame.claim_);
  // The daemon may be keeping its board or its block for this frame alone.
  if ((source != nullptr || frame.block_->retired) && !std::exchange(released_retired_, true)) {
    owner_.hold().Poke(Deadline::After(absl::Milliseconds(100)));
  }
  frame.pinned_block_.reset();
  frame.annex_.reset();
  MakeIdle(frame);
  if (stall_ == Stall::kFull || stall_ == Stall::kUpstream) Changed();
  if (follows_use_ && room_ > wire::kFirstRoom && RoomFor(held() + 1) < room_) PlanTrim();
}

void SubscriberDataPath::PlanTrim() {
  if (trim_at_ != Deadline::Never()) return;
  peak_ = held();
  trim_at_ = Deadline::After(kUnusedAfter);
  owner_.hold().Poke(trim_at_);
}

void SubscriberDataPath::TrimRoom() {
  if (trim_at_ == Deadline::Never()) return;
  if (!trim_at_.passed()) return owner_.hold().Poke(trim_at_);
  trim_at_ = Deadline::Never();
  HasIdleFrame();
  const uint32_t room = RoomFor(std::max(peak_, held() + 1));
  if (room < granted_room_ && wanted_room_ == 0 && room <= room_) {
    // The publisher will look at only the first words, so claims in later ones move there.
    auto* free_word = frames_.begin();
    for (uint32_t claim = room; claim < room_; ++claim) {
      FrameStorage& frame = *frames_[claim];
      if (!frame.in_use_) continue;
      free_word =
          std::find_if(free_word, frames_.end(), [](const auto& each) { return !each->in_use_; });
      (frame.other_source_ != nullptr ? frame.other_source_->reader : *reader_)
          .MoveClaim(claim, (*free_word)->claim_);
      std::swap(frame.claim_, (*free_word)->claim_);
      std::swap(frames_[claim], *free_word);
    }
    granted_room_ = room_ = room;
    idle_.clear();
    for (const auto& frame : frames()) {
      if (!frame->in_use_) idle_.push_front(*frame);
    }
  }
  if (RoomFor(held() + 1) < room_) PlanTrim();
}

uint32_t SubscriberDataPath::LeastRoom() {
  const std::lock_guard lock(mutex_);
  if (follows_use_) {
    peak_ = wanted_room_ = 0;
    trim_at_ = Deadline::At(0);
    TrimRoom();
  }
  return granted_room_;
}

void SubscriberDataPath::NoteGpuHolds(int change) {
  const std::lock_guard lock(mutex_);
  gpu_holds_ += change;
  if (stall_ == Stall::kFull) Changed();
}

UniqueFd SubscriberDataPath::WatchFences() {
  absl::StatusOr<Epoll> epoll = Epoll::Create();
  if (!epoll.ok()) return {};
  present().seating->Silence();
  epoll->Add(present().seating->doorbell_read_fd.get()).IgnoreError();
  for (const FrameStorage& frame : parked_) epoll->Add(frame.fences_.front().get()).IgnoreError();
  return (*std::move(epoll)).TakeFd();
}

}  // namespace tensorbroker::internal
