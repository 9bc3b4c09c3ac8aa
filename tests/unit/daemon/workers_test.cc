#include "daemon/io/workers.h"

#include <atomic>
#include <numeric>
#include <thread>
#include <vector>

#include "gtest/gtest.h"

namespace tensorbroker::daemon {
namespace {

TEST(WorkersTest, JobsWithOneKeyRunInOrder) {
  std::vector<int> wanted(1000), done;
  std::iota(wanted.begin(), wanted.end(), 0);
  Workers workers;
  for (const int job : wanted) workers.Post(1, [&done, job] { done.push_back(job); });
  workers.Drain();
  EXPECT_EQ(done, wanted);
}

// Each job ends only once all of its round have begun. Later rounds meet threads that have stayed.
TEST(WorkersTest, NoKeyWaitsForAnother) {
  std::atomic<int> done = 0;
  Workers workers;
  for (int keys = 1; keys <= 20; ++keys) {
    const auto begun = std::make_shared<std::atomic<int>>(0);
    for (int key = 0; key < keys; ++key) {
      workers.Post(key, [begun, keys, &done] {
        for (++*begun; *begun < keys;) std::this_thread::yield();
        ++done;
      });
    }
    while (*begun < keys) std::this_thread::yield();
  }
  workers.Drain();
  EXPECT_EQ(done, 210);
}

}  // namespace
}  // namespace tensorbroker::daemon
