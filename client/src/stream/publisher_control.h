// What a Publisher and its loans share: the frame path, and the dealings with the daemon that keep
// it supplied with blocks and a list of subscribers.

#ifndef TENSORBROKER_CLIENT_SRC_STREAM_PUBLISHER_CONTROL_H_
#define TENSORBROKER_CLIENT_SRC_STREAM_PUBLISHER_CONTROL_H_

#include <memory>
#include <mutex>
#include <optional>
#include <string>

#include "client/src/memory/kept_fd.h"
#include "client/src/stream/attachment.h"
#include "client/src/stream/forwarder.h"
#include "client/src/stream/imported_slots.h"
#include "client/src/stream/pool_upkeep.h"
#include "client/src/stream/publisher_data_path.h"
#include "client/src/stream/seat_list.h"

namespace tensorbroker::internal {

// Thread-safe.
class PublisherControl final : public Attachment {
 public:
  static absl::StatusOr<std::shared_ptr<PublisherControl>> Attach(Session& session, CallTimes times,
                                                                  std::string_view name,
                                                                  const StreamOptions& options);

  PublisherControl(Hold hold, v1::CreateStreamRequest request, const v1::Attachment& attachment,
                   std::pair<stream::Board, UniqueFd> board);

  PublisherDataPath& data_path() { return data_path_; }
  Forwarder& forwarder() { return forwarder_; }
  uint64_t stream_id() const { return stream_id_; }
  // Whether the program has given the stream one.
  bool has_layout() const { return has_layout_; }

  // With the stream's layout, or else with `layout`.
  absl::StatusOr<Loan> AcquireSlow(absl::Duration timeout, const Layout* layout = nullptr);

  // Gives a loan an annex with room for `size` bytes.
  absl::Status ReserveAnnex(LoanStorage& loan, size_t size);

  // If the layout does not fit the slots, the first says why, and the second asks the daemon.
  absl::Status TrySetLayout(const Layout& layout);
  absl::Status SetLayout(const Layout& layout);
  absl::Status SetLayoutSpec(const LayoutSpec& spec);  // As Publisher::SetLayout.

  absl::StatusOr<Loan> Import(const Layout& layout, absl::Span<const int> fds,
                              std::shared_ptr<void> holder);
  size_t ReleaseImports();

  absl::Status WaitForSubscribers(size_t count, absl::Duration timeout);

 private:
  class Leftovers;

  void Tick() override { forwarder_.pins().Tick(); }
  void Closing() override;
  absl::Status Reconcile() override;
  absl::Status Reattach(Session& session, std::optional<Hold>& hold) override;
  void WatchPeers() override;
  void StateChanged() override { data_path_.Wake(); }

  // The rest need the right to make calls.

  absl::Status Start(const v1::Table& table, const Layout& layout, absl::Span<const int> imports,
                     bool took_over);

  // Sends `request`, with any `imports`, and moves to the table that comes back, and to `layout` if
  // there is one.
  absl::Status Update(v1::UpdateTableRequest request, absl::Span<const int> imports = {},
                      const std::optional<Layout>& layout = {});
  // Gives what to send if the table cannot be used as it is.
  absl::StatusOr<std::optional<v1::UpdateTableRequest>> Apply(const v1::Table& table,
                                                              const std::optional<Layout>& layout);

  // The same as Update, for a request that `make` writes for a layout. It tries `roomy` first. If
  // the budget has no room for `exact` either, it gives back what it can and tries again.
  absl::Status Allocate(const Layout& roomy, const Layout& exact,
                        absl::FunctionRef<v1::UpdateTableRequest(const Layout&)> make,
                        const std::optional<Layout>& layout = {});
  absl::Status AddOversize(uint32_t slot, const Layout& layout);
  // Makes sure that every slot that may be lent has an annex, if the options ask for that.
  absl::Status CoverWithAnnexes();
  absl::Status AddAnnex(uint32_t slot, size_t size);
  void Tidy();

  absl::Status AskForAdoption(Session& session, std::optional<Hold>& hold, bool with_buffers);

  const v1::CreateStreamRequest request_;  // As the daemon settled it.
  const uint64_t stream_id_;
  const int64_t since_;
  const uint32_t epoch_;
  const std::unique_ptr<KeptFd> board_fd_;
  PublisherDataPath data_path_;
  Forwarder forwarder_{*this};
  std::atomic<bool> has_layout_ = true;
  std::shared_ptr<Watcher> lingering_;  // This, while it has Leftovers.

  InterruptibleMutex importing_;  // Taken before the right to make calls.
  ImportedSlots imported_;

  BlockTable blocks_{/*writable=*/true, /*keep_descriptors=*/false};
  uint64_t applied_version_ = 0;
  SeatList seats_;
  PoolUpkeep upkeep_;
  std::atomic<uint32_t> needed_slots_ = 0;
  uint32_t warm_slots_ = 0;
  size_t annex_bytes_ = 0;  // That each slot is to have in advance.
  Deadline young_until_ = Deadline::After(PoolUpkeep::kColdAfter);
  // Any seat of the next table may have claims, so none may be left out.
  bool seats_unknown_ = true;
};

}  // namespace tensorbroker::internal

#endif  // TENSORBROKER_CLIENT_SRC_STREAM_PUBLISHER_CONTROL_H_
