#include "daemon/state/journal.h"

#include <sys/stat.h>

#include "shm/os/unique_fd.h"
#include "tests/unit/daemon/ledger_driver.h"
#include "tests/unit/daemon/recovery.h"

namespace tensorbroker::daemon {
namespace {

using test::Must;

std::string StateOf(const Ledger& ledger) { return ledger.Snapshot().SerializeAsString(); }

class JournalTest : public testing::Test {
 protected:
  // Notes the state that the journal has at each of its lengths.
  void Grow(int steps) {
    for (int step = 0; step < steps; ++step) {
      driver_.Step();
      Must(journal_.Append(driver_.ledger().TakeChanges()));
      states_[ContentsOf(fd_).size()] = StateOf(driver_.ledger());
    }
  }

  UniqueFd fd_ = FileWith("");
  Journal journal_ = Must(Journal::Create(fd_.get()));
  LedgerDriver driver_{7};
  std::map<size_t, std::string> states_ = {{24, ""}};
};

TEST_F(JournalTest, CutAtEveryByteGivesTheLastWholeTransactionAndCanGoOn) {
  Grow(60);
  const std::string whole = ContentsOf(fd_);
  for (size_t length = 0; length <= whole.size(); ++length) {
    const UniqueFd cut = FileWith(whole.substr(0, length));
    if (length < 24) {
      ASSERT_FALSE(Recover(cut).ok());
      continue;
    }
    const auto [last_whole, state] = *std::prev(states_.upper_bound(length));
    ASSERT_EQ(StateOf(Must(Recover(cut))), state) << "cut at " << length;
    ASSERT_EQ(ContentsOf(cut).size(), last_whole);
  }
}

TEST_F(JournalTest, CompactionCutAtEveryByteChangesNothing) {
  Grow(60);
  const std::string before = ContentsOf(fd_);
  Must(journal_.Compact(driver_.ledger().Snapshot()));
  const std::string snapshot = ContentsOf(fd_).substr(before.size());
  for (size_t length = 0; length <= snapshot.size(); ++length) {
    ASSERT_EQ(StateOf(Must(Recover(FileWith(before + snapshot.substr(0, length))))),
              StateOf(driver_.ledger()));
  }
  Grow(10);
  EXPECT_EQ(StateOf(Must(Recover(fd_))), StateOf(driver_.ledger()));
}

TEST_F(JournalTest, CompactionBoundsItsMemory) {
  for (int step = 0; step < 30000; ++step) {
    driver_.Step();
    Must(journal_.Append(driver_.ledger().TakeChanges()));
    if (journal_.bloated()) Must(journal_.Compact(driver_.ledger().Snapshot()));
  }
  struct stat file{};
  fstat(fd_.get(), &file);
  EXPECT_GT(file.st_size, 1 << 20);
  EXPECT_LT(file.st_blocks * 512, 400 << 10);
}

TEST_F(JournalTest, DamageAndLaterVersionsAreNamed) {
  Grow(5);
  std::string bytes = ContentsOf(fd_);
  bytes[40] ^= 1;
  EXPECT_ERROR(Recover(FileWith(bytes)), kDataLoss, "damaged");
  bytes[8] = 3;
  EXPECT_ERROR(Recover(FileWith(bytes)), kFailedPrecondition, "has version 3");
}

}  // namespace
}  // namespace tensorbroker::daemon
