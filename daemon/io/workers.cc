#include "daemon/io/workers.h"

#include <chrono>
#include <future>
#include <string>
#include <system_error>
#include <thread>

#include "daemon/io/log.h"

namespace tensorbroker::daemon {
namespace {

// Starting a thread takes longer than a small job, so one that has finished stays for the next.
constexpr std::chrono::seconds kStay{1};
constexpr size_t kMostStaying = 4;
// A wait for another job needs an end, since there may be no thread for that job.
constexpr std::chrono::seconds kLongestClose{2};

}  // namespace

size_t Workers::Post(uint64_t key, std::function<void()> job) {
  std::unique_lock lock(mutex_);
  const auto [queue, fresh] = queues_.try_emplace(key);
  queue->second.push_back(std::move(job));
  const size_t waiting = queue->second.size();
  if (fresh) unserved_.push_back(key);
  if (unserved_.size() > free_threads_) StartThread();
  lock.unlock();
  if (fresh) posted_.notify_one();
  return waiting;
}

void Workers::StartThread() {
  try {
    std::thread([this] { Work(); }).detach();
    ++threads_;
    ++free_threads_;
  } catch (const std::system_error& error) {
    // A thread that finishes takes it up, or the next Post tries again.
    Log(Priority::kWarning, std::string("a job must wait for a thread: ") + error.what());
  }
}

void Workers::Work() {
  std::unique_lock lock(mutex_);
  const auto wanted = [this] { return !unserved_.empty(); };
  while (true) {
    posted_.wait_for(lock, kStay,
                     [&] { return wanted() || draining_ || free_threads_ > kMostStaying; });
    --free_threads_;
    if (!wanted()) break;
    const uint64_t key = unserved_.front();
    unserved_.pop_front();
    for (auto& queue = queues_.at(key); !queue.empty();) {
      std::function<void()> job = std::move(queue.front());
      queue.pop_front();
      lock.unlock();
      job();
      job = nullptr;
      lock.lock();
    }
    queues_.erase(key);
    ++free_threads_;
  }
  --threads_;
  ended_.notify_all();
}

void Workers::AwaitDiscardedMemory() {
  const auto closed = std::make_shared<std::promise<void>>();
  Post(kMemoryKey, [closed] { closed->set_value(); });
  closed->get_future().wait_for(kLongestClose);
}

void Workers::Drain() {
  std::unique_lock lock(mutex_);
  draining_ = true;
  posted_.notify_all();
  ended_.wait(lock, [this] { return threads_ == 0; });
  // Jobs for which no thread could be started must not outlive what they use either.
  if (!unserved_.empty()) {
    ++threads_;
    ++free_threads_;
    lock.unlock();
    Work();
    lock.lock();
    ended_.wait(lock, [this] { return threads_ == 0; });
  }
  draining_ = false;
}

}  // namespace tensorbroker::daemon
