#include "daemon/state/journal.h"

#include <sys/mman.h>
#include <sys/stat.h>

#include <fstream>
#include <sstream>

#include "daemon/ledger/features.h"
#include "daemon/services/reports.h"
#include "google/protobuf/text_format.h"
#include "shm/os/unique_fd.h"
#include "tests/unit/daemon/ledger_driver.h"
#include "tests/unit/daemon/recovery.h"

namespace tensorbroker::daemon {
namespace {

using test::Must;

UniqueFd FileWith(const std::string& bytes) {
  UniqueFd fd(memfd_create("journal", MFD_CLOEXEC));
  EXPECT_EQ(write(fd.get(), bytes.data(), bytes.size()), bytes.size());
  return fd;
}

std::string ContentsOf(const std::string& path) {
  std::ostringstream bytes;
  bytes << std::ifstream(path).rdbuf();
  return bytes.str();
}

std::string ContentsOf(const UniqueFd& fd) {
  return ContentsOf("/proc/self/fd/" + std::to_string(fd.get()));
}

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
  bytes[8] = 2;
  EXPECT_ERROR(Recover(FileWith(bytes)), kFailedPrecondition, "has version 2");
}

// What a released daemon saved, and what it meant. Never regenerate these: add a pair instead.
TEST(SavedStateTest, OpensTheSampleOfVersion1Whole) {
  const std::string sample = SOURCE_DIR "/tests/unit/daemon/data/state-v1";
  const Ledger ledger = Must(Recover(FileWith(ContentsOf(sample + ".journal"))));
  v1::ChangeSet expected;
  ASSERT_TRUE(
      google::protobuf::TextFormat::ParseFromString(ContentsOf(sample + ".txtpb"), &expected));
  EXPECT_EQ(ledger.Snapshot().DebugString(), expected.DebugString());
  ASSERT_FALSE(ledger.tables().views.empty());
  for (const auto& [id, view] : ledger.tables().views) {
    v1::Layout layout;
    ASSERT_TRUE(layout.ParseFromString(view.layout()));
    EXPECT_EQ(Must(FromProto(layout)).ToString(), view.description());
  }
}

TEST(SavedStateTest, WhatTheFirstReleaseSavedIsOfThatReleaseAndHasNoFeatures) {
  const Ledger ledger =
      Must(Recover(FileWith(ContentsOf(SOURCE_DIR "/tests/unit/daemon/data/state-v1.journal"))));
  ASSERT_FALSE(ledger.tables().clients.empty());
  for (const auto& [id, client] : ledger.tables().clients) {
    EXPECT_EQ(ReportClient(ledger, client).release(), "0.1.0");
    EXPECT_EQ(ReportClient(ledger, client).features(), 0);
  }
  ASSERT_FALSE(ledger.tables().streams.empty());
  for (const auto& [name, record] : ledger.tables().streams) {
    EXPECT_EQ(RecordedRelease(record), "0.1.0");
    EXPECT_EQ(record.features(), 0);
  }
}

}  // namespace
}  // namespace tensorbroker::daemon
