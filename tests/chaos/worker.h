// A client of the chaos program. It has a thread for each activity, and they share one connection.
// No call may fail for a kill or a stop: only errors that other workers' calls explain are allowed.

#ifndef TENSORBROKER_TESTS_CHAOS_WORKER_H_
#define TENSORBROKER_TESTS_CHAOS_WORKER_H_

#include <atomic>
#include <cstdint>
#include <functional>
#include <initializer_list>
#include <stop_token>
#include <string>

#include "absl/time/time.h"
#include "tensorbroker/client.h"
#include "tests/chaos/arena.h"

namespace tensorbroker::chaos {

// What one thread works with.
struct Shift {
  // Notes that the thread is not stuck. False once it should let go of everything and return.
  bool Next() {
    steps.fetch_add(1, std::memory_order_relaxed);
    return !stop.stop_requested();
  }

  // Leaves the cores to the others for a moment.
  void Rest(int most_micros) { usleep(dice.Below(most_micros)); }

  // Half of the time, rests for about a second and gives true. An activity calls this before each
  // round, so the number of workers that do it varies from none to all.
  bool SitOut() {
    if (dice.OneIn(2)) return false;
    while (Next() && !dice.OneIn(50)) Rest(40000);
    return true;
  }

  // Whether a daemon with no store explains this error, by having lost what it was about.
  bool Forgotten(const absl::Status& error) const {
    return arena.scores().no_store &&
           (absl::IsUnavailable(error) || absl::IsAborted(error) || absl::IsNotFound(error));
  }

  const Client& client;
  const Arena& arena;
  Dice dice;
  std::atomic<uint64_t>& steps;
  std::stop_token stop;
};

// The activities. Each throws if a promise is broken.
void HoldBuffers(Shift& shift);
void ForkChildren(Shift& shift);
void PublishFrames(Shift& shift);
void ReceiveFrames(Shift& shift);
void ReceiveByPrefix(Shift& shift);
void ForwardFrames(Shift& shift);
void ReceiveForwarded(Shift& shift);
void ServeRequests(Shift& shift);
void CallWorkers(Shift& shift);

// Before the first worker starts, and after the last has finished.
void BindLastingNames(const Client& client);
void UnbindEveryName(const Client& client);

// Runs `action`. If that throws, it fails the whole run and ends this process.
void OrFailTheRun(const Arena& arena, const std::function<void()>& action);

// A worker's main function; the arguments are the arena's folder, the worker's index and a seed. It
// works until a line comes on stdin, lets go of everything, answers, and stays connected until
// stdin ends.
int RunWorker(char** argv, std::initializer_list<void (*)(Shift&)> activities);

}  // namespace tensorbroker::chaos

#endif  // TENSORBROKER_TESTS_CHAOS_WORKER_H_
