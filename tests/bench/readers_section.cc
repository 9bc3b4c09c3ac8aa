// Four processes each read all of a 4K frame and publish a result.

#include <fstream>

#include "absl/strings/str_cat.h"
#include "tests/bench/roles.h"
#include "tests/bench/servers.h"

namespace tensorbroker::bench {
namespace {

// What a process costs besides its code: its share of anonymous and shared pages, and its page
// tables.
double OwnMebibytes(pid_t pid) {
  double kibibytes = 0;
  for (const char* file : {"/smaps_rollup", "/status"}) {
    std::ifstream words(absl::StrCat("/proc/", pid, file));
    for (std::string word; words >> word;) {
      if (double amount = 0;
          (word == "Pss_Anon:" || word == "Pss_Shmem:" || word == "VmPTE:") && words >> amount)
        kibibytes += amount;
    }
  }
  return kibibytes / 1024;
}

void MeasureReaders(Run& run) {
  const Daemon daemon;
  std::vector<Peer> peers = {Tensorbroker(daemon.dir())};
  std::ranges::copy_if(Rivals(), std::back_inserter(peers),
                       [](const Peer& rival) { return rival.name == "iceoryx2"; });
  std::vector<Side> sides;
  Figures memory;
  for (const Peer& peer : peers) {
    sides.push_back(SideInTurns(peer.name, peer.readers, /*turns=*/10));
    const Team team(peer.readers());
    team.Turn();
    double mebibytes = peer.name == kOurs ? OwnMebibytes(daemon.pid()) : 0;
    for (const Child& member : team.members()) mebibytes += OwnMebibytes(member.pid());
    memory.emplace_back(peer.name, mebibytes);
  }
  run.Compare("readers_4k_fps", run.quick() ? 1 : 100, sides);
  run.Record("readers_4k_mib", memory);
  if (peers.size() == 1) return;
  run.AtLeast("readers_4k_fps", kOurs, "iceoryx2", 1);
  run.AtMost("readers_4k_mib", kOurs, "iceoryx2", 1);
}

const Section kReadersSection("readers", MeasureReaders);

}  // namespace
}  // namespace tensorbroker::bench
