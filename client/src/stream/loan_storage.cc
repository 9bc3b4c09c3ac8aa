#include "client/src/stream/loan_storage.h"

#include <algorithm>

#include "client/src/stream/metadata_codec.h"
#include "client/src/stream/publisher_control.h"
#include "shm/format.h"
#include "shm/status_macros.h"

namespace tensorbroker::internal {

absl::Status LoanStorage::SetLayout(const Layout& layout) {
  TB_RETURN_IF_ERROR(PrepareForLayout(layout));
  TB_RETURN_IF_ERROR(PrepareNotes(layout, notes_.metadata.size()));
  set_fast_path(false);
  UseLayout(layout);
  return absl::OkStatus();
}

absl::Status LoanStorage::SetMetadata(const FrameMetadata& metadata) {
  TB_RETURN_IF_ERROR(EncodeMetadata(metadata, scratch_));
  TB_RETURN_IF_ERROR(PrepareNotes(layout(), scratch_.size()));
  set_fast_path(false);
  notes_.metadata.swap(scratch_);
  return absl::OkStatus();
}

absl::Status LoanStorage::PrepareNotes(const Layout& layout, size_t metadata_size) {
  const std::string_view encoded =
      layout != block_->layout ? layouts_.Encode(layout) : std::string_view();
  if (encoded.size() > stream::kLayoutBytes) {
    return absl::InvalidArgumentError(
        Sprintf("the layout takes %d bytes to describe and a frame's header has %d", encoded.size(),
                stream::kLayoutBytes));
  }
  TB_RETURN_IF_ERROR(ReserveNotes(metadata_size + encoded.size()));
  notes_.layout = encoded;
  return absl::OkStatus();
}

absl::Status LoanStorage::ReserveNotes(size_t size) {
  return size > stream::kInlineNotesBytes ? owner_->ReserveAnnex(*this, size) : absl::OkStatus();
}

absl::Status LoanStorage::SetMoreSources(absl::Span<const FrameId> sources) {
  if (sources.empty() && notes_.more_sources.empty()) return absl::OkStatus();
  if (sources.size() >= kMaxSources) {
    return absl::InvalidArgumentError(
        Sprintf("the frame has %d sources; the limit is %d", sources.size() + 1, kMaxSources));
  }
  set_fast_path(false);
  notes_.more_sources = BytesOfEntries(sources);
  return ReserveNotes(notes_.size());
}

absl::Status LoanStorage::SwapNotes(OwnNotes& notes) {
  TB_RETURN_IF_ERROR(ReserveNotes(notes.size()));
  set_fast_path(false);
  std::swap(notes_, notes);
  return absl::OkStatus();
}

uint32_t LoanStorage::WriteNotes(const stream::Board& board) const {
  const size_t size = notes_.size();
  if (size == 0) return 0;
  stream::FrameHeader& header = board.header(slot_);
  const bool fits = size <= stream::kInlineNotesBytes;
  char* const room =
      fits ? board.extras(slot_).notes.data() : reinterpret_cast<char*>(annex_->first_byte(slot_));
  header.note_sizes.store(internal::WriteNotes(notes_, room), std::memory_order_relaxed);
  header.annex.store(fits ? 0 : annex_->id, std::memory_order_relaxed);
  return size;
}

absl::StatusOr<std::string> LoanStorage::Share(const Selection& /*selection*/, Access /*access*/,
                                               absl::Duration /*lifetime*/) {
  return LoanNotShareable();
}

absl::StatusOr<uint64_t> LoanStorage::Bind(const Selection& /*selection*/,
                                           std::string_view /*name*/,
                                           const Permissions& /*permissions*/) {
  return LoanNotShareable();
}

absl::Status LoanStorage::NoteDeviceWrites() {
  data_path_->board().device_writes().store(1);
  return SlotStorage::NoteDeviceWrites();
}

HoldRef LoanStorage::attachment() const { return owner_->hold().ref(); }

void LoanStorage::OnLastRef() noexcept {
  if (!inherited() && ForgetArrays()) data_path_->ReturnSlow(*this);
}

}  // namespace tensorbroker::internal
