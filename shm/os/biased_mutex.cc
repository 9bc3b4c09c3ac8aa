#include "shm/os/biased_mutex.h"

#include <linux/membarrier.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <chrono>
#include <thread>

namespace tensorbroker {
namespace {

// The favourite wakes nobody as it leaves, so that it need not look whether someone waits.
constexpr std::chrono::microseconds kLookAgain(50);
// Far longer than a processor keeps a store to itself.
constexpr std::chrono::milliseconds kStoresSettle(10);

bool Membarrier(int command) noexcept { return syscall(SYS_membarrier, command, 0, 0) == 0; }

// As the library loads, since it takes milliseconds once a process has threads. A forked child
// inherits it.
const bool kHasMembarrier = Membarrier(MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED);

void FenceEveryThread() {
  // It can fail after all, if the program has since put itself in a sandbox.
  if (!Membarrier(MEMBARRIER_CMD_PRIVATE_EXPEDITED)) std::this_thread::sleep_for(kStoresSettle);
}

}  // namespace

void BiasedMutex::LockWithoutBias() {
  mutex_.lock();
  if (ThreadPointer() != favourite_) streak_ = 0;
  if (biased()) {
    bias_.store(nullptr, std::memory_order_relaxed);
    FenceEveryThread();  // [bias]
  }
  // Once the favourite has left, it needs mutex_ for its next frame.
  while (inside_.load(std::memory_order_acquire)) {
    ++waiters_;
    mutex_.unlock();
    std::this_thread::sleep_for(kLookAgain);
    mutex_.lock();
    --waiters_;
  }
  without_bias_ = true;
}

void BiasedMutex::LockForFrame() {
  LockWithoutBias();
  if (favourite_ == nullptr) favourite_ = ThreadPointer();
  if (favourite_ != ThreadPointer() || !kHasMembarrier) shared_ = true;
  if (!shared_ && waiters_ == 0 && ++streak_ >= kStreakForBias) {
    bias_.store(favourite_, std::memory_order_relaxed);
  }
}

void BiasedMutex::UnlockWithoutBias() {
  without_bias_ = false;
  mutex_.unlock();
}

}  // namespace tensorbroker
