#include "tests/unit/daemon/ledger_driver.h"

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
    replica.Replay(driver.ledger().TakeChanges());
    ASSERT_EQ(ObjectsOf(driver.ledger()), driver.HeldObjects()) << "after step " << step;
  }
  replica.Repair([](const v1::ObjectRecord&) { return true; });
  EXPECT_EQ(replica.Snapshot().DebugString(), driver.ledger().Snapshot().DebugString());
}

TEST(LedgerTest, AnObjectLivesExactlyAsLongAsItsHolders) {
  for (uint32_t seed = 0; seed < 200; ++seed) FollowModel(seed, 0);
}

TEST(LedgerTest, TicketsRunOutOnTimeAsUptimePassesTwoToThe31And32Milliseconds) {
  for (const int bits : {31, 32}) {
    for (uint32_t seed = 0; seed < 10; ++seed) {
      FollowModel(seed, ((int64_t{1} << bits) - 5000) * 1'000'000);
    }
  }
}

TEST(LedgerTest, RepairLeavesASoundLedgerWhateverIsLost) {
  for (uint32_t seed = 0; seed < 100; ++seed) {
    LedgerDriver driver(seed);
    for (int step = 0; step < 100; ++step) driver.Step();
    driver.ledger().TakeChanges();
    v1::Transaction saved = driver.ledger().Snapshot();
    std::mt19937 random(seed);
    saved.mutable_changes()->DeleteSubrange(static_cast<int>(random() % saved.changes_size()), 1);

    Ledger ledger({}, 0, [] { return INT64_MAX; });
    ledger.Replay(saved);
    ledger.Repair([&random](const v1::ObjectRecord&) { return random() % 20 != 0; });
    // Letting everything go follows every reference, and throws at one that leads nowhere.
    while (!ledger.tables().clients.empty())
      ledger.Disconnect(ledger.tables().clients.begin()->first);
    for (const char* name : {"a", "b", "c"}) ledger.Unbind({}, name).IgnoreError();
    ledger.ExpireTickets();
    ledger.TakeChanges();
    ASSERT_EQ(ledger.Snapshot().changes_size(), 0) << "seed " << seed;
  }
}

}  // namespace
}  // namespace tensorbroker::daemon
