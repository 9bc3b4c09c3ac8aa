// A publisher's frame path: its loans, its writer and their lock. It never calls the daemon. See
// tensorbroker/publisher.h for each call's contract.

#ifndef TENSORBROKER_CLIENT_SRC_STREAM_PUBLISHER_DATA_PATH_H_
#define TENSORBROKER_CLIENT_SRC_STREAM_PUBLISHER_DATA_PATH_H_

#include <algorithm>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "client/src/fork.h"
#include "client/src/stream/attachment.h"
#include "client/src/stream/loan_storage.h"
#include "client/src/stream/ready_signal.h"
#include "shm/os/biased_mutex.h"
#include "shm/os/event_count.h"
#include "shm/stream/writer.h"
#include "tensorbroker/publisher.h"

namespace tensorbroker::internal {

// INVALID_ARGUMENT, for `size` bytes of user data.
inline int64_t TimestampFor(const PublishOptions& options) {
  if (options.timestamp_ns) return *options.timestamp_ns;
  return options.source.timestamp_ns ? *options.source.timestamp_ns : NowNanos();
}

// The blocks that a publisher may lend. Immutable.
struct SlotTable {
  const Block* At(uint32_t slot) const { return slot < by_slot.size() ? by_slot[slot] : nullptr; }

  std::vector<const Block*> by_slot = {};    // The regular ones.
  std::vector<Block::Shared> regular = {};   // In the order in which they are lent.
  std::vector<Block::Shared> oversize = {};  // Smallest first.
  std::vector<Block::Shared> annexes = {};
  bool imported = false;
  bool sparse = false;
};

// What the control side needs to know of the frame path, to keep the pool in proportion.
struct PoolUse {
  uint64_t activity = 0;  // It changes when a frame is published or received.
  std::vector<uint64_t> lent_blocks = {};
  // If the pool is sparse, for each of its regular blocks: the last frame in it, unless it is busy.
  std::vector<std::optional<uint64_t>> idle_since = {};
};

// Thread-safe.
class PublisherDataPath {
 public:
  // `owner` has this. Call Apply before anything else.
  PublisherDataPath(PublisherControl& owner, stream::Board board, bool adaptive_window);

  // The fast paths, which call `slow` if they are not open; see SlotStorage::fast_path.
  template <typename Slow>
  absl::StatusOr<Loan> AcquireOr(const Slow& slow);
  template <typename Slow>
  absl::StatusOr<uint64_t> PublishOr(Loan& loan, const PublishOptions& options, const Slow& slow);

  absl::StatusOr<uint64_t> PublishSlow(Loan& loan, const PublishOptions& options);

  // A loan with the stream's layout, or else with `layout` if a free block fits that. Its notes
  // have yet to be prepared.
  absl::StatusOr<Loan> AcquireSlow(absl::Duration timeout, const Layout* layout = nullptr);

  // Each moves a loan to a block of its slot, if the table has one: an oversize one that fits
  // `layout`, or an annex with room for `size` bytes.
  bool UseOversize(LoanStorage& loan, const Layout& layout);
  bool UseAnnex(LoanStorage& loan, size_t size);

  // Whether Publish would accept these arguments.
  absl::Status CheckPublishable(const Loan& loan, const PublishOptions& options) const;

  absl::Status End();
  absl::Status Resume();
  int fd();

  // From now on, the slots of an imported pool are the driver's to pick, and Acquire lends none.
  void LeaveImportsToDriver() { driver_picks_ = true; }
  bool DriverPicks(const SlotTable& table) const { return driver_picks_ && table.imported; }
  // Which of the first `count` are on loan, in the window, claimed or fenced.
  std::vector<bool> BusySlots(size_t count);
  // A slot that is not, of a pool whose slots the driver picks.
  absl::StatusOr<Loan> AcquireSlot(uint32_t slot);

  // From now on, a default window keeps only the frames that are wanted, since each takes room
  // upstream. Publishing has no fast path, so that it can let go of those that leave.
  void BeginForwarding();
  // Drops the frames that nobody wants, and gives what is left. The newest stays, if `keep_newest`.
  stream::Window TrimWindow(bool keep_newest);
  // See Writer.
  bool YieldThrough(uint64_t sequence);
  void PostLayout(std::string_view encoded);

  // Leaves the window as it is from now on, for the next publisher. It gives the subscribers.
  std::vector<stream::SubscriberEntry> Close();

  const stream::Board& board() const { return writer_.board(); }
  std::shared_ptr<const SlotTable> table() const;
  Layout layout() const;
  size_t subscriber_count() const;

  // Gives how many there are, once there are `count`, or the attachment is lost.
  absl::StatusOr<size_t> AwaitSubscribers(size_t count, Deadline deadline);
  void Wake();

  // Changes that happen in one step, since a pool has room only for the subscribers that it was
  // made for. What is not set stays as it is.
  struct Change {
    std::shared_ptr<const SlotTable> table = nullptr;
    stream::LendingOrder order = {};  // For that table.
    std::optional<std::vector<stream::SubscriberEntry>> subscribers = {};
    uint64_t version = 0;  // If it is not 0, those are admitted and told so.
    std::optional<Layout> layout = {};
  };
  // It fails, with no effect, if the stream's layout would not fit its pool.
  absl::Status Apply(Change change);

  // The stream is old enough for any SubscribeAll to have joined it.
  void ComeOfAge();

  PoolUse Survey();

  // Has the owner's Sync called then.
  void PokeAtNextLoan();

  // See KeepAliveForFrames.
  void HandOver(const std::shared_ptr<void>& owner);

 private:
  friend LoanStorage;
  using Lock = std::unique_lock<BiasedMutex>;

  [[gnu::noinline]] void ReturnSlow(LoanStorage& loan);

  // The rest need the lock.
  Loan Lend(LoanStorage& loan, const Block& block, uint32_t slot);
  Loan LendSlow(const Block& block, uint32_t slot, const Layout& layout);
  uint64_t Commit(LoanStorage& loan, const PublishOptions& options, uint32_t notes_size);
  void MakeIdle(LoanStorage& loan);
  void CloseFastPath();
  void ChooseWindow();
  size_t CountSubscribers() const;
  void NoteUse(const Block& block, const Layout& layout);

  // These let the lock go while they wait. The first waits for an idle loan, and a free slot that
  // no device is using.
  absl::Status AwaitRoom(absl::Duration timeout);
  absl::Status AwaitLossless(absl::Duration timeout);
  absl::Status AllLoansOut();
  void ClearReady();
  void RaiseReady();

  mutable BiasedMutex mutex_;
  StorageList<LoanStorage> idle_loans_;
  const Block* const* by_slot_ = nullptr;  // The table's.
  stream::Writer writer_;

  const Attachment& owner_;
  std::shared_ptr<const SlotTable> table_ = std::make_shared<SlotTable>();
  Layout layout_;
  bool plain_pool_ = false;  // All its blocks have the stream's layout, and none is a dma-buf.
  std::vector<LoanStorage> loans_;
  EventCount changed_;   // The subscribers, or the attachment's state.
  EventCount returned_;  // A loan.
  std::unique_ptr<ReadySignal> ready_;
  bool ready_cleared_ = false;
  const bool adaptive_window_;
  bool young_ = true;
  bool forwards_ = false;
  bool closed_ = false;
  bool poke_at_next_loan_ = false;
  std::atomic<bool> driver_picks_ = false;
  bool ended_ = false;
  const ForkCleanup disinherit_{
      [this] { std::ranges::for_each(loans_, &LoanStorage::Disinherit); }};
};

inline Loan PublisherDataPath::Lend(LoanStorage& loan, const Block& block, uint32_t slot) {
  idle_loans_.pop_front();
  loan.in_use_ = true;
  return Loan(loan.Open(block, slot, /*writable=*/true));
}

[[gnu::always_inline]] inline uint64_t PublisherDataPath::Commit(LoanStorage& loan,
                                                                 const PublishOptions& options,
                                                                 uint32_t notes_size) {
  constexpr auto kRelaxed = std::memory_order_relaxed;
  loan.plain_writable_.store(false, kRelaxed);
  const uint32_t slot = loan.slot_;
  stream::FrameHeader& header = board().header(slot);
  if (!options.user_data.empty())
    std::ranges::copy(options.user_data, board().extras(slot).user.begin());
  header.user_size.store(options.user_data.size(), kRelaxed);
  header.notes_size.store(notes_size, kRelaxed);
  header.block.store(loan.block_->id, kRelaxed);
  header.source_stream.store(options.source.stream, kRelaxed);
  header.source_sequence.store(options.source.sequence, kRelaxed);
  return writer_.Publish(slot, TimestampFor(options));
}

inline void PublisherDataPath::MakeIdle(LoanStorage& loan) {
  writer_.Return(loan.slot_);
  loan.in_use_ = false;
  idle_loans_.push_front(loan);
}

template <typename Slow>
[[gnu::always_inline]] inline absl::StatusOr<Loan> PublisherDataPath::AcquireOr(const Slow& slow) {
  if (mutex_.TryWithBias()) [[likely]] {
    const auto idle = idle_loans_.begin();
    if (idle != idle_loans_.end() && idle->fast_path() && writer_.FindInBatch()) [[likely]] {
      const uint32_t slot = writer_.Lend();
      Loan loan = Lend(*idle, *by_slot_[slot], slot);
      mutex_.UnlockWithBias();
      return loan;
    }
    mutex_.UnlockWithBias();
  }
  return slow();
}

template <typename Slow>
[[gnu::always_inline]] inline absl::StatusOr<uint64_t> PublisherDataPath::PublishOr(
    Loan& loan, const PublishOptions& options, const Slow& slow) {
  LoanStorage* const storage = StorageAs<LoanStorage>(loan.storage_);
  if (storage != nullptr && storage->data_path_ == this && storage->unique() &&
      options.ready_fence == -1 && options.source.others.empty() &&
      options.user_data.size() <= kMaxUserData && mutex_.TryWithBias()) [[likely]] {
    if (storage->fast_path() && !writer_.MayBeBlocked()) [[likely]] {
      const uint64_t sequence = Commit(*storage, options, /*notes_size=*/0);
      loan.storage_.release();
      MakeIdle(*storage);
      writer_.LookAhead();
      mutex_.UnlockWithBias();
      return sequence;
    }
    mutex_.UnlockWithBias();
  }
  return slow();
}

}  // namespace tensorbroker::internal

#endif  // TENSORBROKER_CLIENT_SRC_STREAM_PUBLISHER_DATA_PATH_H_
