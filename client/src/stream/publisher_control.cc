#include "client/src/stream/publisher_control.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "client/src/stream/stream_request.h"
#include "proto/layout_codec.h"
#include "proto/wire.h"
#include "shm/format.h"
#include "shm/status_macros.h"
#include "shm/text.h"

namespace tensorbroker::internal {

namespace {

constexpr int kMostUpdates = 8;

// The slots of a stream with no layout. A forwarded frame's own tensors mostly fit, and the slots
// have no pages until those are written.
constexpr uint64_t kBytesWithNoLayout = 16 << 10;

absl::StatusOr<Layout> LayoutOfSlots(const LayoutSpec& spec) {
  return Layout::Create(spec != LayoutSpec() ? spec
                                             : LayoutSpec{.buffers = {{kBytesWithNoLayout}}});
}

v1::UpdateTableRequest ResizeTo(const Layout& layout) {
  v1::UpdateTableRequest request;
  *request.mutable_resize() = ToProto(layout);
  return request;
}

// A block for `slot`. One of small slots has its neighbours too, in about a megabyte, or in an
// eighth of a deep pool.
v1::UpdateTableRequest BlockFor(const stream::Geometry& geometry, uint32_t slot, v1::BlockUse use,
                                const Layout& layout, bool packed) {
  const uint64_t in_megabyte =
      std::clamp<uint64_t>((1 << 20) / std::max<uint64_t>(layout.total_bytes(), 1), 2, 128);
  const uint32_t count =
      packed ? std::bit_floor(std::max<uint64_t>(in_megabyte, geometry.depth() / 8)) : 1;
  v1::UpdateTableRequest request;
  v1::UpdateTableRequest::NewBlock& block = *request.mutable_add();
  *block.mutable_layout() = ToProto(layout);
  block.set_first_slot(slot / count * count);
  block.set_count(std::min(count, geometry.slots() - block.first_slot()));
  block.set_use(use);
  return request;
}

// A GPU may go on writing a loan for a moment after its publisher has died.
v1::UpdateTableRequest RenewalOfLoans(const stream::Board& board, const SlotTable& table) {
  v1::UpdateTableRequest request;
  for (uint32_t slot = 0; slot < board.geometry().slots(); ++slot) {
    if (board.loan_mark(slot) == 0 || table.At(slot) == nullptr) continue;
    const auto is_device_memory = [](const MappedBuffer& buffer) {
      return buffer.type() != FdType::kMemfd;
    };
    if (board.device_writes() != 0 ||
        std::ranges::any_of(table.At(slot)->buffers, is_device_memory))
      request.add_renew(table.At(slot)->id);
  }
  return request;
}

bool CanBeOffered(const Block& block) {
  return std::ranges::all_of(block.buffers, [](const MappedBuffer& buffer) {
    return (buffer.type() == FdType::kMemfd || buffer.is_dma_buf()) && buffer.kept_fd() >= 0;
  });
}

}  // namespace

absl::StatusOr<std::shared_ptr<PublisherControl>> PublisherControl::Attach(
    Session& session, CallTimes times, std::string_view name, const StreamOptions& options) {
  TB_ASSIGN_OR_RETURN(const Layout layout, options.pool.empty() ? LayoutOfSlots(options.layout)
                                                                : Layout::Create(options.layout));
  TB_ASSIGN_OR_RETURN(const std::vector<int> imports, DescriptorsToImport(options, layout));
  TB_ASSIGN_OR_RETURN(v1::CreateStreamRequest request, StreamRequest(name, options, layout));
  TB_ASSIGN_OR_RETURN(Held<v1::Attachment> held, session.WithOffer(imports, request, times, [&] {
    return session.Acquire(request, times);
  }));
  const v1::Table& table = held.response.table();
  if (table.boards_size() != 1) return absl::DataLossError("tensorbrokerd gave no board");
  TB_ASSIGN_OR_RETURN(auto board, MapBoard(held.hold.ref(), table.boards(0), /*writable=*/true));
  request.clear_offer();
  *request.mutable_permissions() = held.response.permissions();
  const auto control = MakeUninheritable<PublisherControl>(std::move(held.hold), std::move(request),
                                                           held.response, std::move(board));
  control->has_layout_ = options.layout != LayoutSpec();
  TB_RETURN_IF_ERROR(control->Start(table, layout, imports, held.response.took_over()));
  control->hold().Watch(*control);
  return KeepAliveForFrames(DetachOnLastUser(control));
}

PublisherControl::PublisherControl(Hold hold, v1::CreateStreamRequest request,
                                   const v1::Attachment& attachment,
                                   std::pair<stream::Board, UniqueFd> board)
    : Attachment(std::move(hold), request.name()),
      request_(std::move(request)),
      stream_id_(attachment.stream()),
      since_(attachment.since()),
      epoch_(attachment.table().boards(0).epoch()),
      board_fd_(KeptFd::Keep(std::move(board.second), KeptFd::Of::kBoardOrSeat)),
      data_path_(*this, std::move(board.first), request_.geometry().adaptive_window()) {}

absl::Status PublisherControl::Start(const v1::Table& table, const Layout& layout,
                                     absl::Span<const int> imports, bool took_over) {
  const stream::Board& board = data_path_.board();
  board.Announce(stream::Presence::kLive);
  if (took_over) {
    TB_RETURN_IF_ERROR(Update(ResizeTo(layout), imports, layout));
    const v1::UpdateTableRequest renewal = RenewalOfLoans(board, *data_path_.table());
    if (!renewal.renew().empty()) TB_RETURN_IF_ERROR(Update(renewal));
    // Only now, so that a crash above loses nothing.
    for (uint32_t slot = 0; slot < board.geometry().slots(); ++slot) board.loan_mark(slot) = 0;
  } else {
    TB_ASSIGN_OR_RETURN(const auto next, Apply(table, layout));
    if (next) TB_RETURN_IF_ERROR(Update(*next, {}, layout));
  }
  // A layout that is nearly too long for a header leaves no room for the changes of single frames.
  const size_t layout_bytes = request_.layout().ByteSizeLong();
  const bool long_layout =
      layout_bytes > stream::kInlineNotesBytes * 3 / 4 && layout_bytes <= stream::kLayoutBytes;
  const size_t metadata_bytes = request_.geometry().metadata_bytes();
  if (long_layout || metadata_bytes != 0)
    annex_bytes_ = metadata_bytes + std::min(2 * layout_bytes, stream::kLayoutBytes);
  return CoverWithAnnexes();
}

absl::Status PublisherControl::Update(v1::UpdateTableRequest request, absl::Span<const int> imports,
                                      const std::optional<Layout>& layout) {
  const HoldRef attachment = hold().ref();
  Session& session = *attachment.session;
  for (int tries = 0; tries < kMostUpdates; ++tries) {
    request.set_hold(attachment.id);
    request.set_since(blocks_.version());
    const CallTimes times = session.UsualTimes();
    TB_ASSIGN_OR_RETURN(const v1::Table table,
                        session.WithOffer(std::exchange(imports, {}), request, times,
                                          [&] { return session.Call(request, times); }));
    TB_ASSIGN_OR_RETURN(std::optional<v1::UpdateTableRequest> next, Apply(table, layout));
    if (!next) return absl::OkStatus();
    request = *std::move(next);
  }
  return absl::AbortedError(Sprintf("the pool of stream %s keeps changing", quoted_name()));
}

absl::StatusOr<std::optional<v1::UpdateTableRequest>> PublisherControl::Apply(
    const v1::Table& table, const std::optional<Layout>& layout) {
  if (table.version() == applied_version_ && !layout) return std::nullopt;
  const HoldRef attachment = hold().ref();
  TB_RETURN_IF_ERROR(blocks_.Update(attachment, table));
  PublisherDataPath::Change change = SlotsToLend(blocks_, table);
  if (!table.imported() && change.order.slots.size() < table.needed_slots())
    return v1::UpdateTableRequest();
  if (change.table->regular.empty() && !data_path_.DriverPicks(*change.table))
    return ResizeTo(layout.value_or(data_path_.layout()));

  absl::Status mapped;
  SeatList seats = SeatList::Map(attachment, table, seats_, mapped);
  if (seats_unknown_) TB_RETURN_IF_ERROR(mapped);
  change.subscribers = seats.entries();
  change.version = table.version();
  change.layout = layout;
  // If it does not fit, the pool is that of a call which failed too late to stop the daemon.
  if (!data_path_.Apply(std::move(change)).ok())
    return ResizeTo(layout.value_or(data_path_.layout()));
  seats_ = std::move(seats);
  seats_unknown_ = false;
  needed_slots_ = table.needed_slots();
  warm_slots_ = table.warm_slots();
  // A seat that could not be mapped is not the caller's concern. Reconcile tries it again.
  applied_version_ = mapped.ok() ? table.version() : 0;
  return std::nullopt;
}

absl::Status PublisherControl::Reconcile() {
  absl::Status updated = Update({});
  if (!updated.ok()) {
    WatchPeers();
    return updated;
  }
  Tidy();
  const absl::Status covered = CoverWithAnnexes();
  if (applied_version_ == 0) return absl::UnavailableError("a seat could not be mapped");
  return absl::IsResourceExhausted(covered) ? absl::OkStatus()
                                            : covered;  // A frame that needs one says so.
}

void PublisherControl::Tidy() {
  if (young_until_.passed()) {
    data_path_.ComeOfAge();
    young_until_ = Deadline::Never();
  }
  const PoolUpkeep::Plan plan = upkeep_.Look(data_path_, blocks_, seats_.entries(), warm_slots_,
                                             request_.geometry().elastic());
  // Each of these only saves memory or time, and each that succeeds leads to another look.
  for (const v1::UpdateTableRequest& request : plan.requests) {
    if (!Update(request).ok()) break;
  }
  const bool may_adapt = request_.geometry().adaptive_window() &&
                         data_path_.layout().total_bytes() > stream::kSmallFrameBytes;
  hold().Poke(may_adapt ? std::min(plan.next, young_until_) : plan.next);
  if (plan.unfinished && plan.next == Deadline::Never()) data_path_.PokeAtNextLoan();
}

absl::Status PublisherControl::Allocate(
    const Layout& roomy, const Layout& exact,
    absl::FunctionRef<v1::UpdateTableRequest(const Layout&)> make,
    const std::optional<Layout>& layout) {
  const auto is_refusal = [](const absl::Status& status) {
    return absl::IsResourceExhausted(status) || absl::IsInvalidArgument(status);
  };
  absl::Status status = Update(make(roomy), {}, layout);
  if (!is_refusal(status)) return status;
  v1::UpdateTableRequest give_back;
  for (const Block::Shared& block : data_path_.table()->oversize) give_back.add_retire(block->id);
  TB_RETURN_IF_ERROR(Update(give_back));
  Tidy();
  return Update(make(exact), {}, layout);
}

absl::StatusOr<Loan> PublisherControl::AcquireSlow(absl::Duration timeout, const Layout* layout) {
  TB_ASSIGN_OR_RETURN(Loan loan, data_path_.AcquireSlow(timeout, layout));
  LoanStorage& storage = *StorageAs<LoanStorage>(loan.storage());
  if (storage.fast_path() && layout == nullptr) return loan;
  absl::Status prepared = layout == nullptr || storage.layout() == *layout
                              ? storage.PrepareNotes()
                              : absl::InvalidArgumentError("");
  // No free block fits the layout, or no header can describe it. Then it needs a block of its own.
  if (layout != nullptr && absl::IsInvalidArgument(prepared)) {
    {
      TB_ASSIGN_OR_RETURN(const auto lock, LockAttached());
      TB_RETURN_IF_ERROR(AddOversize(storage.slot(), *layout));
      if (!data_path_.UseOversize(storage, *layout))
        return absl::InternalError("the frame's block has gone");
    }
    prepared = storage.PrepareNotes();
  }
  if (!prepared.ok()) return prepared;
  return loan;
}

absl::Status PublisherControl::AddOversize(uint32_t slot, const Layout& layout) {
  const std::shared_ptr<const SlotTable> table = data_path_.table();
  if (table->imported) {
    return absl::InvalidArgumentError(
        Sprintf("the layout does not fit the imported pool of stream %s, which cannot grow",
                quoted_name()));
  }
  // Frames of varying sizes soon all fit the largest block so far, unless that is far too large.
  const Layout& largest =
      (table->oversize.empty() ? table->regular.front() : table->oversize.back())->layout;
  const Layout roomy =
      2 * layout.total_bytes() > largest.total_bytes() ? WithHeadroom(layout, largest) : layout;
  return Allocate(roomy, layout, [&](const Layout& wanted) {
    const bool packed =
        table->regular.front()->packed() && wanted.total_bytes() <= stream::kSmallFrameBytes;
    return BlockFor(data_path_.board().geometry(), slot, v1::BLOCK_OVERSIZE, wanted, packed);
  });
}

absl::Status PublisherControl::ReserveAnnex(LoanStorage& loan, size_t size) {
  if (data_path_.UseAnnex(loan, size)) return absl::OkStatus();
  TB_ASSIGN_OR_RETURN(const auto lock, LockAttached());
  TB_RETURN_IF_ERROR(Annotate(
      AddAnnex(loan.slot(),
               std::clamp<size_t>(std::bit_ceil(2 * size), annex_bytes_,
                                  std::max(std::bit_ceil(size),
                                           stream::kMaxMetadataBytes + stream::kLayoutBytes))),
      "making room for the frame's metadata and layout"));
  return data_path_.UseAnnex(loan, size) ? absl::OkStatus()
                                         : absl::InternalError("the frame's annex has gone");
}

absl::Status PublisherControl::AddAnnex(uint32_t slot, size_t size) {
  TB_ASSIGN_OR_RETURN(const Layout layout,
                      Layout::Create(LayoutOf({DType::kUint8, {static_cast<int64_t>(size)}})));
  return Update(
      BlockFor(data_path_.board().geometry(), slot, v1::BLOCK_ANNEX, layout, /*packed=*/true));
}

absl::Status PublisherControl::CoverWithAnnexes() {
  const std::shared_ptr<const SlotTable> table = data_path_.table();
  std::vector<Block::Shared> annexes = table->annexes;
  if (annex_bytes_ == 0 && annexes.empty()) return absl::OkStatus();
  std::vector<uint32_t> slots;
  for (uint32_t slot = 0; slot < table->by_slot.size(); ++slot) {
    if (table->At(slot) != nullptr) slots.push_back(slot);
  }
  for (const uint32_t slot : slots) {
    const auto covers = [slot](const Block::Shared& annex) { return annex->Has(slot); };
    if (annex_bytes_ == 0 || std::ranges::any_of(annexes, covers)) continue;
    TB_RETURN_IF_ERROR(AddAnnex(slot, annex_bytes_));
    annexes = data_path_.table()->annexes;
  }
  // Those of slots that the pool no longer has go.
  v1::UpdateTableRequest unused;
  for (const Block::Shared& annex : annexes) {
    if (std::ranges::none_of(slots, [&](uint32_t slot) { return annex->Has(slot); }))
      unused.add_retire(annex->id);
  }
  return unused.retire().empty() ? absl::OkStatus() : Update(unused);
}

absl::Status PublisherControl::TrySetLayout(const Layout& layout) {
  const std::shared_ptr<const SlotTable> table = data_path_.table();
  if (!data_path_.DriverPicks(*table) && data_path_.layout() == layout) return absl::OkStatus();
  const uint64_t before = data_path_.layout().total_bytes();
  TB_RETURN_IF_ERROR(data_path_.Apply({.layout = layout}));
  const uint64_t slot_bytes =
      table->regular.empty() ? 0 : table->regular.front()->layout.total_bytes();
  if (2 * std::max(before, layout.total_bytes()) > slot_bytes) upkeep_.NoteFullSlots();
  if (2 * layout.total_bytes() <= slot_bytes && slot_bytes > stream::kSmallFrameBytes)
    hold().Poke(Deadline::After(absl::Milliseconds(100)));
  return absl::OkStatus();
}

absl::Status PublisherControl::SetLayoutSpec(const LayoutSpec& spec) {
  TB_ASSIGN_OR_RETURN(const Layout layout, LayoutOfSlots(spec));
  TB_RETURN_IF_ERROR(SetLayout(layout));
  has_layout_ = spec != LayoutSpec();
  forwarder_.ForgetPostedLayout();
  return absl::OkStatus();
}

absl::Status PublisherControl::SetLayout(const Layout& layout) {
  const absl::Status fitted = TrySetLayout(layout);
  if (fitted.ok()) return absl::OkStatus();
  if (const auto table = data_path_.table(); table->imported && !data_path_.DriverPicks(*table)) {
    return Annotate(fitted, "an imported pool cannot grow; create the stream again");
  }
  TB_ASSIGN_OR_RETURN(const auto lock, LockAttached());
  if (TrySetLayout(layout).ok()) return absl::OkStatus();  // Another thread has grown it.
  upkeep_.NoteFullSlots();
  Layout roomy = layout;
  if (const auto table = data_path_.table(); !table->imported)
    roomy = WithHeadroom(layout, table->regular.front()->layout);
  TB_RETURN_IF_ERROR(Allocate(roomy, layout, ResizeTo, layout));
  Tidy();
  return absl::OkStatus();
}

absl::StatusOr<Loan> PublisherControl::Import(const Layout& layout, absl::Span<const int> fds,
                                              std::shared_ptr<void> holder) {
  TB_ASSIGN_OR_RETURN(const ImportedSlots::Files files, ImportedSlots::Identify(layout, fds));
  ImportedSlots::Holders released;  // They go after the lock.
  TB_ASSIGN_OR_RETURN(const auto importing, importing_.LockUnlessInterrupted());
  const std::vector<bool> busy =
      data_path_.BusySlots(imported_.Extent(needed_slots_ + request_.geometry().depth()));
  released = imported_.Release(busy);
  TB_ASSIGN_OR_RETURN(const uint32_t slot, imported_.SlotFor(files, busy));
  const std::shared_ptr<const SlotTable> table = data_path_.table();
  const Block* const block = data_path_.DriverPicks(*table) ? table->At(slot) : nullptr;
  if (block == nullptr || block->layout != layout || !ImportedSlots::Has(*block, files)) {
    TB_ASSIGN_OR_RETURN(const auto lock, LockAttached());
    data_path_.LeaveImportsToDriver();
    v1::UpdateTableRequest request =
        BlockFor(data_path_.board().geometry(), slot, v1::BLOCK_REGULAR, layout, /*packed=*/false);
    const std::vector<uint32_t> stale = imported_.ForgetStale();
    for (const Block::Shared& other : table->regular) {
      if (other->layout != layout || std::ranges::count(stale, other->first_slot) != 0)
        request.add_retire(other->id);
    }
    TB_RETURN_IF_ERROR(Update(std::move(request), fds, layout));
  }
  TB_ASSIGN_OR_RETURN(Loan loan, data_path_.AcquireSlot(slot));
  imported_.Lend(slot, files, std::move(holder));
  return loan;
}

size_t PublisherControl::ReleaseImports() {
  ImportedSlots::Holders released;
  const auto importing = importing_.LockUnlessInterrupted();
  if (!importing.ok()) return SIZE_MAX;
  if (imported_.lent() != 0)
    released = imported_.Release(data_path_.BusySlots(imported_.Extent(0)));
  return imported_.lent();
}

void PublisherControl::WatchPeers() {
  if (young_until_.passed()) data_path_.ComeOfAge();
  SeatList living = seats_.Living();
  if (living.entries().size() == seats_.entries().size()) return;
  data_path_.Apply({.subscribers = living.entries()}).IgnoreError();
  seats_ = std::move(living);
}

absl::Status PublisherControl::Reattach(Session& session, std::optional<Hold>& hold) {
  // Without its buffers, the frames that are in the window now are lost to whoever has not mapped
  // them.
  absl::Status adopted = AskForAdoption(session, hold, /*with_buffers=*/true);
  if (absl::IsResourceExhausted(adopted) && !data_path_.table()->imported)
    adopted = AskForAdoption(session, hold, /*with_buffers=*/false);
  if (adopted.ok()) seats_unknown_ = true;  // The daemon has other ids for them.
  return adopted;
}

absl::Status PublisherControl::AskForAdoption(Session& session, std::optional<Hold>& hold,
                                              bool with_buffers) {
  const std::shared_ptr<const SlotTable> table = data_path_.table();
  v1::AdoptStreamRequest request;
  request.set_id(stream_id_);
  request.set_since(since_);
  request.set_epoch(epoch_);
  request.set_imported(table->imported);
  request.set_sparse(table->sparse);
  *request.mutable_stream() = request_;
  *request.mutable_stream()->mutable_layout() =
      ToProto(table->regular.empty() ? data_path_.layout() : table->regular.front()->layout);

  std::vector<int> fds = {board_fd_ != nullptr ? board_fd_->Use() : -1};
  seats_.Offer(request, fds);
  bool whole = std::ranges::count(fds, -1) == 0 && fds.size() <= wire::kMaxImports;
  for (const auto& [id, entry] : blocks_.entries()) {
    if (entry.mapped == nullptr) continue;
    const Block& mapped = *entry.mapped;
    v1::Block& block = *request.add_blocks() = entry.message;
    // The last table may not have been applied, and the one that is in force counts.
    if (block.use() == v1::BLOCK_REGULAR)
      block.set_retired(table->At(mapped.first_slot) != &mapped);
    if (with_buffers && !block.buffers().empty() &&
        fds.size() + mapped.buffers.size() <= wire::kMaxImports && CanBeOffered(mapped)) {
      for (const MappedBuffer& buffer : mapped.buffers) fds.push_back(buffer.kept_fd());
    } else {
      block.clear_buffers();
      block.clear_layout();
      whole &= block.retired() || !table->imported || data_path_.DriverPicks(*table);
    }
  }
  if (!whole) {
    return absl::ResourceExhaustedError(
        Sprintf("its descriptors number over %d, or did not fit in the quarter of RLIMIT_NOFILE "
                "that is kept for healing; create it again, and raise that limit",
                wire::kMaxImports));
  }
  const CallTimes times = session.UsualTimes();
  return session
      .WithOffer(fds, request, times, [&] { return session.AcquireInto(hold, request, times); })
      .status();
}

absl::Status PublisherControl::WaitForSubscribers(size_t count, absl::Duration timeout) {
  TB_ASSIGN_OR_RETURN(const size_t present,
                      data_path_.AwaitSubscribers(count, Deadline::After(timeout)));
  if (present >= count) return absl::OkStatus();
  if (orphaned()) return OrphanedError();
  return absl::DeadlineExceededError(
      Sprintf("stream %s has %d of %d subscribers", quoted_name(), present, count));
}

}  // namespace tensorbroker::internal
