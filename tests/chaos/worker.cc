#include "tests/chaos/worker.h"

#include <cstdlib>
#include <iostream>
#include <thread>
#include <vector>

#include "tests/support/stamp.h"

namespace tensorbroker::chaos {

void OrFailTheRun(const Arena& arena, const std::function<void()>& action) {
  try {
    action();
  } catch (const std::exception& error) {
    arena.scores().failed = true;  // First, since this process may be killed at any moment.
    std::cerr << absl::StrCat(program_invocation_short_name, "[", getpid(), "]: ", error.what(),
                              "\n");
    std::_Exit(1);
  }
}

int RunWorker(char** argv, std::initializer_list<void (*)(Shift&)> activities) {
  const Arena arena(argv[1]);
  const int index = std::stoi(argv[2]);
  Dice seeds(std::stoull(argv[3]));
  arena.scores().threads[index] = activities.size();
  OrFailTheRun(arena, [&] {
    const Client client = Must(Client::Connect({.timeout = test::kPatience}));
    std::vector<std::jthread> threads;
    for (const auto activity : activities) {
      std::atomic<uint64_t>* const steps = &arena.scores().steps[index][threads.size()];
      threads.emplace_back([&, activity, steps, seed = seeds.Any()](const std::stop_token& stop) {
        Shift shift{client, arena, Dice(seed), *steps, stop};
        OrFailTheRun(arena, [&] { activity(shift); });
      });
    }
    std::string line;
    std::getline(std::cin, line);
    threads.clear();
    std::cout << "idle\n" << std::flush;
    std::getline(std::cin, line);
  });
  return 0;
}

}  // namespace tensorbroker::chaos
