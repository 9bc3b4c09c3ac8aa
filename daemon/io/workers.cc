#include "daemon/io/workers.h"

#include <algorithm>
#include <string>
#include <system_error>
#include <thread>

#include "daemon/io/log.h"

namespace tensorbroker::daemon {

size_t Workers::Post(uint64_t key, std::function<void()> job) {
  const std::lock_guard lock(mutex_);
  std::deque<std::function<void()>>& queue = queues_[key];
  queue.push_back(std::move(job));
  // Any thread that ends takes up the queues that could not be given one.
  if (running_.contains(key)) return queue.size();
  try {
    std::thread([this, key] { Work(key); }).detach();
    running_.insert(key);
  } catch (const std::system_error& error) {
    Log(Priority::kWarning, std::string("a job must wait for a thread: ") + error.what());
  }
  return queue.size();
}

void Workers::Work(uint64_t key) {
  std::unique_lock lock(mutex_);
  while (true) {
    for (auto& queue = queues_.at(key); !queue.empty();) {
      std::function<void()> job = std::move(queue.front());
      queue.pop_front();
      lock.unlock();
      job();
      job = nullptr;
      lock.lock();
    }
    queues_.erase(key);
    running_.erase(key);
    if (queues_.size() == running_.size()) break;
    key = std::ranges::find_if(queues_, [this](const auto& queue) {
            return !running_.contains(queue.first);
          })->first;
    running_.insert(key);
  }
  idle_.notify_all();
}

void Workers::Drain() {
  std::unique_lock lock(mutex_);
  idle_.wait(lock, [this] { return running_.empty(); });
}

}  // namespace tensorbroker::daemon
