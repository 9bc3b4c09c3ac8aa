#include "client/src/stream/publisher_core.h"

#include <algorithm>
#include <bitset>
#include <utility>

#include "absl/strings/str_format.h"
#include "client/src/convert.h"
#include "client/src/stream/pool_requests.h"
#include "proto/layout_codec.h"
#include "shm/os/cpu.h"

namespace tensorbroker::internal {

static_assert(kMaxUserData == stream::kUserBytes);

absl::Status LoanStorage::SetLayout(const Layout& layout) {
  if (inherited()) return InheritedStreamError();
  if (!unique()) {
    return absl::FailedPreconditionError(
        "a loan's layout cannot change while it has views or mappings; drop them first");
  }
  absl::StatusOr<FrameFormat::Shared> format = FrameFormat::Encode(format_->pool, layout);
  if (!format.ok()) {
    return Annotate(format.status(), "this needs Publisher::SetLayout and a new loan");
  }
  SetFormat(*std::move(format));
  return absl::OkStatus();
}

void LoanStorage::WriteHeader(stream::FrameHeader& header, const PublishOptions& options) const {
  constexpr auto kRelaxed = std::memory_order_relaxed;
  header.timestamp_ns.store(options.timestamp_ns, kRelaxed);
  header.source_stream.store(options.source.stream, kRelaxed);
  header.source_sequence.store(options.source.sequence, kRelaxed);
  header.generation.store(pool().generation, kRelaxed);
  header.layout_size.store(format_->encoded.size(), kRelaxed);
  header.user_size.store(options.user_data.size(), kRelaxed);
  std::ranges::copy(format_->encoded, header.layout.begin());
  std::ranges::copy(options.user_data, header.user.begin());
}

Session& LoanStorage::session() const { return core_->hold_.session(); }

void LoanStorage::OnLastRef() {
  if (inherited()) return;
  const std::shared_ptr<PublisherCore> core = std::move(core_);  // It may be the last, and own us.
  const std::lock_guard lock(core->roster_->mutex);
  core->Return(*this);
}

absl::StatusOr<std::shared_ptr<PublisherCore>> PublisherCore::Attach(Session& session,
                                                                     CallTimes times,
                                                                     std::string_view name,
                                                                     const StreamOptions& options) {
  TB_ASSIGN_OR_RETURN(const Layout layout, Layout::Create(options.layout));
  TB_ASSIGN_OR_RETURN(const std::vector<int> imports, DescriptorsToImport(options, layout));
  v1::CreateStreamRequest request;
  request.set_name(std::string(name));
  *request.mutable_layout() = ToProto(layout);
  request.mutable_geometry()->set_depth(options.depth);
  request.mutable_geometry()->set_loans(options.loans);
  request.mutable_geometry()->set_slots(imports.empty() ? options.slots : options.pool.size());
  request.mutable_geometry()->set_allow_lossless(options.allow_lossless);
  *request.mutable_permissions() = ToWire(options.permissions);
  if (imports.empty()) SetMemory(options.memory, request);
  TB_ASSIGN_OR_RETURN(Held<v1::Attachment> held, session.WithOffer(imports, request, times, [&] {
    return session.Acquire(request, times);
  }));
  TB_ASSIGN_OR_RETURN(MappedAttachment mapped,
                      MappedAttachment::Map(held.hold, held.response, /*writable=*/true));
  TB_RETURN_IF_ERROR(AdoptPool(held.hold, request, imports, mapped));

  auto core = MakeUninheritable<PublisherCore>(std::move(held.hold), request,
                                               held.response.stream(), std::move(mapped));
  TB_RETURN_IF_ERROR(core->SetLayout(layout));  // A pool that was taken over may not suit.
  core->roster_->writer.board().Announce(stream::Presence::kLive);
  // Seats that an earlier publisher admitted have claims, so every one must be known by now.
  TB_RETURN_IF_ERROR(core->roster_->SyncSeats(session));
  session.Watch(core->hold_.id(), core->roster_);
  return core;
}

PublisherCore::PublisherCore(Hold hold, const v1::CreateStreamRequest& request, uint64_t stream_id,
                             MappedAttachment mapped)
    : hold_(std::move(hold)),
      name_(Quote(request.name())),
      stream_id_(stream_id),
      memory_(request.memory()),
      roster_(std::make_shared<Roster>(hold_.id(), std::move(mapped.board))),
      loans_(roster_->writer.board().geometry().loans()),
      last_generation_(mapped.pool->generation) {
  for (LoanStorage& loan : loans_) idle_loans_.push_back(&loan);
  UseFormat(FrameFormat::Of(mapped.pool));
}

absl::StatusOr<Loan> PublisherCore::Acquire(const std::shared_ptr<PublisherCore>& self,
                                            absl::Duration timeout) {
  if (inherited()) return InheritedStreamError();
  stream::Writer& writer = roster_->writer;
  PrefetchToWrite(&writer.board().head());  // A small frame is written before the line can come.
  std::unique_lock lock(roster_->mutex);
  if (idle_loans_.empty() || format_->pool->has_dma_bufs || !writer.HasFreeSlot()) [[unlikely]] {
    TB_RETURN_IF_ERROR(AwaitRoom(lock, timeout));
  }
  LoanStorage& loan = *idle_loans_.back();
  idle_loans_.pop_back();
  if (loan.format_ != format_) loan.SetFormat(format_);
  loan.core_ = self;
  loan.slot_ = writer.Lend(format_->pool->generation);
  loan.writable_.store(true, std::memory_order_relaxed);
  return Loan(loan.Revive());
}

absl::Status PublisherCore::AwaitRoom(std::unique_lock<LightMutex>& lock, absl::Duration timeout) {
  // Any of many fences and claims may end the wait for a slot, so it looks again and again.
  constexpr absl::Duration kPause = absl::Milliseconds(1);
  for (const Deadline deadline = Deadline::After(timeout);;) {
    if (!roster_->changed.wait_until(lock, deadline.as_time_point(),
                                     [this] { return !idle_loans_.empty(); })) {
      return absl::ResourceExhaustedError(absl::StrFormat(
          "all %d loans of stream %s are out; publish or drop one, with its views and mappings, or "
          "create the stream with more loans",
          loans_.size(), name_));
    }
    std::bitset<stream::kMaxSlots> fenced;
    const auto unfenced = [&](uint32_t slot) {
      return !(fenced[slot] = format_->pool->IsFenced(slot));
    };
    if (roster_->writer.HasFreeSlot(unfenced)) return absl::OkStatus();
    if (fenced.none()) {
      return absl::InternalError(absl::StrFormat("stream %s has no free slot", name_));
    }
    if (deadline.passed()) {
      return absl::DeadlineExceededError(
          absl::StrFormat("each of the %d free slots of stream %s has a device's fence on it",
                          fenced.count(), name_));
    }
    roster_->changed.wait_until(lock, std::min(deadline, Deadline::After(kPause)).as_time_point());
  }
}

void PublisherCore::Return(LoanStorage& loan) {
  if (loan.format_ != format_) loan.SetFormat(nullptr);
  roster_->writer.Return(loan.slot_);
  if (idle_loans_.empty()) roster_->changed.notify_all();
  idle_loans_.push_back(&loan);
}

absl::Status PublisherCore::CheckNotInherited() const {
  return inherited() ? InheritedStreamError() : absl::OkStatus();
}

absl::Status PublisherCore::CheckPublishable(const LoanStorage* loan,
                                             const PublishOptions& options) const {
  TB_RETURN_IF_ERROR(CheckNotInherited());
  if (loan == nullptr || loan->core_.get() != this || !loan->writable()) [[unlikely]] {
    return absl::InvalidArgumentError(
        absl::StrFormat("this loan is empty, or not from this publisher of stream %s", name_));
  }
  if (options.user_data.size() > kMaxUserData) [[unlikely]] {
    return absl::InvalidArgumentError(absl::StrFormat("user_data has %d bytes; the limit is %d",
                                                      options.user_data.size(), kMaxUserData));
  }
  return absl::OkStatus();
}

absl::StatusOr<uint64_t> PublisherCore::Publish(Loan& loan, const PublishOptions& options) {
  LoanStorage* const storage = StorageAs<LoanStorage>(loan.storage_);
  TB_RETURN_IF_ERROR(CheckPublishable(storage, options));
  stream::Writer& writer = roster_->writer;
  PrefetchToWrite(&writer.board().head());  // A polling subscriber may have taken it back.
  const Pool& pool = storage->pool();
  if (options.ready_fence != -1) [[unlikely]] {
    TB_RETURN_IF_ERROR(
        pool.AddFence(storage->slot_, options.ready_fence, MapMode::kWrite, options.timeout));
  }
  std::unique_lock lock(roster_->mutex);
  if (writer.MayBeBlocked() && writer.Blocker() != nullptr) [[unlikely]] {
    TB_RETURN_IF_ERROR(AwaitLossless(lock, options.timeout));
  }
  if (ended_) return absl::FailedPreconditionError(absl::StrFormat("stream %s has ended", name_));
  if (pool.has_dma_bufs) [[unlikely]] {
    TB_RETURN_IF_ERROR(storage->open_writes_.EndAll(pool.slot(storage->slot_)));
  }
  storage->writable_.store(false, std::memory_order_relaxed);
  storage->WriteHeader(writer.board().header(storage->slot_), options);
  const uint64_t sequence = writer.Publish(storage->slot_);
  // Subscribers' caches have the next slot's first lines. Get them back while nobody waits for us.
  if (!pool.has_dma_bufs && writer.HasFreeSlot()) {
    PrefetchToWrite(&writer.board().header(writer.free_slot()));
    PrefetchToWrite(pool.buffer(writer.free_slot(), 0).plain());
  }
  if (storage->unique()) {  // Do what OnLastRef would, under the lock that we have.
    loan.storage_.release();
    storage->core_.reset();  // Never the last: our caller has one.
    Return(*storage);
  }
  lock.unlock();
  loan.storage_.reset();
  return sequence;
}

absl::Status PublisherCore::AwaitLossless(std::unique_lock<LightMutex>& lock,
                                          absl::Duration timeout) {
  const Deadline deadline = Deadline::After(timeout);
  stream::Writer& writer = roster_->writer;
  while (const std::shared_ptr<stream::Listener> blocker = writer.Blocker()) {
    if (deadline.passed()) {
      return absl::DeadlineExceededError(absl::StrFormat(
          "stream %s is held up by its lossless subscriber %s, which has not taken frame %d%s",
          name_, blocker->process, blocker->seat.Cursor(),
          orphaned() ? "; the stream is orphaned, so that subscriber may be dead" : ""));
    }
    const uint64_t wanted = writer.WantedCursor();
    lock.unlock();
    blocker->AwaitCursor(wanted, deadline);
    lock.lock();
  }
  return absl::OkStatus();
}

absl::Status PublisherCore::SetLayout(const Layout& layout) {
  TB_RETURN_IF_ERROR(CheckNotInherited());
  const std::lock_guard lock(layout_mutex_);
  const std::shared_ptr<const Pool>& pool = format_->pool;  // Only this lock's holder changes it.
  const bool wanted_kind = std::ranges::all_of(pool->buffers, [this](const MappedBuffer& buffer) {
    return memory_.empty() || std::ranges::count(memory_, buffer.memory()) != 0;
  });
  absl::StatusOr<FrameFormat::Shared> format = FrameFormat::Encode(pool, layout);
  if (!format.ok() && pool->buffers.front().imported_inode() != 0) {
    return Annotate(format.status(), "an imported pool cannot grow; create the stream again");
  }
  if (!format.ok() || !wanted_kind) return ReplacePool(layout);
  UseFormat(*std::move(format));
  return absl::OkStatus();
}

absl::Status PublisherCore::ReplacePool(const Layout& layout) {
  v1::ReplacePoolRequest request;
  request.set_generation(++last_generation_);  // Even a call that failed may have used its number.
  *request.mutable_layout() = ToProto(layout);
  *request.mutable_memory() = memory_;
  const uint32_t slots = roster_->writer.board().geometry().slots();
  TB_ASSIGN_OR_RETURN(auto pool, RequestPool(hold_, std::move(request), slots));
  TB_ASSIGN_OR_RETURN(auto format, FrameFormat::Encode(std::move(pool), layout));
  UseFormat(std::move(format));
  return absl::OkStatus();
}

void PublisherCore::UseFormat(FrameFormat::Shared format) {
  const std::lock_guard lock(roster_->mutex);
  format_.swap(format);  // The old pool is unmapped after the lock is let go.
  for (LoanStorage* loan : idle_loans_) loan->SetFormat(nullptr);
  roster_->writer.board().generation().store(format_->pool->generation);
}

Layout PublisherCore::layout() const {
  if (inherited()) return {};
  const std::lock_guard lock(roster_->mutex);
  return format_->layout;
}

absl::Status PublisherCore::End() {
  TB_RETURN_IF_ERROR(CheckNotInherited());
  const std::lock_guard lock(roster_->mutex);
  if (!std::exchange(ended_, true)) roster_->writer.End();
  return absl::OkStatus();
}

absl::Status PublisherCore::WaitForSubscribers(size_t count, absl::Duration timeout) {
  TB_RETURN_IF_ERROR(CheckNotInherited());
  std::unique_lock lock(roster_->mutex);
  const stream::Listeners& listeners = roster_->writer.listeners();
  roster_->changed.wait_until(lock, Deadline::After(timeout).as_time_point(),
                              [&] { return listeners.size() >= count || orphaned(); });
  if (listeners.size() >= count) return absl::OkStatus();
  if (orphaned()) return OrphanedError(name_);
  return absl::DeadlineExceededError(
      absl::StrFormat("stream %s has %d of %d subscribers", name_, listeners.size(), count));
}

size_t PublisherCore::subscriber_count() const {
  if (inherited()) return 0;
  const std::lock_guard lock(roster_->mutex);
  return roster_->writer.listeners().size();
}

}  // namespace tensorbroker::internal
