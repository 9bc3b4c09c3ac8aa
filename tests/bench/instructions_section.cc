// The instructions for one hop of a frame, as callgrind counts them in hops.cc.

#include <filesystem>

#include "absl/strings/str_format.h"
#include "tests/bench/servers.h"

namespace tensorbroker::bench {
namespace {

constexpr int kCountedHops = 12'000;

void CountInstructions(Run& run) {
  const Daemon daemon;
  const std::string program =
      std::filesystem::read_symlink("/proc/self/exe").replace_filename("tensorbroker_hops");
  Figures all, locked;
  for (const char* way : {"mapped", "borrowed"}) {
    const std::string command = absl::StrFormat(
        "valgrind --quiet --tool=callgrind --collect-bus=yes '--toggle-collect=*CountedHops*' "
        "--callgrind-out-file='%1$s/counts' '%2$s' '%1$s' %3$s %4$d && "
        "sed -n 's/^totals://p' '%1$s/counts'",
        daemon.dir(), program, way, kCountedHops);
    const Samples totals = NumbersPrintedBy(command);
    all.emplace_back(way, totals.at(0) / kCountedHops);
    locked.emplace_back(way, totals.at(1) / kCountedHops);
  }
  run.Record("hop_instructions", all);
  run.Record("hop_locked_instructions", locked);
  const double fewest = all.back().second;
  run.Target("a hop with borrowed bytes in 450 instructions", absl::StrFormat("%.0f", fewest),
             fewest <= 450);
}

const Section kInstructionsSection("instructions", CountInstructions);

}  // namespace
}  // namespace tensorbroker::bench
