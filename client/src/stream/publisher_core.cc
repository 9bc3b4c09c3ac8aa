#include "client/src/stream/publisher_core.h"

#include <algorithm>
#include <utility>

#include "client/src/session/connector.h"
#include "shm/format.h"
#include "shm/os/interruption.h"
#include "shm/status_macros.h"
#include "shm/text.h"

namespace tensorbroker::internal {

namespace {

constexpr int kMostRefreshes = 8;
constexpr absl::Duration kPauseAfterRefusal = absl::Seconds(1);

}  // namespace

absl::StatusOr<std::shared_ptr<PublisherCore>> PublisherCore::Attach(Session& session,
                                                                     CallTimes times,
                                                                     std::string_view name,
                                                                     const StreamOptions& options,
                                                                     const ServiceRole& role) {
  TB_ASSIGN_OR_RETURN(const Layout layout, Layout::Create(options.layout));
  TB_ASSIGN_OR_RETURN(const std::vector<int> imports, DescriptorsToImport(options, layout));
  TB_ASSIGN_OR_RETURN(v1::CreateStreamRequest request, StreamRequest(name, options, layout));
  request.set_service(role.service);
  request.set_peer(role.peer);
  TB_ASSIGN_OR_RETURN(Held<v1::Attachment> held, session.WithOffer(imports, request, times, [&] {
    return session.Acquire(request, times);
  }));
  const HoldRef hold = held.hold.ref();
  TB_ASSIGN_OR_RETURN(MappedAttachment mapped,
                      MappedAttachment::Map(hold, held.response, /*writable=*/true));

  PoolRequests pools(request);
  const Pool::Source source{hold, mapped.board.geometry(), /*writable=*/true, {mapped.pool}};
  TB_ASSIGN_OR_RETURN(mapped.pool, pools.TakeOver(source, mapped.board, layout, imports));
  request.clear_offer();
  *request.mutable_geometry() = held.response.geometry();
  if (held.response.has_permissions()) *request.mutable_permissions() = held.response.permissions();

  const Pool::Shared pool = mapped.pool;
  const auto core =
      MakeUninheritable<PublisherCore>(std::move(held.hold), std::move(request),
                                       held.response.stream(), std::move(mapped), std::move(pools));
  core->state_.board().Announce(stream::Presence::kLive);
  // Seats that an earlier publisher admitted have claims, so every one must be known by now.
  TB_RETURN_IF_ERROR(core->Refresh(pool, layout));
  core->hold_.Watch(*core);
  return ForHandles(ForProgram(core));
}

PublisherCore::PublisherCore(Hold hold, v1::CreateStreamRequest request, uint64_t stream_id,
                             MappedAttachment mapped, PoolRequests pools)
    : hold_(std::move(hold)),
      request_(std::move(request)),
      stream_id_(stream_id),
      board_fd_(KeptFd::Keep(std::move(mapped.board_fd), KeptFd::Of::kBoardOrSeat)),
      state_(*this, request_.name(), std::move(mapped.board), mapped.pool),
      pools_(std::move(pools)) {}

Pool::Source PublisherCore::SourceWith(Pool::Shared known) const {
  return {hold_.ref(), state_.board().geometry(), /*writable=*/true, {std::move(known)}};
}

absl::Status PublisherCore::TrySetLayout(const Layout& layout) {
  while (true) {
    const FrameFormat::Shared present = state_.format();
    if (state_.DriverPicks(*present->pool))
      return absl::FailedPreconditionError("its pool is imported");
    if (present->layout == layout) return absl::OkStatus();
    TB_ASSIGN_OR_RETURN(FrameFormat::Shared format, FrameFormat::Encode(present->pool, layout));
    if (state_.Apply({.from = present, .to = std::move(format)})) return absl::OkStatus();
  }
}

absl::Status PublisherCore::SetLayout(const Layout& layout) {
  const absl::Status fitted = TrySetLayout(layout);
  if (fitted.ok()) return absl::OkStatus();
  if (const Pool::Shared pool = state_.format()->pool;
      pool->imported() && !state_.DriverPicks(*pool))
    return Annotate(fitted, "an imported pool cannot grow; create the stream again");

  TB_ASSIGN_OR_RETURN(const auto lock, LockUnlessInterrupted(upkeep_));
  if (TrySetLayout(layout).ok()) return absl::OkStatus();  // Another thread has grown it.
  TB_RETURN_IF_ERROR(HealIfLost());
  const Pool::Shared outgrown = state_.format()->pool;
  TB_ASSIGN_OR_RETURN(Pool::Shared pool, outgrown->imported()
                                             ? pools_.Replace(SourceWith(outgrown), layout)
                                             : pools_.Grow(SourceWith(outgrown), layout));
  const absl::Status refreshed = Refresh(std::move(pool), layout);
  // A seat that could not be mapped is not the caller's concern.
  return state_.format()->pool != outgrown ? absl::OkStatus() : refreshed;
}

absl::StatusOr<Loan> PublisherCore::Import(const Layout& layout, absl::Span<const int> fds,
                                           std::shared_ptr<void> holder) {
  TB_ASSIGN_OR_RETURN(const ImportedSlots::Files files, ImportedSlots::Identify(layout, fds));
  ImportedSlots::Holders released;  // They go after the lock.
  const std::lock_guard lock(importing_);
  const std::vector<bool> busy = state_.BusySlots();
  released = imported_.Release(busy);
  TB_ASSIGN_OR_RETURN(const uint32_t slot, imported_.SlotFor(files, busy));
  const Pool::Shared pool = state_.format()->pool;
  if (!state_.DriverPicks(*pool) || pool->layout != layout ||
      !ImportedSlots::Has(*pool, slot, files)) {
    TB_RETURN_IF_ERROR(ImportIntoPool(layout, slot, fds));
  }
  TB_ASSIGN_OR_RETURN(Loan loan, state_.AcquireSlot(slot));
  imported_.Lend(slot, files, std::move(holder));
  return loan;
}

absl::Status PublisherCore::ImportIntoPool(const Layout& layout, uint32_t slot,
                                           absl::Span<const int> fds) {
  TB_ASSIGN_OR_RETURN(const auto lock, LockUnlessInterrupted(upkeep_));
  TB_RETURN_IF_ERROR(HealIfLost());
  if (state_.board().geometry().packed()) {
    return absl::FailedPreconditionError("a packed pool cannot import; lower the stream's depth");
  }
  state_.LeaveImportsToDriver();
  const Pool::Shared before = state_.format()->pool;
  TB_ASSIGN_OR_RETURN(Pool::Shared pool,
                      pools_.Import(SourceWith(before), layout, slot, fds, imported_.KeepRecent()));
  const absl::Status refreshed = Refresh(std::move(pool), layout);
  return state_.format()->pool != before ? absl::OkStatus() : refreshed;
}

size_t PublisherCore::ReleaseImports() {
  ImportedSlots::Holders released;
  const std::lock_guard lock(importing_);
  if (imported_.lent() != 0) released = imported_.Release(state_.BusySlots());
  return imported_.lent();
}

absl::Status PublisherCore::HealIfLost() {
  if (!hold_.lost()) return absl::OkStatus();
  const HoldRef lost = hold_.ref();
  const auto successor = lost.session->connector()->LiveSession(lost.session->UsualTimes());
  const absl::Status healed = successor.ok() ? Heal(**successor) : successor.status();
  return healed.ok() || absl::IsCancelled(healed) ? healed : DaemonLostError();
}

absl::Status PublisherCore::Refresh(Pool::Shared pool, const std::optional<Layout>& layout) {
  const HoldRef hold = hold_.ref();
  const stream::Geometry& geometry = state_.board().geometry();
  v1::GetSeatsRequest request;
  request.set_hold(hold.id);

  for (int tries = 0; tries < kMostRefreshes; ++tries) {
    TB_ASSIGN_OR_RETURN(const v1::SeatList list,
                        hold.session->Call(request, hold.session->UsualTimes()));
    if (!list.kept().empty() && *list.kept().rbegin() > pool->generation) {
      TB_ASSIGN_OR_RETURN(pool, Pool::Fetch(SourceWith(pool), /*generation=*/0));
    }
    absl::Status outcome;
    SeatList seats = SeatList::Map(hold, list, seats_, outcome);
    if (renumbered_) TB_RETURN_IF_ERROR(outcome);  // The one left out may have claims.
    // The pool may have shrunk since that list.
    if (!pool->imported() &&
        pool->slots.size() < geometry.depth() + geometry.loans() + seats.room())
      continue;
    TB_ASSIGN_OR_RETURN(KeptPools kept, kept_pools_.Next(SourceWith(pool), list, renumbered_));

    PublisherState::Change change{.subscribers = &seats.entries()};
    const uint32_t named = state_.board().generation().load();
    const bool adopted = pool->generation == adopted_generation_ && pool->Serves(named);
    change.generation = adopted ? named : pool->generation;
    do {
      change.to = change.from = state_.format();
      if (layout || pool != change.from->pool) {
        change.to =
            FrameFormat::Encode(pool, layout.value_or(change.from->layout)).value_or(nullptr);
      }
    } while (change.to != nullptr && !state_.Apply(change));
    if (change.to != nullptr) {
      seats_ = std::move(seats);
      kept_pools_ = std::move(kept);
      renumbered_ = false;
      return outcome;
    }
    // The newest pool is that of a SetLayout which failed too late to stop the daemon.
    TB_ASSIGN_OR_RETURN(pool,
                        pools_.Replace(SourceWith(pool), layout.value_or(change.from->layout)));
  }
  return absl::AbortedError(Sprintf("the pool of stream %s keeps changing", state_.name()));
}

absl::Status PublisherCore::Sync() {
  // The session's thread has other streams to serve, and comes back to this one.
  const std::unique_lock lock(upkeep_, std::try_to_lock);
  if (!lock) return absl::UnavailableError("the pool is being replaced");
  return Refresh(state_.format()->pool, std::nullopt);
}

void PublisherCore::UseSeats(SeatList seats) {
  PublisherState::Change change{.subscribers = &seats.entries()};
  do {
    change.to = change.from = state_.format();
  } while (!state_.Apply(change));
  seats_ = std::move(seats);
}

void PublisherCore::Orphaned(Session* successor) {
  const std::unique_lock lock(upkeep_, std::try_to_lock);
  if (!lock || !hold_.lost()) return;
  if (SeatList living = seats_.Living(); living.entries() != seats_.entries())
    UseSeats(std::move(living));
  if (successor == nullptr || !next_adoption_.passed()) return;

  const absl::Status healed = Heal(*successor);
  // NOT_FOUND: it is part of a service, and its peer has yet to heal.
  const bool failed = !healed.ok() && !successor->lost() && !absl::IsNotFound(healed);
  refusal_ = failed && !IsUnanswered(healed) ? healed : absl::OkStatus();
  refused_ = !refusal_.ok();
  if (!failed) return;
  next_adoption_ = Deadline::After(kPauseAfterRefusal);
  state_.Wake();
}

uint32_t PublisherCore::NewestGeneration() const {
  return std::max(state_.format()->pool->generation, adopted_generation_);
}

absl::Status PublisherCore::Heal(Session& successor) {
  const std::shared_ptr<Session> session = successor.OrSessionOf(unanswered_);
  if (unanswered_ && &unanswered_->session() != session.get()) {
    unanswered_.reset();
    // That daemon may have adopted it, and given out this number.
    adopted_generation_ = NewestGeneration() + wire::kGenerationsSkipped;
  }
  // With less, the frames that are in the window now are lost to whoever has not mapped them.
  using Part = KeptPools::Part;
  absl::Status adopted;
  for (const Part part : {Part::kAll, Part::kPresent, Part::kNone}) {
    if (part == Part::kNone && state_.format()->pool->imported()) break;
    adopted = AskForAdoption(*session, part);
    if (!absl::IsResourceExhausted(adopted) && !absl::IsUnimplemented(adopted)) break;
  }
  TB_RETURN_IF_ERROR(adopted);
  // Not the answer's generation: if it was asked for again, the pool may have changed since.
  adopted_generation_ = NewestGeneration() + wire::kGenerationsSkipped;
  renumbered_ = true;
  refused_ = false;
  hold_.Replace(unanswered_, *this);
  return absl::OkStatus();
}

absl::Status PublisherCore::AskForAdoption(Session& successor, KeptPools::Part part) {
  v1::AdoptStreamRequest request;
  request.set_id(stream_id_);
  *request.mutable_stream() = request_;
  std::vector<int> fds = {board_fd_ != nullptr ? board_fd_->get() : -1};
  seats_.Offer(request, fds);
  kept_pools_.Offer(part, request, fds);
  request.mutable_pools()->rbegin()->set_generation(NewestGeneration());

  if (std::ranges::count(fds, -1) != 0) {
    return absl::ResourceExhaustedError(
        "its descriptors did not fit in the quarter of RLIMIT_NOFILE that is kept for healing; "
        "create it again, and raise that limit");
  }
  if (fds.size() > wire::kMaxImports) {
    return absl::ResourceExhaustedError(
        Sprintf("it has %d descriptors, and the limit is %d; create it again", fds.size(),
                wire::kMaxImports));
  }
  const CallTimes times = successor.UsualTimes();
  const auto adopt = [&] { return successor.AcquireInto(unanswered_, request, times); };
  return successor.WithOffer(fds, request, times, adopt).status();
}

void PublisherCore::Detach() { hold_.Drop(); }

absl::Status PublisherCore::WaitForSubscribers(size_t count, absl::Duration timeout) {
  const size_t present =
      state_.AwaitSubscribers(count, Deadline::After(timeout), [this] { return refused_.load(); });
  if (present >= count) return absl::OkStatus();
  if (!orphaned()) {
    return absl::DeadlineExceededError(
        Sprintf("stream %s has %d of %d subscribers", state_.name(), present, count));
  }
  if (!refused_) return OrphanedError(state_.name());
  const std::lock_guard lock(upkeep_);
  return OrphanedError(state_.name(), refusal_);
}

}  // namespace tensorbroker::internal
