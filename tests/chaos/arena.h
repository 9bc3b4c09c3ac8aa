// What the chaos program's processes share without the daemon: a scoreboard, and a box of tickets.
// Neither has a lock, so a process may die at any point in using them.

#ifndef TENSORBROKER_TESTS_CHAOS_ARENA_H_
#define TENSORBROKER_TESTS_CHAOS_ARENA_H_

#include <fcntl.h>
#include <sys/stat.h>

#include <array>
#include <atomic>
#include <cstdint>
#include <optional>
#include <random>
#include <string>
#include <string_view>

#include "absl/strings/str_cat.h"
#include "shm/os/region.h"
#include "shm/os/unique_fd.h"
#include "tests/support/status_matchers.h"

namespace tensorbroker::chaos {

using test::Must;

inline constexpr int kWorkers = 5;
inline constexpr int kThreads = 6;  // Of each worker.

// The work that is counted, and what the summary calls it.
enum Work {
  kAllocated,
  kRedeemed,
  kBound,
  kOpened,
  kRechecked,
  kStreamsJoined,
  kPublished,
  kQueued,
  kLatest,
  kLossless,
  kOutOfTurn,
  kShared,
  kJoined,
  kByPrefix,
  kCalled,
  kHealed,
  kKindsOfWork
};
inline constexpr std::array<std::string_view, kKindsOfWork> kWorkNames = {
    "buffers allocated",
    "tickets redeemed",
    "names bound",
    "names opened",
    "buffers checked again before release",
    "streams created or taken over",
    "frames published",
    "frames checked twice, by queue",
    "frames checked twice, by latest",
    "frames checked twice, by lossless",
    "frames taken by id or by time",
    "frames shared, and checked later",
    "frames joined by time",
    "frames checked, by prefix",
    "requests answered",
    "streams healed"};

struct Scoreboard {
  std::array<std::atomic<uint64_t>, kKindsOfWork> work;
  std::array<std::array<std::atomic<uint64_t>, kThreads>, kWorkers> steps;
  std::array<std::atomic<bool>, kWorkers> loaded;  // A kill before this would test nothing.
  std::atomic<bool> failed;
  std::atomic<bool> no_store;  // So each death of the daemon loses every name, ticket and hold.
};

struct PostedTicket {
  std::array<char, 128> text;
  uint64_t stamp;
  int64_t good_until;  // At least.
};

class Arena {
 public:
  // The first to use `folder` makes the files.
  explicit Arena(const std::string& folder) {
    const std::string scores = folder + "/scores";
    const std::string box = folder + "/tickets";
    const UniqueFd file(open(scores.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600));
    if (ftruncate(file.get(), sizeof(Scoreboard)) != 0) Must(SystemError(scores));
    scores_ = Must(Region::Map(file.get(), sizeof(Scoreboard), {.writable = true}));
    mkfifo(box.c_str(), 0600);
    box_ = Must(OwnFd(open(box.c_str(), O_RDWR | O_NONBLOCK | O_CLOEXEC), box));
  }

  Scoreboard& scores() const { return *reinterpret_cast<Scoreboard*>(scores_.data()); }

  // Relaxed, or it would order the threads for ThreadSanitizer and hide their races.
  void Count(Work work) const { scores().work[work].fetch_add(1, std::memory_order_relaxed); }

  // A pipe keeps so short a write whole. If it is full, the ticket runs out unredeemed.
  void Post(const PostedTicket& ticket) const {
    std::ignore = write(box_.get(), &ticket, sizeof(ticket));
  }

  std::optional<PostedTicket> Collect() const {
    PostedTicket ticket{};
    if (read(box_.get(), &ticket, sizeof(ticket)) != sizeof(ticket)) return std::nullopt;
    return ticket;
  }

 private:
  Region scores_;
  UniqueFd box_;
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

// Throws unless a promise was kept. `what` says how it was broken.
template <typename... Parts>
void Require(bool kept, const Parts&... what) {
  if (!kept) throw std::runtime_error(absl::StrCat(what...));
}

}  // namespace tensorbroker::chaos

#endif  // TENSORBROKER_TESTS_CHAOS_ARENA_H_
