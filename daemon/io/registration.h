#ifndef TENSORBROKER_DAEMON_IO_REGISTRATION_H_
#define TENSORBROKER_DAEMON_IO_REGISTRATION_H_

#include <functional>
#include <utility>

namespace tensorbroker::daemon {

// Keeps a callback registered until it is destroyed or assigned to. As a member, it goes after all
// that the callback uses, so that it ends first. It must not outlive what it came from.
class [[nodiscard]] Registration {
 public:
  Registration() = default;
  explicit Registration(std::function<void()> cancel) : cancel_(std::move(cancel)) {}

  Registration(Registration&& other) noexcept : cancel_(std::exchange(other.cancel_, nullptr)) {}
  Registration& operator=(Registration other) noexcept {
    cancel_.swap(other.cancel_);
    return *this;
  }

  ~Registration() {
    if (cancel_) cancel_();
  }

 private:
  std::function<void()> cancel_;
};

}  // namespace tensorbroker::daemon

#endif  // TENSORBROKER_DAEMON_IO_REGISTRATION_H_
