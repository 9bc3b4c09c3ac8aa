// A publisher's frame path: its loans, its writer and their lock. It never calls the daemon. See
// tensorbroker/publisher.h for each call's contract.

#ifndef TENSORBROKER_CLIENT_SRC_STREAM_PUBLISHER_STATE_H_
#define TENSORBROKER_CLIENT_SRC_STREAM_PUBLISHER_STATE_H_

#include <algorithm>
#include <cstdint>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "client/src/stream/slot_storage.h"
#include "shm/os/biased_mutex.h"
#include "shm/os/event_count.h"
#include "shm/stream/writer.h"
#include "tensorbroker/publisher.h"

namespace tensorbroker::internal {

class PublisherCore;
class PublisherState;

class LoanStorage final : public SlotStorage {
 public:
  static constexpr Role kRole = Role::kLoan;

  LoanStorage() : SlotStorage(kRole) {}

  absl::Status SetLayout(const Layout& layout);
  absl::Status SetMetadata(const FrameMetadata& metadata);
  absl::StatusOr<std::string> Share(const Selection& selection, Access access,
                                    absl::Duration lifetime) override;
  absl::StatusOr<uint64_t> Bind(const Selection& selection, std::string_view name,
                                const Permissions& permissions) override;
  void NoteDeviceWrites() override;

  const PublisherCore* owner() const { return owner_; }

 private:
  friend PublisherState;

  HoldRef attachment() const override;
  void OnLastRef() noexcept override;

  PublisherCore* owner_ = nullptr;
  PublisherState* state_ = nullptr;  // Its owner's.
  uint32_t metadata_size_ = 0;       // It is not lean unless this is 0.
};

// INVALID_ARGUMENT, for `size` bytes of user data beside an encoded layout of `taken`.
absl::Status TooMuchUserData(size_t size, size_t taken);

// Thread-safe.
class PublisherState {
 public:
  // `owner` has this.
  PublisherState(PublisherCore& owner, std::string_view name, stream::Board board,
                 const Pool::Shared& pool);

  absl::StatusOr<Loan> Acquire(absl::Duration timeout) {
    return AcquireOr([&] { return AcquireAny(timeout); });
  }
  absl::StatusOr<uint64_t> Publish(Loan& loan, const PublishOptions& options) {
    return PublishOr(loan, options, [&] { return PublishAny(loan, options); });
  }
  // Their lean ways, which call `general` if they are not open; see SlotStorage::lean.
  template <typename General>
  absl::StatusOr<Loan> AcquireOr(const General& general);
  template <typename General>
  absl::StatusOr<uint64_t> PublishOr(Loan& loan, const PublishOptions& options,
                                     const General& general);
  // Their general ways.
  absl::StatusOr<Loan> AcquireAny(absl::Duration timeout);
  absl::StatusOr<uint64_t> PublishAny(Loan& loan, const PublishOptions& options);

  // Whether Publish would accept these arguments.
  absl::Status CheckPublishable(const Loan& loan, const PublishOptions& options) const;
  absl::Status End();
  absl::Status Resume();

  // From now on, the slots of an imported pool are the driver's to pick, and Acquire lends none.
  void LeaveImportsToDriver() { driver_picks_ = true; }
  bool DriverPicks(const Pool& pool) const { return driver_picks_ && pool.imported(); }
  // Those that are on loan, in the window, claimed or fenced.
  std::vector<bool> BusySlots() const;
  // A slot that is not, of a pool whose slots the driver picks.
  absl::StatusOr<Loan> AcquireSlot(uint32_t slot);

  const std::string& name() const { return name_; }
  const stream::Board& board() const { return writer_.board(); }
  FrameFormat::Shared format() const;
  size_t loans_out() const;
  size_t subscriber_count() const;
  // Gives how many there are, once there are `count`, or `give_up` says so after a call to Wake.
  size_t AwaitSubscribers(size_t count, Deadline deadline, absl::FunctionRef<bool()> give_up);
  void Wake();

  // A change of format, of subscribers or of both, which must happen in one step: a pool has room
  // only for the subscribers that it was made for.
  struct Change {
    FrameFormat::Shared from = {};
    FrameFormat::Shared to = {};
    uint32_t generation = 0;  // If the pool changes, what its frames' headers name.
    const stream::SubscriberEntries* subscribers = nullptr;
  };
  // False, with no effect, if the format is no longer `from`.
  bool Apply(const Change& change);

  // See ForHandles.
  void KeepWhileInUse(const std::shared_ptr<void>& owner);

 private:
  friend LoanStorage;
  using Lock = std::unique_lock<BiasedMutex>;

  [[gnu::noinline]] void ReturnAny(LoanStorage& loan);

  // The steps that both ways share, which need the lock.
  Loan Lend(LoanStorage& loan);
  LoanStorage& PrepareIdleLoan();
  uint64_t Commit(LoanStorage& loan, const PublishOptions& options, uint32_t layout_size);
  void MakeIdle(LoanStorage& loan);
  void NoteChange();

  // These need the lock, and let it go while they wait. The first waits for an idle loan, and a
  // free slot that no device is using.
  absl::Status AwaitRoom(absl::Duration timeout);
  absl::Status AwaitLossless(absl::Duration timeout);
  absl::Status AllLoansOut() const;

  const std::string name_;  // Quoted.

  mutable BiasedMutex mutex_;
  EventCount changed_;   // The subscribers.
  EventCount returned_;  // A loan.
  stream::Writer writer_;
  FrameFormat::Shared format_;
  uint32_t generation_;
  std::vector<LoanStorage> loans_;
  StorageList<LoanStorage> idle_loans_;
  std::atomic<bool> driver_picks_ = false;
  bool ended_ = false;
  const ForkCleanup disinherit_{
      [this] { std::ranges::for_each(loans_, &LoanStorage::Disinherit); }};
};

inline Loan PublisherState::Lend(LoanStorage& loan) {
  idle_loans_.pop_front();
  return Loan(loan.Open(writer_.Lend(loan.generation_), /*writable=*/true));
}

[[gnu::always_inline]] inline uint64_t PublisherState::Commit(LoanStorage& loan,
                                                              const PublishOptions& options,
                                                              uint32_t layout_size) {
  constexpr auto kRelaxed = std::memory_order_relaxed;
  loan.plain_writable_.store(false, kRelaxed);
  const uint32_t slot = loan.slot_;
  stream::FrameHeader& header = board().header(slot);
  if (!options.user_data.empty()) std::ranges::copy(options.user_data, header.user.begin());
  header.user_size.store(options.user_data.size(), kRelaxed);
  header.layout_size.store(layout_size, kRelaxed);
  header.generation.store(loan.generation_, kRelaxed);
  header.timestamp_ns.store(options.timestamp_ns, kRelaxed);
  header.source_stream.store(options.source.stream, kRelaxed);
  header.source_sequence.store(options.source.sequence, kRelaxed);
  return writer_.Publish(slot);
}

inline void PublisherState::MakeIdle(LoanStorage& loan) {
  writer_.Return(loan.slot_);
  idle_loans_.push_front(loan);
}

template <typename General>
[[gnu::always_inline]] inline absl::StatusOr<Loan> PublisherState::AcquireOr(
    const General& general) {
  if (mutex_.TryWithBias()) [[likely]] {
    const auto idle = idle_loans_.begin();
    if (idle != idle_loans_.end() && idle->lean() && writer_.KnowsFreeSlot()) [[likely]] {
      Loan loan = Lend(*idle);
      mutex_.UnlockWithBias();
      return loan;
    }
    mutex_.UnlockWithBias();
  }
  return general();
}

template <typename General>
[[gnu::always_inline]] inline absl::StatusOr<uint64_t> PublisherState::PublishOr(
    Loan& loan, const PublishOptions& options, const General& general) {
  LoanStorage* const storage = StorageAs<LoanStorage>(loan.storage_);
  if (storage != nullptr && storage->state_ == this && storage->unique() &&
      options.ready_fence == -1 && options.user_data.size() <= kMaxUserData && mutex_.TryWithBias())
      [[likely]] {
    if (storage->lean() && !writer_.MayBeBlocked()) [[likely]] {
      const uint64_t sequence = Commit(*storage, options, /*layout_size=*/0);
      loan.storage_.release();
      MakeIdle(*storage);
      writer_.HasFreeSlot();  // It looks now, while nobody waits for us.
      mutex_.UnlockWithBias();
      return sequence;
    }
    mutex_.UnlockWithBias();
  }
  return general();
}

}  // namespace tensorbroker::internal

#endif  // TENSORBROKER_CLIENT_SRC_STREAM_PUBLISHER_STATE_H_
