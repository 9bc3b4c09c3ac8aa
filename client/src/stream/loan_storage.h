// The storage behind a Loan.

#ifndef TENSORBROKER_CLIENT_SRC_STREAM_LOAN_STORAGE_H_
#define TENSORBROKER_CLIENT_SRC_STREAM_LOAN_STORAGE_H_

#include <string>

#include "client/src/stream/notes.h"
#include "client/src/stream/slot_storage.h"
#include "tensorbroker/frame_metadata.h"

namespace tensorbroker::internal {

class PublisherControl;
class PublisherDataPath;

class LoanStorage final : public SlotStorage {
 public:
  static constexpr Role kRole = Role::kLoan;

  LoanStorage() : SlotStorage(kRole) {}

  absl::Status SetLayout(const Layout& layout);
  absl::Status SetMetadata(const FrameMetadata& metadata);

  // Makes room for the frame's layout, if that is not its block's, and for its metadata.
  absl::Status PrepareNotes() { return PrepareNotes(layout(), notes_.metadata.size()); }
  absl::Status SetMoreSources(absl::Span<const FrameId> sources);

  // For a loan that is to carry a forwarded frame: swaps its notes with `notes`, unless it fails.
  absl::Status SwapNotes(OwnNotes& notes);
  void RestoreNotes(OwnNotes notes) { notes_ = std::move(notes); }
  const OwnNotes& notes() const { return notes_; }

  absl::StatusOr<std::string> Share(const Selection& selection, Access access,
                                    absl::Duration lifetime) override;
  absl::StatusOr<uint64_t> Bind(const Selection& selection, std::string_view name,
                                const Permissions& permissions) override;
  absl::Status NoteDeviceWrites() override;

  const PublisherControl* owner() const { return owner_; }

 private:
  friend PublisherDataPath;

  absl::Status PrepareNotes(const Layout& layout, size_t metadata_size);

  absl::Status ReserveNotes(size_t size);

  // Gives how many bytes they have.
  uint32_t WriteNotes(const stream::Board& board) const;

  HoldRef attachment() const override;
  void OnLastRef() noexcept override;

  PublisherControl* owner_ = nullptr;
  PublisherDataPath* data_path_ = nullptr;  // Its owner's.
  OwnNotes notes_;                          // It has none on the fast path.
  std::string scratch_;
  LayoutCache layouts_;
};

}  // namespace tensorbroker::internal

#endif  // TENSORBROKER_CLIENT_SRC_STREAM_LOAN_STORAGE_H_
