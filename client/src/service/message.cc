#include "client/src/service/message.h"

#include <algorithm>
#include <utility>

#include "client/src/stream/metadata_codec.h"
#include "shm/format.h"
#include "shm/status_macros.h"

namespace tensorbroker::internal {

namespace {

constexpr size_t kMaxMessageLayoutBytes = 4 << 20;

}  // namespace

absl::Status BadMessage(std::string_view why) {
  return absl::DataLossError(Sprintf("a service's message is malformed: %s", why));
}

absl::StatusOr<std::string> MessageLayouts::Encode(const Layout& layout) {
  const std::lock_guard lock(mutex_);
  const std::string& encoded = sent_.Encode(layout);
  if (encoded.size() <= kMaxMessageLayoutBytes) return encoded;
  return absl::InvalidArgumentError(
      Sprintf("the layout takes %d bytes to describe; the limit is %d", encoded.size(),
              kMaxMessageLayoutBytes));
}

absl::StatusOr<Layout> MessageLayouts::Decode(std::string_view encoded) {
  const std::lock_guard lock(mutex_);
  const absl::StatusOr<const Layout*> layout = received_.Decode(encoded);
  if (layout.ok()) return **layout;
  return BadMessage(std::string(layout.status().message()));
}

MessageLoan::MessageLoan(const void* lender, Block::Shared block, uint32_t chunk,
                         const Layout& layout)
    : SlotStorage(kRole), lender_(lender) {
  UseLayout(layout);
  OpenGuarded(std::move(block), chunk, /*writable=*/true);
}

MessageLoan* MessageLoan::In(const Loan& loan, const void* lender) {
  auto* const storage = StorageAs<MessageLoan>(loan.storage());
  return storage != nullptr && storage->lender_ == lender && storage->writable() ? storage
                                                                                 : nullptr;
}

absl::Status MessageLoan::SetLayout(const Layout& layout) {
  TB_RETURN_IF_ERROR(PrepareForLayout(layout));
  UseLayout(layout);
  return absl::OkStatus();
}

absl::Status MessageLoan::SetMetadata(const FrameMetadata& metadata) {
  std::string encoded;
  TB_RETURN_IF_ERROR(EncodeMetadata(metadata, encoded));
  metadata_ = std::move(encoded);
  return absl::OkStatus();
}

absl::Status MessageLoan::Seal() {
  TB_RETURN_IF_ERROR(DetachArrays());
  if (block_->has_dma_bufs) TB_RETURN_IF_ERROR(open_writes_.EndAll(block_->buffers));
  plain_writable_.store(false, std::memory_order_relaxed);
  return absl::OkStatus();
}

void MessageLoan::OnLastRef() noexcept {
  if (!inherited() && ForgetArrays()) delete this;
}

absl::Status Message::Describe(const MessageLoan& written, MessageLayouts& layouts) {
  TB_ASSIGN_OR_RETURN(notes.layout, layouts.Encode(written.layout()));
  notes.metadata = written.metadata();
  return absl::OkStatus();
}

void Message::WriteTo(service::CallSlot& slot) const {
  service::MessageHeader whole = header;
  char* room = std::ranges::copy(user_data, slot.text.data()).out;
  if (const auto* const chunk = loan.get<MessageLoan>()) {
    whole.block = chunk->block().id;
    whole.chunk = chunk->slot();
  }
  if (const auto* const chunk = annex.get<MessageLoan>()) {
    whole.annex_block = chunk->block().id;
    whole.annex_chunk = chunk->slot();
    room = reinterpret_cast<char*>(chunk->block().first_byte(chunk->slot()));
  }
  whole.user_size = user_data.size();
  whole.notes_size = notes.size();
  whole.note_sizes = WriteNotes(notes, room);
  slot.header = whole;
}

std::string_view UserDataIn(const service::CallSlot& slot, const service::MessageHeader& header) {
  return {slot.text.data(), std::min<size_t>(header.user_size, kMaxUserData)};
}

MessageFrame::MessageFrame(std::string_view service, uint64_t channel, Block::Shared block,
                           uint32_t chunk)
    : ReceivedStorage(Role::kMessage) {
  facts_.stream_name = service;
  facts_.id.stream = channel;
  UseLayout(block->layout);
  OpenGuarded(std::move(block), chunk, /*writable=*/false);
}

absl::StatusOr<MessageFrame::Contents> MessageFrame::Read(const service::CallSlot& slot,
                                                          const service::MessageHeader& header,
                                                          const Block* annex,
                                                          MessageLayouts& layouts) {
  facts_.user_size = UserDataIn(slot, header).copy(facts_.user.data(), facts_.user.size());
  std::string_view room =
      std::string_view(slot.text.data(), slot.text.size()).substr(facts_.user_size);
  if (annex != nullptr) {
    if (annex->plain == nullptr) return BadMessage("its notes are in a device's memory");
    room = {reinterpret_cast<const char*>(annex->first_byte(header.annex_chunk)),
            annex->layout.buffers().front().size};
  }
  constexpr size_t kMaxNotes = 2 * kMaxMessageLayoutBytes + kMaxBuffers * stream::kSmallFrameBytes;
  if (header.notes_size > std::min(room.size(), kMaxNotes))
    return BadMessage("its notes do not fit their room");
  notes_ = room.substr(0, header.notes_size);
  const std::optional<Notes> notes = SplitNotes(notes_, header.note_sizes, kMaxMessageLayoutBytes);
  if (!notes || notes->layout.empty()) return BadMessage("its notes are incomplete");
  TB_ASSIGN_OR_RETURN(Layout layout, layouts.Decode(notes->layout));
  if (notes->carried.empty()) {
    if (!block_->Fits(layout)) return BadMessage(std::string(block_->CheckFit(layout).message()));
    UseLayout(layout);
  }
  facts_.id.sequence = header.sequence;
  facts_.timestamp_ns = header.timestamp_ns;
  facts_.source = {header.source_stream, header.source_sequence};
  facts_.metadata = notes->metadata;
  facts_.more_sources = notes->more_sources;
  return Contents{*notes, std::move(layout)};
}

absl::StatusOr<Hold> MessageFrame::KeepInDaemon() const {
  const HoldRef hold = attachment();
  v1::KeepFrameRequest request;
  request.set_attachment(hold.id);
  request.set_channel(facts_.id.stream);
  request.set_block(block_->id);
  TB_ASSIGN_OR_RETURN(Held<v1::Grant> kept,
                      hold.session->Acquire(request, hold.session->UsualTimes()));
  return std::move(kept.hold);
}

void MessageFrame::OnLastRef() noexcept {
  if (!inherited()) delete this;
}

}  // namespace tensorbroker::internal
