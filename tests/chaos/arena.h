// What the chaos program's processes share without the daemon: a scoreboard, and a box of tickets.
// Neither has a lock, so a process may die at any point in using them.

#ifndef TENSORBROKER_TESTS_CHAOS_ARENA_H_
#define TENSORBROKER_TESTS_CHAOS_ARENA_H_

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <boost/interprocess/file_mapping.hpp>
#include <boost/interprocess/mapped_region.hpp>
#include <cstdint>
#include <optional>
#include <random>
#include <string>
#include <string_view>

#include "absl/strings/str_cat.h"
#include "tests/support/must.h"

namespace tensorbroker::chaos {

using test::Must;

inline constexpr int kWorkers = 5;
inline constexpr int kMostThreads = 9;  // Of a worker.

// The work that is counted, and what the summary calls it. What comes before kStreamsJoined needs
// a daemon that keeps its state.
enum Work {
  kAllocated,
  kRedeemed,
  kBound,
  kOpened,
  kRechecked,
  kHuge,
  kStreamsJoined,
  kForked,
  kGrown,
  kPublished,
  kQueued,
  kLatest,
  kLossless,
  kOutOfTurn,
  kShared,
  kJoined,
  kByPrefix,
  kForwarded,
  kChained,
  kChainedViews,
  kChainedParts,
  kOutlived,
  kCalled,
  kCalledWithFrame,
  kBatched,
  kCancelled,
  kHealed,
  kKindsOfWork
};
inline constexpr std::array<std::string_view, kKindsOfWork> kWorkNames = {
    "buffers allocated",
    "tickets redeemed",
    "names bound",
    "names opened",
    "buffers checked again before release",
    "buffers large enough for huge pages",
    "streams created or taken over",
    "children forked",
    "times that a subscriber had grown to twenty frames",
    "frames published",
    "frames checked twice, by queue",
    "frames checked twice, by latest",
    "frames checked twice, by lossless",
    "frames taken by id or by time",
    "frames shared, and checked later",
    "frames joined by time",
    "frames checked, by prefix",
    "frames forwarded",
    "large frames checked twice, after two forwarders or more",
    "of those that were views",
    "of those that had several parts",
    "of those that outlived a forwarder",
    "requests answered",
    "requests answered that were a stream's frames",
    "batches of requests received",
    "calls cancelled",
    "streams healed"};

// The ids of the last calls, of those that share this record, to be begun and to be cancelled.
struct CallRecord {
  std::atomic<uint64_t> begun;
  std::atomic<uint64_t> cancelled;
  std::atomic<int64_t> cancelled_ns;
};

struct Scoreboard {
  std::array<std::atomic<uint64_t>, kKindsOfWork> work;
  std::array<std::array<std::atomic<uint64_t>, kMostThreads>, kWorkers> steps;
  // How many each worker has. It is 0 until the worker has loaded, when a kill would test nothing.
  std::array<std::atomic<uint32_t>, kWorkers> threads;
  std::array<CallRecord, 1 << 16> calls;
  std::atomic<bool> failed;
  std::atomic<bool> no_store;  // So each death of the daemon loses every name, ticket and hold.
  std::atomic<bool> no_forks;
};

struct PostedTicket {
  std::array<char, 128> text = {};
  uint64_t stamp;
  int64_t good_until;  // At least.
};

// Throws unless a promise was kept. `what` says how it was broken.
template <typename... Parts>
void Require(bool kept, const Parts&... what) {
  if (!kept) throw std::runtime_error(absl::StrCat(what...));
}

class Arena {
 public:
  // The first to use `folder` makes the files.
  explicit Arena(const std::string& folder) {
    namespace ipc = boost::interprocess;
    const std::string scores = folder + "/scores";
    const std::string box = folder + "/tickets";
    mknod(scores.c_str(), S_IFREG | 0600, 0);
    mkfifo(box.c_str(), 0600);
    box_ = open(box.c_str(), O_RDWR | O_NONBLOCK | O_CLOEXEC);
    Require(box_ >= 0 && truncate(scores.c_str(), sizeof(Scoreboard)) == 0, "cannot use ", folder);
    scores_ = {ipc::file_mapping(scores.c_str(), ipc::read_write), ipc::read_write};
  }
  ~Arena() { close(box_); }

  Scoreboard& scores() const { return *static_cast<Scoreboard*>(scores_.get_address()); }

  // Relaxed, or it would order the threads for ThreadSanitizer and hide their races.
  void Count(Work work) const { scores().work[work].fetch_add(1, std::memory_order_relaxed); }

  CallRecord& RecordOf(uint64_t call) const { return scores().calls[call % scores().calls.size()]; }

  // A pipe keeps so short a write whole. If it is full, the ticket runs out unredeemed.
  void Post(const PostedTicket& ticket) const {
    std::ignore = write(box_, &ticket, sizeof(ticket));
  }

  std::optional<PostedTicket> Collect() const {
    PostedTicket ticket{};
    if (read(box_, &ticket, sizeof(ticket)) != sizeof(ticket)) return std::nullopt;
    return ticket;
  }

 private:
  boost::interprocess::mapped_region scores_;
  int box_;
};

class Dice {
 public:
  explicit Dice(uint64_t seed) : random_(seed) {}

  uint64_t Any() { return random_(); }
  uint32_t Below(size_t count) { return random_() % count; }
  bool OneIn(size_t count) { return Below(count) == 0; }

 private:
  std::mt19937_64 random_;
};

}  // namespace tensorbroker::chaos

#endif  // TENSORBROKER_TESTS_CHAOS_ARENA_H_
