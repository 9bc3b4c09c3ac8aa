#include "tests/unit/daemon/ledger_driver.h"
#include "tests/unit/daemon/recovery.h"

namespace tensorbroker::daemon {
namespace {

std::set<ObjectId> ObjectsOf(const Ledger& ledger) {
  std::set<ObjectId> ids;
  for (const auto& [id, object] : ledger.tables().objects) ids.insert(id);
  return ids;
}

void FollowModel(uint32_t seed, int64_t start) {
  SCOPED_TRACE(seed);
  LedgerDriver driver(seed, start);
  Ledger replica({}, 0, [] { return 0; });
  for (int step = 0; step < 300 && !testing::Test::HasFailure(); ++step) {
    driver.Step();
    const v1::ChangeSet changes = driver.ledger().TakeChanges();
    // The first step's changes include the connections.
    ASSERT_FALSE(step > 0 && driver.refused() && !changes.changes().empty()) << "step " << step;
    replica.Replay(changes);
    ASSERT_EQ(ObjectsOf(driver.ledger()), driver.HeldObjects()) << "after step " << step;
  }
  replica.Repair([](const v1::ObjectRecord&) { return true; });
  EXPECT_EQ(replica.Snapshot().DebugString(), driver.ledger().Snapshot().DebugString());
}

TEST(LedgerTest, AnObjectLivesExactlyAsLongAsItsHolders) {
  for (uint32_t seed = 0; seed < 200; ++seed) FollowModel(seed, 0);
}

TEST(LedgerTest, AHoldReachesWhatItWasGivenAndNothingElse) {
  for (uint32_t seed = 0; seed < 50; ++seed) {
    LedgerDriver driver(seed);
    for (int step = 0; step < 150; ++step) driver.Step();
    const Ledger& ledger = driver.ledger();
    for (const auto& [key, hold] : ledger.tables().holds) {
      std::set<ObjectId> reach;
      for (const ObjectId object : ObjectsOf(ledger)) {
        if (ledger.Authorize(key, object).ok()) reach.insert(object);
        ASSERT_FALSE(ledger.Authorize({(key.client + 1) % 3, key.id}, object).ok());
      }
      ASSERT_EQ(reach, driver.ReachOf(key)) << "seed " << seed;
    }
  }
}

TEST(LedgerTest, TicketsRunOutOnTimeAsUptimePassesTwoToThe31And32Milliseconds) {
  for (const int bits : {31, 32}) {
    for (uint32_t seed = 0; seed < 10; ++seed) {
      FollowModel(seed, ((int64_t{1} << bits) - 5000) * 1'000'000);
    }
  }
}

TEST(LedgerTest, AKeptTicketStartsToRunOutWhenItsProcessHasNoConnectionLeft) {
  int64_t now = 0;
  Ledger ledger({}, 10, [&now] { return now; });
  v1::ChangeSet saved;
  for (const ClientId id : {1, 2, 3}) {
    v1::ClientRecord& client = *saved.add_changes()->mutable_client();
    client.set_id(id);
    client.mutable_process()->set_pid(id == 3 ? 300 : 100);
  }
  v1::TicketRecord& ticket = *saved.add_changes()->mutable_ticket();
  ticket.set_expires(INT64_MAX);
  ticket.set_keeper(1);
  ticket.set_grace(60);
  ledger.Replay(saved);
  const auto lasts_until = [&](int64_t time) {
    now = time;
    ledger.ExpireTickets();
    return !ledger.tables().tickets.empty();
  };
  ledger.Disconnect(1);
  EXPECT_TRUE(lasts_until(1000));
  ledger.Disconnect(2);
  EXPECT_TRUE(lasts_until(1059));
  EXPECT_FALSE(lasts_until(1060));
}

TEST(LedgerTest, RepairLeavesASoundLedgerWhateverIsLost) {
  for (uint32_t seed = 0; seed < 100; ++seed) {
    LedgerDriver driver(seed);
    for (int step = 0; step < 100; ++step) driver.Step();
    driver.ledger().TakeChanges();
    v1::ChangeSet saved = driver.ledger().Snapshot();
    std::mt19937 random(seed);
    saved.mutable_changes()->DeleteSubrange(static_cast<int>(random() % saved.changes_size()), 1);

    Ledger ledger({}, 0, [] { return INT64_MAX; });
    ledger.Replay(saved);
    ledger.Repair([&random](const v1::ObjectRecord&) { return random() % 20 != 0; });
    LetEverythingGo(ledger);
    ASSERT_EQ(ledger.Snapshot().changes_size(), 0) << "seed " << seed;
  }
}

// Repairs `saved` with one more record, and lets everything go.
template <typename Record>
void ExpectRepairOf(v1::ChangeSet saved, Record clashing) {
  *saved.add_changes() = ChangeOf(std::move(clashing));
  Ledger ledger({}, 0, [] { return 0; });
  ledger.Replay(saved);
  ledger.Repair([](const v1::ObjectRecord&) { return true; });
  LetEverythingGo(ledger);
  EXPECT_EQ(ledger.Snapshot().changes_size(), 0) << saved.changes().rbegin()->DebugString();
}

TEST(LedgerTest, RepairDropsASecondPublisherAndAViewWithItsBuffersId) {
  for (uint32_t seed = 0; seed < 10; ++seed) {
    LedgerDriver driver(seed);
    for (int step = 0; step < 50; ++step) driver.Step();
    driver.ledger().TakeChanges();
    const v1::ChangeSet saved = driver.ledger().Snapshot();
    for (v1::Change change : saved.changes()) {
      if (change.hold().has_publisher()) {
        change.mutable_hold()->set_id(1000);
        ExpectRepairOf(saved, change.hold());
      } else if (change.has_view()) {
        change.mutable_view()->set_id(change.view().buffers(0));
        ExpectRepairOf(saved, change.view());
      }
    }
  }
}

}  // namespace
}  // namespace tensorbroker::daemon
