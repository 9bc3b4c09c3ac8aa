#include "daemon/io/exit_timer.h"

#include <unistd.h>

#include <chrono>
#include <string>
#include <system_error>

#include "daemon/io/log.h"

namespace tensorbroker::daemon {
namespace {

constexpr std::chrono::milliseconds kExitGrace{500};

}  // namespace

ExitTimer::ExitTimer() {
  try {
    thread_ = std::jthread([cancelled = cancelled_.get_future()] {
      if (cancelled.wait_for(kExitGrace) == std::future_status::ready) return;
      Log(Priority::kInfo, "stopping without waiting for work that is still under way");
      _exit(0);
    });
  } catch (const std::system_error& error) {
    Log(Priority::kInfo, std::string("stopping abruptly, for want of a thread: ") + error.what());
    _exit(0);
  }
}

ExitTimer::~ExitTimer() { cancelled_.set_value(); }

}  // namespace tensorbroker::daemon
