#include "tests/chaos/worker.h"

#include <cstdlib>
#include <iostream>
#include <thread>
#include <vector>

#include "tests/support/process.h"
#include "tests/support/stamp.h"

namespace tensorbroker::chaos {
namespace {

constexpr std::array<void (*)(Shift&), kThreads> kActivities = {
    HoldBuffers, PublishFrames, ReceiveFrames, ReceiveByPrefix, ServeRequests, CallWorkers};

template <typename Action>
void OrFailTheRun(const Arena& arena, int index, Action action) {
  try {
    action();
  } catch (const std::exception& error) {
    arena.scores().failed = true;  // First, since this process may be killed at any moment.
    std::cerr << absl::StrCat("worker ", index, ": ", error.what(), "\n");
    std::_Exit(1);
  }
}

}  // namespace

void RunWorker(const std::string& folder, int index, uint64_t seed) {
  const Arena arena(folder);
  arena.scores().loaded[index] = true;
  OrFailTheRun(arena, index, [&] {
    const Client client =
        Must(Client::Connect({.timeout = test::kPatience, .name = absl::StrCat("worker ", index)}));
    std::vector<std::jthread> threads;
    threads.reserve(kThreads);
    for (int thread = 0; thread < kThreads; ++thread) {
      threads.emplace_back([&, thread](const std::stop_token& stop) {
        Shift shift{client, arena, Dice(seed + thread), arena.scores().steps[index][thread], stop};
        OrFailTheRun(arena, index, [&] { kActivities[thread](shift); });
      });
    }
    test::Listen();
    threads.clear();
    test::Say("idle");
    test::Listen();
  });
}

}  // namespace tensorbroker::chaos
