#include "daemon/memory/headroom.h"

#include "tests/support/status_matchers.h"

namespace tensorbroker::daemon {
namespace {

constexpr uint64_t kMebibyte = 1 << 20;

class HeadroomTest : public testing::Test {
 protected:
  FreeMemory free_ = {.machine_bytes = 200 * kMebibyte};
  Headroom headroom_{100 * kMebibyte, [this] { return free_; }};
};

TEST_F(HeadroomTest, RefusesOneByteOverWhatMustStayFree) {
  EXPECT_ERROR(headroom_.Claim(100 * kMebibyte + 1), kResourceExhausted, "it has 200.0 MiB");
  EXPECT_OK(headroom_.Claim(100 * kMebibyte));
  free_.cgroup_bytes = 66 * kMebibyte;
  EXPECT_ERROR(headroom_.Claim(50 * kMebibyte + 1), kResourceExhausted, "MemoryMax=");
  EXPECT_OK(headroom_.Claim(50 * kMebibyte));
}

TEST_F(HeadroomTest, AClaimCountsUntilItsMemoryShowsInTheMeasurement) {
  {
    const Registration committing = test::Must(headroom_.Claim(60 * kMebibyte));
    EXPECT_ERROR(headroom_.Claim(60 * kMebibyte), kResourceExhausted, "keep_free_mib");
    free_.machine_bytes -= 60 * kMebibyte;
  }
  EXPECT_OK(headroom_.Claim(40 * kMebibyte));
}

TEST_F(HeadroomTest, AClaimThatIsPartlyCommittedCountsOnce) {
  const Registration committing = test::Must(headroom_.Claim(90 * kMebibyte));
  free_.machine_bytes -= 80 * kMebibyte;
  EXPECT_ERROR(headroom_.Claim(11 * kMebibyte), kResourceExhausted, "it has 110.0 MiB");
  EXPECT_OK(headroom_.Claim(10 * kMebibyte));
}

TEST_F(HeadroomTest, ManySmallClaimsCannotOutrunAnOldMeasurement) {
  while (headroom_.ClaimForDaemon(4096).ok()) free_.machine_bytes -= 4096;
  EXPECT_EQ(free_.machine_bytes, 8 * kMebibyte);
}

}  // namespace
}  // namespace tensorbroker::daemon
