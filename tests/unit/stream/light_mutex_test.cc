#include "shm/os/light_mutex.h"

#include <mutex>
#include <thread>
#include <vector>

#include "gtest/gtest.h"

namespace tensorbroker::test {
namespace {

TEST(LightMutexTest, AdmitsOneThreadAtATimeAndLeavesNoneAsleep) {
  LightMutex mutex;
  int count = 0;
  std::vector<std::jthread> threads(6);
  for (std::jthread& thread : threads) {
    thread = std::jthread([&] {
      for (int turn = 0; turn < 5000; ++turn) {
        const std::lock_guard lock(mutex);
        const int before = count;
        if (turn % 500 == 0) std::this_thread::yield();  // So that the others find it held.
        count = before + 1;
      }
    });
  }
  threads.clear();
  EXPECT_EQ(count, 30000);
}

}  // namespace
}  // namespace tensorbroker::test
