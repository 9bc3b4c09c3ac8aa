#include "shm/os/biased_mutex.h"

#include <atomic>
#include <future>
#include <mutex>
#include <thread>

#include "gtest/gtest.h"

namespace tensorbroker::test {
namespace {

class BiasedMutexTest : public testing::Test {
 protected:
  void RunFrames(uint32_t count) {
    for (uint32_t frame = 0; frame < count; ++frame) const BiasedMutex::FrameLock lock(mutex_);
  }
  void EarnBias() { RunFrames(BiasedMutex::kStreakForBias); }

  BiasedMutex mutex_;
};

TEST_F(BiasedMutexTest, TheBiasTakesAStreakOfFrames) {
  for (uint32_t turn = 0; turn < 200; ++turn) const std::lock_guard lock(mutex_);
  RunFrames(BiasedMutex::kStreakForBias - 1);
  EXPECT_FALSE(mutex_.biased());
  RunFrames(1);
  EXPECT_TRUE(mutex_.biased());
  EXPECT_FALSE(std::async(std::launch::async, [this] { return mutex_.TryWithBias(); }).get());
}

TEST_F(BiasedMutexTest, AVisitorTakesTheBiasUntilTheNextStreak) {
  EarnBias();
  std::jthread([this] { const std::lock_guard lock(mutex_); }).join();
  RunFrames(BiasedMutex::kStreakForBias - 1);
  EXPECT_FALSE(mutex_.biased());
  RunFrames(1);
  EXPECT_TRUE(mutex_.biased());
}

TEST_F(BiasedMutexTest, ASecondThreadWithFramesEndsItForGood) {
  EarnBias();
  std::jthread([this] { EarnBias(); }).join();
  EarnBias();
  EXPECT_FALSE(mutex_.biased());
}

TEST_F(BiasedMutexTest, AVisitorWaitsForTheFavouriteToLeave) {
  EarnBias();
  ASSERT_TRUE(mutex_.TryWithBias());
  bool left = false;
  auto visitor = std::async(std::launch::async, [&] {
    const std::lock_guard lock(mutex_);
    return left;
  });
  while (mutex_.biased()) std::this_thread::yield();
  EXPECT_EQ(visitor.wait_for(std::chrono::milliseconds(20)), std::future_status::timeout);
  left = true;
  mutex_.UnlockWithBias();
  EXPECT_TRUE(visitor.get());
}

TEST_F(BiasedMutexTest, NoUpdateIsLostWhileTheBiasComesAndGoes) {
  constexpr int kVisits = 300;
  volatile int count = 0;
  const auto add = [&count] {
    const int before = count;
    for (int pause = 0; pause < 4; ++pause) CpuRelax();
    count = before + 1;
  };
  std::atomic<bool> done = false;
  auto favourite = std::async(std::launch::async, [&] {
    int frames = 0;
    for (; !done; ++frames) {
      const BiasedMutex::FrameLock lock(mutex_);
      add();
    }
    return frames;
  });
  for (int visit = 0; visit < kVisits; ++visit) {
    while (!mutex_.biased()) std::this_thread::sleep_for(std::chrono::microseconds(20));
    const std::lock_guard lock(mutex_);
    add();
  }
  done = true;
  const int frames = favourite.get();
  EXPECT_EQ(static_cast<int>(count), frames + kVisits);
}

}  // namespace
}  // namespace tensorbroker::test
