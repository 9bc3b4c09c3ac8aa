#include "shm/os/light_mutex.h"

#include <mutex>
#include <thread>
#include <vector>

#include "gtest/gtest.h"
#include "tests/support/seccomp.h"

namespace tensorbroker::test {
namespace {

// Six threads each run `set_up`, and then count to 5,000 together. Gives the total.
int CountInSixThreads(void (*set_up)()) {
  LightMutex mutex;
  int count = 0;
  std::vector<std::jthread> threads(6);
  for (std::jthread& thread : threads) {
    thread = std::jthread([&] {
      set_up();
      for (int turn = 0; turn < 5000; ++turn) {
        const std::lock_guard lock(mutex);
        const int before = count;
        if (turn % 500 == 0) std::this_thread::yield();  // So that the others find it held.
        count = before + 1;
      }
    });
  }
  threads.clear();
  return count;
}

TEST(LightMutexTest, AdmitsOneThreadAtATimeAndLeavesNoneAsleep) {
  EXPECT_EQ(CountInSixThreads([] {}), 30000);
}

TEST(LightMutexTest, WorksWhereTheKernelRefusesPriorityFutexes) {
  SKIP_UNLESS_SECCOMP();
  EXPECT_EQ(CountInSixThreads([] { ForbidPriorityFutexes(kFailWithEnosys); }), 30000);
  EXPECT_EQ(CountInSixThreads([] { ForbidPriorityFutexes(kFailWithEperm); }), 30000);
}

}  // namespace
}  // namespace tensorbroker::test
