#include "tests/bench/footprint.h"

#include <fstream>

#include "absl/strings/str_cat.h"
#include "shm/os/clock.h"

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

}  // namespace

double SettledMebibytes(const Run& run, const std::list<Team>& teams, const Daemon* daemon) {
  const Deadline settled = Deadline::After(absl::Seconds(run.quick() || daemon == nullptr ? 0 : 7));
  do {
    for (const Team& team : teams) team.Turn();
  } while (!settled.passed());
  double mebibytes = daemon == nullptr ? 0 : OwnMebibytes(daemon->pid());
  for (const Team& team : teams) {
    for (const Child& member : team.members()) mebibytes += OwnMebibytes(member.pid());
  }
  return mebibytes;
}

}  // namespace tensorbroker::bench
