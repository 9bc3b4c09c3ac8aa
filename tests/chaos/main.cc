// The chaos program. See docs/testing.md.

#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <iostream>
#include <random>
#include <string>

#include "absl/flags/flag.h"
#include "absl/flags/parse.h"
#include "absl/flags/usage.h"
#include "tests/chaos/conductor.h"

ABSL_FLAG(uint64_t, seed, 0,
          "decides the blows and the work, though not their timing; 0 picks one");
ABSL_FLAG(uint64_t, kills, 1000, "how many processes to kill");
ABSL_FLAG(bool, store, true, "whether the daemon keeps its state; without, streams have to heal");
ABSL_FLAG(bool, forks, true, "whether workers fork");

namespace tensorbroker::chaos {
namespace {

int Conduct(uint64_t seed, uint64_t kills) {
  std::cout << "seed " << seed << '\n' << std::flush;
  // The first daemon would count what we inherited among its own.
  for (int fd = 3; fd < 1024; ++fd) close(fd);
  Conductor conductor(
      {.seed = seed, .store = absl::GetFlag(FLAGS_store), .forks = absl::GetFlag(FLAGS_forks)});
  try {
    conductor.Run(kills);
  } catch (const std::exception& error) {
    const std::string log = conductor.DaemonLog();
    std::cerr << log.substr(log.size() - std::min<size_t>(log.size(), 2000)) << conductor.Summary()
              << "FAILED with seed " << seed << ": " << error.what() << '\n';
    return 1;
  }
  std::cout
      << conductor.Summary()
      << "Nothing was torn or lost, and bytes, buffers and descriptors are as at the start.\n";
  return 0;
}

}  // namespace
}  // namespace tensorbroker::chaos

int main(int argc, char** argv) {  // NOLINT(bugprone-exception-escape)
  absl::SetProgramUsageMessage("kills and stops a private daemon and its clients while they work");
  absl::ParseCommandLine(argc, argv);
  const uint64_t seed = absl::GetFlag(FLAGS_seed);
  return tensorbroker::chaos::Conduct(seed != 0 ? seed : std::random_device()(),
                                      absl::GetFlag(FLAGS_kills));
}
