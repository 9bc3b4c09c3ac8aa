#include "daemon/io/event_loop.h"

#include <sys/epoll.h>
#include <sys/timerfd.h>

#include <utility>

#include "absl/memory/memory.h"
#include "shm/status_macros.h"

namespace tensorbroker::daemon {

absl::StatusOr<std::unique_ptr<EventLoop>> EventLoop::Create() {
  TB_ASSIGN_OR_RETURN(UniqueFd epoll, OwnFd(epoll_create1(EPOLL_CLOEXEC), "epoll_create1"));
  return absl::WrapUnique(new EventLoop(std::move(epoll)));
}

absl::StatusOr<Registration> EventLoop::Add(int fd, uint32_t events, Handler handler) {
  epoll_event event{.events = events, .data = {.fd = fd}};
  if (epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, fd, &event) != 0) return SystemError("epoll_ctl");
  handlers_[fd] = std::move(handler);
  return Registration([this, fd] {
    epoll_ctl(epoll_.get(), EPOLL_CTL_DEL, fd, nullptr);
    handlers_.erase(fd);
  });
}

void EventLoop::Modify(int fd, uint32_t events) {
  epoll_event event{.events = events, .data = {.fd = fd}};
  epoll_ctl(epoll_.get(), EPOLL_CTL_MOD, fd, &event);
}

bool EventLoop::RunOnce(int timeout_ms) {
  // One event at a time, so that none is left over for a descriptor that a handler has closed.
  epoll_event event{};
  if (epoll_wait(epoll_.get(), &event, 1, timeout_ms) != 1) return false;
  const Handler handler = handlers_.at(event.data.fd);
  handler(event.events);
  return true;
}

void EventLoop::Run() {
  while (!stopped_) RunOnce(-1);
}

absl::Status Timer::Start(EventLoop& loop, std::function<void()> expired) {
  TB_ASSIGN_OR_RETURN(
      fd_, OwnFd(timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK), "timerfd_create"));
  const auto on_readable = [fd = fd_.get(), expired = std::move(expired)](uint32_t) {
    uint64_t count = 0;
    if (read(fd, &count, sizeof(count)) > 0) expired();
  };
  TB_ASSIGN_OR_RETURN(registration_, loop.Add(fd_.get(), EPOLLIN, on_readable));
  return absl::OkStatus();
}

void Timer::Set(Deadline deadline) const {
  itimerspec when = {};
  when.it_value = deadline.as_timespec();
  timerfd_settime(fd_.get(), TFD_TIMER_ABSTIME, &when, nullptr);
}

}  // namespace tensorbroker::daemon
