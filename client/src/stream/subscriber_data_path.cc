#include "client/src/stream/subscriber_data_path.h"

#include <algorithm>
#include <utility>

#include "client/src/stream/subscriber_control.h"
#include "proto/layout_codec.h"
#include "proto/wire.h"
#include "shm/format.h"
#include "shm/scope_exit.h"
#include "shm/status_macros.h"
#include "shm/text.h"

namespace tensorbroker::internal {

namespace {

// A subscriber whose room follows use holds this many small frames in their slots, and copies of
// more.
constexpr uint32_t kSmallFramesInSlots = 3;

constexpr int kMostSkipped = 64;  // A broken publisher could keep a loop going.

}  // namespace

SubscriberDataPath::SubscriberDataPath(SubscriberControl& owner, const SubscribeOptions& options,
                                       std::shared_ptr<FrameSource> source,
                                       std::shared_ptr<Forwarders> forwarders)
    : control_(owner),
      owner_(owner),
      spin_(options.spin),
      follows_use_(options.max_held == 0),
      first_room_(follows_use_ ? wire::kFirstRoom : options.max_held),
      forwarders_(std::move(forwarders)),
      timed_out_(
          absl::DeadlineExceededError(Sprintf("stream %s has no new frame", owner_.quoted_name()))),
      sources_{std::move(source)},
      looks_back_(options.backlog != 0) {
  granted_room_ = first_room_;
  for (uint32_t claim = granted_room_; claim-- > 0;) {
    frames_[claim] = std::make_unique<FrameStorage>(owner, claim);
    idle_.push_front(*frames_[claim]);
  }
  room_ = granted_room_;
  UsePresentSource();
}

void SubscriberDataPath::UsePresentSource() {
  reader_ = &present().reader;
  counted_ = present().counted.data();
  counted_mask_ = present().counted.size() - 1;
  cached_blocks_ = present().cached_blocks.data();
  cached_mask_ = present().cached_blocks.size() - 1;
}

void SubscriberDataPath::ForgetCachedBlocks() {
  if (std::exchange(has_cached_blocks_, false)) std::ranges::fill(present().cached_blocks, nullptr);
}

bool SubscriberDataPath::Advance(bool at_once) {
  while (true) {
    Seating& seating = *present().seating;
    if (!seating.started && reader_->admitted()) {
      const uint64_t admitted = seating.seat.words().admitted;
      const uint64_t earliest = admitted - std::min(seating.history, admitted);
      reader_->Rewind(seating.first != 0
                          ? seating.first
                          : std::max(earliest, reader_->window().Last(reader_->backlog()).tail()));
      seating.started = true;
    }
    // A seat upstream cannot tell which frames are still on their way to it.
    const bool has_more =
        control_.hops() != 0 ? present().presence().superseded() : reader_->HasFrame();
    if (sources_.size() == 1 || (!at_once && seating.started && has_more)) return seating.started;
    MoveOn();
  }
}

void SubscriberDataPath::MoveOn() {
  const std::shared_ptr<FrameSource> old = sources_.front();
  spent_sources_.push_back(old);
  const Seating& next = *sources_[1]->seating;
  if (&next != old->seating.get()) {
    const stream::Tally tally = reader_->seat().Count(reader_->window().head, /*pending=*/0);
    earlier_.delivered += tally.delivered;
    earlier_.dropped += tally.dropped;
    last_taken_ = 0;
    reader_->Retire();
    if (epoll_ != nullptr) {
      epoll_->Remove(old->seating->doorbell_read_fd.get());
      epoll_->Add(next.doorbell_read_fd.get(), epoll_tag_)
          .IgnoreError();  // It takes the other's place.
    }
    old->seating->Wake();
    stream::RingDoorbell(next.doorbell.get());  // So that it gets armed.
  }
  for (const auto& frame : frames()) {
    frame->PinBlock();
    if (frame->in_use_ && frame->other_source_ == nullptr) frame->other_source_ = old;
  }
  sources_.erase(sources_.begin());
  UsePresentSource();
  reported_ = {};
  silent_at_ = last_heard_ = std::nullopt;
  ++moves_;
  ++changes_;
  owner_.hold().Poke();
}

absl::StatusOr<Frame> SubscriberDataPath::ReceiveSlow(ReceiveWait wait) {
  return Await(wait, /*for_next=*/true, [this] { return TakeDue(); });
}

void SubscriberDataPath::Defer(absl::Status error) {
  const std::lock_guard lock(mutex_);
  deferred_ = std::move(error);
  CloseFastPath();
  Changed();
}

absl::StatusOr<Frame> SubscriberDataPath::Take(uint64_t sequence) {
  LookBack();
  ReceiveWait wait(absl::ZeroDuration());
  return Await(wait, /*for_next=*/false, [&] { return TakeByNumber(sequence); });
}

absl::StatusOr<Frame> SubscriberDataPath::Await(
    ReceiveWait& wait, bool for_next, absl::FunctionRef<absl::StatusOr<Frame>()> attempt) {
  bool may_yield = true;
  for (std::shared_ptr<const FrameSource> source;;) {
    forwarders_->Sweep();
    absl::StatusOr<Frame> frame = Frame({});
    bool copies = false;
    Sight seen{};
    UniqueFd device_wait;
    {
      std::optional<BiasedMutex::FrameLock> lock(std::in_place, mutex_);
      const bool started = Advance();
      seen = Sight::Of(present(), changes_);
      if (for_next) stall_ = Stall::kNone;  // Another thread may be waiting for its end.
      short_of_room_ = nullptr;
      refused_upstream_ = false;
      if (started) frame = attempt();
      if (const SubscriberDataPath* const end = short_of_room_; end != nullptr && may_yield) {
        lock.reset();
        may_yield = forwarders_->Yield(*end);
        continue;
      }
      if (short_of_room_ != nullptr) RetrySoon();
      if (frame.ok() && !*frame) {
        if (stall_ == Stall::kNone && for_next && sources_.size() > 1) continue;
        if (absl::Status over = WhyNotToWait(wait, Health(seen.presence)); !over.ok())
          frame = std::move(over);
      }
      if (!frame.ok() && fd_in_use_) ArmLocked([this] { return HasNewsLocked(); });
      if (!frame.ok()) return frame;
      if (*frame) retry_pause_ = absl::ZeroDuration();
      copies =
          *frame && follows_use_ && held() > kSmallFramesInSlots && IsSmallFrame(frame->storage());
      if (!*frame && source != sources_.front()) source = sources_.front();
      if (!*frame && stall_ == Stall::kFull && !parked_.empty()) device_wait = WatchFences();
    }
    if (copies) {
      TB_ASSIGN_OR_RETURN(StorageRef copy, FrameCopy::Of(*frame->storage().get(),
                                                         owner_.hold().ref().session->connector()));
      return Frame(std::move(copy));
    }
    if (*frame) return frame;
    TB_RETURN_IF_ERROR(wait.Wait(*source, changes_, seen, hints_, spin_, device_wait.get()));
    may_yield = true;
    if (Frame next = for_next ? TryReceive() : Frame({})) return next;
  }
}

absl::Status SubscriberDataPath::WhyNotToWait(ReceiveWait& wait, StreamHealth health) {
  const bool idle = stall_ == Stall::kNone;
  const bool awaits_successor = idle && health.presence.superseded() && !health.troubled();
  if (awaits_successor && !std::exchange(present().successor_asked, true)) AskControl();
  const bool came_meanwhile = wait.IsNews(health);
  const bool awaits_healing =
      (stall_ == Stall::kUnmapped || stall_ == Stall::kUpstream) && health.outage != 0;
  if ((idle || awaits_healing) && health.troubled() &&
      (std::exchange(reported_, health) != health || came_meanwhile))
    return NoFrame(health);
  return wait.HasTime(awaits_successor ? answer_by_ : AnswerBy()) ? absl::OkStatus()
                                                                  : NoFrame(health);
}

Deadline SubscriberDataPath::AnswerBy() const {
  const bool asked = stall_ == Stall::kUnmapped ||
                     (stall_ == Stall::kUpstream && short_of_room_ == nullptr) ||
                     (stall_ == Stall::kFull && (wanted_room_ != 0 || granted_room_ > room_));
  return asked && !owner_.orphaned() ? answer_by_ : Deadline::At(0);
}

absl::StatusOr<Frame> SubscriberDataPath::TakeDue() {
  if (!deferred_.ok()) return std::exchange(deferred_, absl::OkStatus());
  for (int skipped = 0; skipped < kMostSkipped && reader_->HasFrame(); ++skipped) {
    if (!HasIdleFrame()) {
      TB_RETURN_IF_ERROR(MakeRoom(/*wait_for_devices=*/true));
      break;
    }
    const stream::Claimed claimed = reader_->TakeNext(idle_.front().claim_);
    if (!claimed) break;
    absl::StatusOr<Frame> frame = Occupy(sources_.front(), claimed);
    // A frame that cannot be read now, for want of the daemon or of memory, stays due.
    const bool gone = absl::IsNotFound(frame.status());
    if (frame.ok() ? !*frame : !absl::IsDataLoss(frame.status()) && !gone && !refused_upstream_)
      return frame;
    if (frame.ok()) CountOnce(claimed.sequence);
    reader_->Pass(claimed.sequence);
    retry_pause_ = absl::ZeroDuration();
    has_received_ = true;
    if (const uint32_t forward = !looks_back_; reader_->seat().words().forward_only != forward)
      reader_->seat().words().forward_only = forward;
    if (gone && !present().seating->lossless) continue;
    if (gone) frame = absl::DataLossError(frame.status().message());
    // A block can be lost with a daemon. Its frames are just dropped if they are history, or if
    // their publisher has been replaced.
    if (frame.ok() || refused_upstream_ ||
        (claimed.sequence >= reader_->seat().words().admitted && sources_.size() == 1))
      return frame;
  }
  return Frame({});
}

absl::StatusOr<Frame> SubscriberDataPath::TakeByNumber(uint64_t sequence) {
  const auto has_it = [&](const auto& source) {
    return source->seating == present().seating && source->reader.window().Has(sequence);
  };
  const auto found = std::ranges::find_if(sources_, has_it);
  if (found != sources_.end() && !HasIdleFrame()) {
    TB_RETURN_IF_ERROR(MakeRoom(/*wait_for_devices=*/false));
    return Frame({});
  }
  const stream::Reader& reader =
      found != sources_.end() ? (*found)->reader : sources_.back()->reader;
  const stream::Window window = reader.window();
  const stream::Claimed claimed = found != sources_.end()
                                      ? reader.Take(sequence, window, idle_.front().claim_)
                                      : stream::Claimed();
  if (!claimed) {
    const bool trimmed = sequence != 0 && window.head - sequence < reader.backlog();
    return absl::NotFoundError(
        Sprintf("frame %d is not among the last %d of stream %s, whose newest is %d; %s", sequence,
                window.length, owner_.quoted_name(), window.head,
                trimmed ? "earlier ones are kept from the first Take on, or from the start for a "
                          "subscriber that gives a backlog"
                        : "for a later stage, the subscriber's backlog or the stream's depth must "
                          "exceed frames a second x its latency + 1"));
  }
  absl::StatusOr<Frame> frame = Occupy(*found, claimed);
  if (!frame.ok() || !*frame) return frame;
  last_taken_ = std::max(last_taken_, sequence);
  if (sequence >= reader.seat().First() && window.head - sequence <= counted_mask_)
    CountOnce(sequence);
  return frame;
}

absl::StatusOr<Frame> SubscriberDataPath::Occupy(const std::shared_ptr<FrameSource>& source,
                                                 stream::Claimed claimed) {
  FrameStorage& frame = idle_.front();
  frame.set_fast_path(false);
  const ScopeExit release([&] {
    if (frame.in_use_) return;
    source->reader.Release(frame.claim_);
    frame.annex_.reset();
  });
  const stream::FrameHeader& header = source->reader.board().header(claimed.slot);
  stalled_at_ = claimed.sequence;
  TB_ASSIGN_OR_RETURN(
      const Block* const block,
      FindBlock(*source, header.block.load(std::memory_order_relaxed), claimed.slot));
  if (block == nullptr) return Frame({});
  if (block->imported() && !source->reader.IsWatched(claimed)) {
    return absl::NotFoundError(
        Sprintf("frame %d of stream %s has gone back to its driver, with its publisher",
                claimed.sequence, owner_.quoted_name()));
  }
  TB_ASSIGN_OR_RETURN(const std::optional<Notes> notes, ReadNotes(*source, claimed.slot, frame));
  if (!notes) return Frame({});
  const Layout* layout = &block->layout;  // Of its slot.
  StorageRef cargo;
  if (notes->carried.empty() && !notes->layout.empty()) {
    TB_ASSIGN_OR_RETURN(layout, DecodeLayout(notes->layout));
    if (!block->Fits(*layout)) return BadHeader(std::string(block->CheckFit(*layout).message()));
  } else if (!notes->carried.empty() &&
             control_.hops() == 0) {  // A seat upstream wants only the slot.
    TB_ASSIGN_OR_RETURN(cargo, TakeCargo(*notes, *block));
    if (!cargo) return Frame({});
  }

  if (const Layout& shown = cargo ? cargo->layout() : *layout; shown != layout_) {
    CloseFastPath();
    ForgetCachedBlocks();
  }
  layout_ = cargo ? cargo->layout() : *layout;
  frame.UseLayout(*layout);
  frame.facts_.metadata = notes->metadata;
  frame.facts_.more_sources = notes->more_sources;
  frame.facts_.id.stream = source->stream_id;
  if (source != sources_.front()) {
    frame.other_source_ = source;
    frame.pinned_block_ = block->shared_from_this();
  } else if (notes->size() == 0 && !block->has_dma_bufs && !block->imported() && !block->retired) {
    cached_blocks_[claimed.slot & cached_mask_] = block;
    has_cached_blocks_ = true;
    // The fast path does not look at fences, nor at how much of the room is in use.
    frame.set_fast_path(!follows_use_ || room_ <= wire::kFirstRoom);
  }
  hints_.Note(claimed.slot, block->first_byte(claimed.slot));
  if (follows_use_) peak_ = std::max(peak_, held() + 1);
  Frame loaded = Load(claimed, source->reader.board(), *block, frame);
  if (!cargo) return loaded;
  cargo.get<ViewStorage>()->SetSlot(std::move(loaded.storage_));
  return Frame(std::move(cargo));
}

absl::Status SubscriberDataPath::BadHeader(std::string_view why) const {
  return absl::DataLossError(
      Sprintf("the publisher of stream %s wrote a bad header, so a frame is dropped: %s",
              owner_.quoted_name(), why));
}

absl::StatusOr<const Block*> SubscriberDataPath::FindBlock(const FrameSource& source, uint64_t id,
                                                           uint32_t slot) {
  if (const auto found = source.blocks.find(id); found != source.blocks.end()) {
    if (!found->second->Has(slot)) return BadHeader("its block lacks its slot");
    return found->second.get();
  }
  const auto lost = [this] {
    return absl::DataLossError(Sprintf(
        "a frame of stream %s is dropped: its header is bad, or its block was lost with a daemon",
        owner_.quoted_name()));
  };
  if (id == 0 || shut_out_ || source.abandoned) return lost();
  if (std::exchange(missing_block_, id) != id) {
    AskControl();
  } else if (syncs_ended_ >= awaited_sync_ && !owner_.orphaned()) {
    if (sync_outcome_.ok()) return lost();
    if (!IsUnanswered(sync_outcome_)) {
      missing_block_ = 0;
      return sync_outcome_;
    }
  }
  stall_ = Stall::kUnmapped;
  return nullptr;
}

absl::StatusOr<std::optional<Notes>> SubscriberDataPath::ReadNotes(const FrameSource& source,
                                                                   uint32_t slot,
                                                                   FrameStorage& frame) {
  constexpr auto kRelaxed = std::memory_order_relaxed;
  const stream::FrameHeader& header = source.reader.board().header(slot);
  const size_t size = header.notes_size.load(kRelaxed);
  if (size == 0) return Notes();
  std::string_view room(source.reader.board().extras(slot).notes.data(), stream::kInlineNotesBytes);
  if (size > room.size()) {
    TB_ASSIGN_OR_RETURN(const Block* const annex,
                        FindBlock(source, header.annex.load(kRelaxed), slot));
    if (annex == nullptr) return std::nullopt;
    room = {reinterpret_cast<const char*>(annex->first_byte(slot)),
            annex->plain != nullptr ? annex->layout.buffers().front().size : 0};
    frame.annex_ = annex->shared_from_this();
  }
  const std::optional<Notes> notes =
      SplitNotes(room.substr(0, size), header.note_sizes.load(kRelaxed));
  if (size > room.size() || !notes)
    return BadHeader("its metadata and layout do not fit their room");
  return notes;
}

absl::StatusOr<const Layout*> SubscriberDataPath::DecodeLayout(std::string_view encoded) {
  absl::StatusOr<const Layout*> layout = layouts_.Decode(encoded);
  return layout.ok() ? layout : BadHeader(std::string(layout.status().message()));
}

void SubscriberDataPath::ReturnSlow(FrameStorage& frame) {
  if (frame.inherited()) return;
  // These go after the lock. The first may be the last, and own this.
  std::shared_ptr<void> owner;
  Block::Shared block, annex;
  std::shared_ptr<FrameSource> source;
  const BiasedMutex::FrameLock lock(mutex_);
  owner = std::move(frame.kept_end_);
  if (!frame.fences_.empty()) {
    parked_.push_front(frame);
    if (stall_ == Stall::kFull) Changed();
    return;
  }
  block = frame.pinned_block_;
  annex = frame.annex_;
  source = frame.other_source_;
  Release(frame);
}

void SubscriberDataPath::AskControl() {
  awaited_sync_ = syncs_begun_ + 1;
  answer_by_ = Deadline::After(kPatience);
  owner_.hold().Poke();
}

void SubscriberDataPath::CloseFastPath() {
  for (const auto& frame : frames()) frame->set_fast_path(false);
}

std::shared_ptr<const FrameSource> SubscriberDataPath::source() {
  const std::lock_guard lock(mutex_);
  Advance();
  return sources_.front();
}

std::shared_ptr<const FrameSource> SubscriberDataPath::LookBack() {
  const BiasedMutex::FrameLock lock(mutex_);
  Advance(/*at_once=*/!has_received_ && !present().seating->lossless &&
          sources_.back()->reader.window().length != 0);
  if (!std::exchange(looks_back_, true)) reader_->seat().words().forward_only = 0;
  const bool later =
      sources_.back()->seating == present().seating && sources_.back()->reader.window().length != 0;
  return later ? sources_.back() : sources_.front();
}

Layout SubscriberDataPath::layout() {
  std::unique_lock lock(mutex_);
  if (!layout_.empty()) return layout_;
  const Layout of_pool = pool_layout_;
  const std::shared_ptr<const FrameSource> newest = sources_.back();
  lock.unlock();
  const std::string posted = newest->reader.board().PostedLayout();
  return posted.empty() ? of_pool : ParseLayout(posted).value_or(of_pool);
}

SubscriberStats SubscriberDataPath::stats() {
  const std::lock_guard lock(mutex_);
  Advance();
  SubscriberStats sum = earlier_;
  uint64_t pending = 0;
  uint64_t taken_ahead = 0;
  for (size_t index = 0; index < sources_.size(); ++index) {
    const FrameSource& source = *sources_[index];
    const stream::Window window = source.reader.window().Last(source.reader.backlog());
    const uint64_t own = source.reader.seat().Pending(window);
    pending += own;
    for (uint64_t sequence = window.head + 1 - own;
         sequence <= std::min(window.head, last_taken_) && source.seating == present().seating;
         ++sequence) {
      taken_ahead += counted_[sequence & counted_mask_] == sequence;
    }
    if (index + 1 < sources_.size() && sources_[index + 1]->seating == source.seating) continue;
    const stream::Tally tally = source.reader.seat().Count(window.head, std::exchange(pending, 0),
                                                           std::exchange(taken_ahead, 0));
    sum = {sum.delivered + tally.delivered, sum.dropped + tally.dropped,
           sum.pending + tally.pending};
  }
  return sum;
}

void SubscriberDataPath::Retire() {
  const std::lock_guard lock(mutex_);
  retired_ = true;
  if (epoll_ != nullptr) {
    epoll_->Remove(present().seating->doorbell_read_fd.get());
    for (const FrameStorage& frame : parked_) epoll_->Remove(frame.fences_.front().get());
    epoll_.reset();
  }
  for (const auto& source : sources_) {
    source->seating->started = true;
    source->reader.seat().words().forward_only = 1;
    source->reader.Retire();
  }
}

void SubscriberDataPath::HandOver(const std::shared_ptr<void>& owner) {
  Retire();
  const std::lock_guard lock(mutex_);
  CloseFastPath();
  for (const auto& frame : frames()) {
    if (frame->in_use_) frame->kept_end_ = owner;
  }
  for (FrameStorage& frame : parked_) frame.kept_end_.reset();
}

SubscriberDataPath::Wishes SubscriberDataPath::BeginSync() {
  std::vector<std::shared_ptr<FrameSource>> spent;
  std::vector<FrameSource::Blocks> unmapped;  // After the lock.
  const std::lock_guard lock(mutex_);
  ++syncs_begun_;
  Advance();
  spent.swap(spent_sources_);
  unmapped.reserve(spent.size());
  for (const auto& source : spent) unmapped.push_back(std::exchange(source->blocks, {}));
  TrimRoom();
  const FrameSource& newest = *sources_.back();
  uint32_t epoch = newest.epoch;
  const auto need = [&](const FrameSource& source) {
    if (source.seating == newest.seating) epoch = std::min(epoch, source.epoch);
  };
  for (const auto& source : sources_) need(*source);
  for (const auto& frame : frames()) {
    if (frame->other_source_ != nullptr) need(*frame->other_source_);
  }
  return {.room = granted_room_,
          .more_room = wanted_room_,
          .epoch = epoch,
          .released_retired = std::exchange(released_retired_, false)};
}

void SubscriberDataPath::EndSync(absl::Status outcome, absl::Status room_refusal) {
  const std::lock_guard lock(mutex_);
  syncs_ended_ = syncs_begun_;
  sync_outcome_ = std::move(outcome);
  // One that is full, and has asked for nothing, has no news, and its fd() stays quiet.
  const bool just_full =
      stall_ == Stall::kFull && idle_.empty() && wanted_room_ == 0 && granted_room_ == room_;
  if (!room_refusal.ok()) {
    wanted_room_ = 0;
    room_refusal_ = std::move(room_refusal);
    refusal_stands_until_ = Deadline::After(absl::Seconds(1));
  }
  if (stall_ != Stall::kNone && !just_full) Changed();
}

void SubscriberDataPath::AddSource(std::shared_ptr<FrameSource> source) {
  const std::lock_guard lock(mutex_);
  if (retired_) {
    source->seating->started = true;
    source->reader.Retire();
  }
  if (source->seating != sources_.back()->seating) granted_in_ = 0;
  sources_.push_back(std::move(source));
  Changed();
}

void SubscriberDataPath::SetBlocks(FrameSource& source, FrameSource::Blocks blocks,
                                   Layout pool_layout) {
  const std::lock_guard lock(mutex_);  // The arguments end up with what is unmapped, after it.
  std::swap(pool_layout_, pool_layout);
  if (source.blocks == blocks) return;
  for (const auto& frame : frames()) frame->PinBlock();
  ForgetCachedBlocks();
  source.blocks.swap(blocks);
}

}  // namespace tensorbroker::internal
