// Runs a daemon and workers, kills and stops them at random, and checks what is left at the end.

#ifndef TENSORBROKER_TESTS_CHAOS_CONDUCTOR_H_
#define TENSORBROKER_TESTS_CHAOS_CONDUCTOR_H_

#include <array>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "shm/os/clock.h"
#include "tests/chaos/arena.h"
#include "tests/support/test_daemon.h"

namespace tensorbroker::chaos {

struct Options {
  uint64_t seed;
  bool store;
  bool forks;
};

class Conductor {
 public:
  explicit Conductor(const Options& options)
      : dice_(options.seed), daemon_({.store_size = options.store ? 8192U : 0U, .start = false}) {
    arena_.scores().no_store = !options.store;
    arena_.scores().no_forks = !options.forks;
  }

  // Throws if a promise is broken.
  void Run(uint64_t kills);

  std::string Summary() const;
  std::string DaemonLog() const { return daemon_.Log(); }

 private:
  // A victim is a worker's index, or this.
  static constexpr int kDaemon = kWorkers;

  bool has_store() const { return !arena_.scores().no_store; }
  std::vector<std::string> Stored() {
    return has_store() ? daemon_.store().Names() : std::vector<std::string>();
  }
  bool CanDo(int work) const;
  bool DidAllKindsOfWork(uint64_t least) const;
  test::Process& ProcessOf(int victim);
  void Start(int victim);
  void Strike();
  void LaunchDaemon();
  void Kill(int victim);
  // Asks the daemon to stop, which it must do with status 0.
  void Terminate();
  void Stop(int victim);
  // Continues or restarts those whose time has come, and throws if a process has failed.
  void Tend();
  void Await(std::string_view what, const std::function<bool()>& condition);
  void AwaitEveryThread();
  void DismissWorkers();

  Dice dice_;
  test::TestDaemon daemon_;
  Arena arena_{daemon_.Scratch("")};
  std::array<std::optional<test::Process>, kWorkers> workers_;
  // When each that is stopped goes on, or a dead daemon comes back.
  std::array<std::optional<Deadline>, kWorkers + 1> due_;
  uint64_t worker_kills_ = 0;
  uint64_t daemon_kills_ = 0;
  uint64_t terminations_ = 0;  // Those of the daemon's kills that were by SIGTERM.
  uint64_t stops_ = 0;
  const int64_t began_ = NowNanos();
};

}  // namespace tensorbroker::chaos

#endif  // TENSORBROKER_TESTS_CHAOS_CONDUCTOR_H_
