#include "client/src/service/assignment.h"

#include <utility>

#include "client/src/service/membership.h"
#include "client/src/service/spare_loan.h"
#include "client/src/session/connector.h"
#include "client/src/stream/shipment.h"
#include "shm/status_macros.h"
#include "shm/text.h"

namespace tensorbroker::internal {

using service::CallSlot;

namespace {

// A small request in a later slot is copied. So the workers can keep any number after they have
// answered them, and the caller still has slots.
constexpr uint32_t kSlotsThatSmallRequestsPin = 64;

constexpr absl::Duration kRest = absl::Milliseconds(20);

}  // namespace

class Assignment::RequestFrame final : public MessageFrame {
 public:
  RequestFrame(std::shared_ptr<Assignment> owner, Block::Shared block)
      : MessageFrame(owner->peer_->membership().name(), owner->peer_->id(), std::move(block),
                     owner->header_.chunk),
        owner_(std::move(owner)) {}

  HoldRef attachment() const override { return owner_->peer_->membership().attachment(); }
  absl::StatusOr<Hold> KeepBlock() const override {
    owner_->shared().state |= CallSlot::kKept;
    return KeepInDaemon();
  }

 private:
  const std::shared_ptr<Assignment> owner_;
};

Assignment::Assignment(std::shared_ptr<Peer> peer, uint32_t slot)
    : peer_(std::move(peer)),
      slot_(slot),
      deadline_ns_(shared().deadline_ns.load(std::memory_order_relaxed)),
      header_(shared().header) {}

Assignment::~Assignment() {
  peer_->board().Announce(slot_, CallSlot::kReleased | (answered_ ? CallSlot::kAnswered : 0));
}

bool Assignment::wanted() const {
  return (shared().state & CallSlot::kUnwanted) == 0 && !peer_->gone && NowNanos() < deadline_ns_;
}

bool Assignment::Begin() {
  if (!wanted()) return false;
  shared().state |= CallSlot::kBegun;
  return true;
}

std::optional<Frame> Assignment::Read() {
  // Healing will let it be answered.
  const bool early = peer_->membership().orphaned() && !peer_->CanReplyWithNoDaemon();
  absl::StatusOr<StorageRef> storage = early ? StorageRef() : ReadStorage();
  if (storage.ok() && *storage) return MessageFrame::AsFrame(*std::move(storage));
  if (storage.ok() || IsUnanswered(storage.status()) || peer_->membership().orphaned()) {
    peer_->rest = Peer::Rest::kBegun;
    peer_->membership().TickBy(Deadline::After(kRest));
  } else {
    Fail(storage.status());
  }
  return std::nullopt;
}

absl::StatusOr<StorageRef> Assignment::ReadStorage() {
  TB_ASSIGN_OR_RETURN(Block::Shared block, peer_->RequestBlock(header_.block, header_.chunk));
  Block::Shared annex;
  if (header_.annex_block != 0) {
    TB_ASSIGN_OR_RETURN(annex, peer_->RequestBlock(header_.annex_block, header_.annex_chunk));
  }
  StorageRef storage(new RequestFrame(shared_from_this(), std::move(block)));
  RequestFrame& frame = *storage.get<RequestFrame>();
  TB_ASSIGN_OR_RETURN(const MessageFrame::Contents contents,
                      frame.Read(shared(), header_, annex.get(), peer_->layouts()));
  if (contents.notes.carried.empty()) {
    if (!frame.block().packed() || slot_ < kSlotsThatSmallRequestsPin) return storage;
    return FrameCopy::Of(frame, frame.attachment().session->connector());
  }
  TB_ASSIGN_OR_RETURN(
      StorageRef cargo,
      (Unpacker{
          .claim = [this](const CarriedBuffer& buffer) { return peer_->ClaimUpstream(buffer); },
          .bad_header = BadMessage,
          .hold = [&frame] { return frame.attachment(); }}
           .Unpack(contents.notes, &contents.layout, frame.block().layout)));
  if (cargo) cargo.get<ViewStorage>()->SetSlot(std::move(storage));
  return cargo;
}

absl::StatusOr<Loan> Assignment::Acquire(const Layout& layout) {
  if (layout.buffers().empty()) return absl::InvalidArgumentError("the layout is empty");
  absl::StatusOr<StorageRef> loan = peer_->LendForReply({layout, &peer_->membership().memory()});
  if (!loan.ok() && !absl::IsCancelled(loan.status()) && !absl::IsDeadlineExceeded(loan.status()))
    loan = SpareLoan::Create(*peer_, layout, loan.status());
  TB_RETURN_IF_ERROR(loan.status());
  return MessageLoan::AsLoan(*std::move(loan));
}

absl::Status Assignment::Reply(Loan& loan, std::string_view user_data) {
  MessageLoan* const storage = MessageLoan::In(loan, peer_.get());
  if (storage == nullptr)
    return absl::InvalidArgumentError("this loan is empty, or not from a request of this caller");
  TB_RETURN_IF_ERROR(CheckUserData(user_data));
  Message reply{.user_data = std::string(user_data)};
  TB_RETURN_IF_ERROR(reply.Describe(*storage, peer_->layouts()));
  absl::Status no_memory =
      storage->block().id == 0 ? static_cast<SpareLoan*>(storage)->why : absl::OkStatus();
  if (no_memory.ok() && reply.NeedsAnnex()) {
    TB_ASSIGN_OR_RETURN(const ChunkNeeds needs, ChunkNeeds::OfAnnex(reply.notes.size()));
    absl::StatusOr<StorageRef> annex = peer_->LendForReply(needs);
    if (absl::IsCancelled(annex.status())) return annex.status();
    no_memory = annex.status();
    reply.annex = std::move(annex).value_or(StorageRef());
  }
  if (!no_memory.ok() && peer_->membership().orphaned()) {
    peer_->starved = true;
    no_memory = absl::UnavailableError(
        "the reply needed new memory after tensorbrokerd had stopped; call again, or allow "
        "retries");
  } else if (!no_memory.ok()) {
    no_memory = Annotate(no_memory, "the caller has no memory for its reply");
  }
  TB_RETURN_IF_ERROR(storage->Seal());
  reply.loan = Loan(std::move(loan)).storage();
  no_memory.ok() ? Answer(reply) : Fail(no_memory);
  return absl::OkStatus();
}

void Assignment::Fail(const absl::Status& error) {
  // It allocates nothing, since a request that is dropped must always be answered.
  const size_t size = error.message().copy(shared().text.data(), kMaxUserData);
  shared().header = {.user_size = static_cast<uint16_t>(size),
                     .code = static_cast<uint16_t>(error.code())};
  answered_ = true;
}

void Assignment::Answer(Message& reply) {
  reply.header = {.sequence = header_.sequence,
                  .sent_ns = NowNanos(),
                  .timestamp_ns = header_.timestamp_ns,
                  .source_stream = header_.source_stream,
                  .source_sequence = header_.source_sequence};
  reply.WriteTo(shared());
  Peer::HandOver(reply.loan);
  Peer::HandOver(reply.annex);
  answered_ = true;
}

}  // namespace tensorbroker::internal
