// Processes that each read all of a 4K frame and publish a result: their rate, and their memory.

#include <list>

#include "absl/strings/str_cat.h"
#include "tests/bench/footprint.h"
#include "tests/bench/roles.h"
#include "tests/bench/servers.h"

namespace tensorbroker::bench {
namespace {

constexpr Setup kFourReaders = {.waiting = Waiting::kSleep,
                                .bytes = k4kFrameBytes,
                                .depth = 1,
                                .subscribers = 4,
                                .borrowed = true,
                                .frugal = true};

std::vector<Peer> OursAndIceoryx2(const Daemon& daemon) {
  std::vector<Peer> peers = {Tensorbroker(daemon.dir())};
  std::ranges::copy_if(Rivals(), std::back_inserter(peers),
                       [](const Peer& rival) { return rival.name == "iceoryx2"; });
  return peers;
}

double ReadersMebibytes(const Run& run, const Daemon& daemon, const Peer& peer, const Setup& setup,
                        size_t count) {
  std::list<Team> teams;
  while (teams.size() < count) teams.emplace_back(peer.readers(setup));
  return SettledMebibytes(run, teams, peer.name == kOurs ? &daemon : nullptr);
}

void MeasureReaders(Run& run) {
  const Daemon daemon;
  std::vector<Side> sides;
  Figures memory;
  for (const Peer& peer : OursAndIceoryx2(daemon)) {
    sides.push_back(
        SideInTurns(peer.name, std::bind_front(peer.readers, kFourReaders), /*turns=*/10));
    memory.emplace_back(peer.name, ReadersMebibytes(run, daemon, peer, kFourReaders, 1));
  }
  run.Compare("readers_4k_fps", run.quick() ? 1 : 100, sides);
  run.Record("readers_4k_mib", memory);
  if (sides.size() == 1) return;
  run.AtLeast("readers_4k_fps", kOurs, "iceoryx2", 0.9);
  run.AtMost("readers_4k_mib", kOurs, "iceoryx2", 3);
}

// Ours has default options, and iceoryx2 the least that it can work with.
void MeasureCameras(Run& run) {
  const Daemon daemon;
  Setup setup = kFourReaders;
  setup.subscribers = 3;
  setup.defaults = true;
  for (const size_t cameras : {1, 6}) {
    Figures memory;
    for (const Peer& peer : OursAndIceoryx2(daemon))
      memory.emplace_back(peer.name, ReadersMebibytes(run, daemon, peer, setup, cameras));
    run.Record(absl::StrCat("cameras_", cameras, "_mib"), memory);
  }
}

const Section kCamerasSection("cameras", MeasureCameras);
const Section kReadersSection("readers", MeasureReaders);

}  // namespace
}  // namespace tensorbroker::bench
