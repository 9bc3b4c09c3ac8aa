#include "client/src/stream/loan_storage.h"

#include <algorithm>

#include "client/src/stream/metadata_codec.h"
#include "client/src/stream/publisher_control.h"
#include "proto/layout_codec.h"
#include "shm/format.h"
#include "shm/status_macros.h"
#include "shm/text.h"

namespace tensorbroker::internal {

namespace {

absl::Status LoanNotShareable() {
  return absl::FailedPreconditionError(
      "a loan cannot be shared or bound, since its slot is reused; Clone it first, or publish it "
      "and share the frame");
}

}  // namespace

absl::Status LoanStorage::SetLayout(const Layout& layout) {
  if (!unique()) {
    return absl::FailedPreconditionError(
        "a loan's layout cannot change while it has views or mappings; drop them first");
  }
  TB_RETURN_IF_ERROR(
      Annotate(block_->CheckFit(layout), "this needs a loan that is acquired with that layout"));
  TB_RETURN_IF_ERROR(PrepareNotes(layout, metadata_.size()));
  set_fast_path(false);
  UseLayout(layout);
  return absl::OkStatus();
}

absl::Status LoanStorage::SetMetadata(const FrameMetadata& metadata) {
  TB_RETURN_IF_ERROR(EncodeMetadata(metadata, scratch_));
  TB_RETURN_IF_ERROR(PrepareNotes(layout(), scratch_.size()));
  set_fast_path(false);
  metadata_.swap(scratch_);
  return absl::OkStatus();
}

absl::Status LoanStorage::PrepareNotes(const Layout& layout, size_t metadata_size) {
  const bool own = layout != block_->layout;
  if (own && layout != encoded_.first) encoded_ = {layout, ToProto(layout).SerializeAsString()};
  const std::string_view encoded = own ? encoded_.second : std::string_view();
  if (encoded.size() > stream::kLayoutBytes) {
    return absl::InvalidArgumentError(
        Sprintf("the layout takes %d bytes to describe and a frame's header has %d", encoded.size(),
                stream::kLayoutBytes));
  }
  if (const size_t size = metadata_size + encoded.size(); size > stream::kInlineNotesBytes) {
    TB_RETURN_IF_ERROR(owner_->ReserveAnnex(*this, size));
  }
  own_layout_ = encoded;
  return absl::OkStatus();
}

uint32_t LoanStorage::WriteNotes(const stream::Board& board) const {
  const size_t size = metadata_.size() + own_layout_.size();
  if (size == 0) return 0;
  stream::FrameHeader& header = board.header(slot_);
  const bool fits = size <= stream::kInlineNotesBytes;
  char* const notes =
      fits ? board.extras(slot_).notes.data() : reinterpret_cast<char*>(annex_->first_byte(slot_));
  std::ranges::copy(own_layout_, std::ranges::copy(metadata_, notes).out);
  header.annex.store(fits ? 0 : annex_->id, std::memory_order_relaxed);
  header.metadata_size.store(metadata_.size(), std::memory_order_relaxed);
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

void LoanStorage::NoteDeviceWrites() { data_path_->board().device_writes().store(1); }

HoldRef LoanStorage::attachment() const { return owner_->hold().ref(); }

void LoanStorage::OnLastRef() noexcept { data_path_->ReturnSlow(*this); }

}  // namespace tensorbroker::internal
