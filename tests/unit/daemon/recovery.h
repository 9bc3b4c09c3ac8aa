// Recovering a ledger from a journal as the daemon does, and emptying it again.

#ifndef TENSORBROKER_TESTS_UNIT_DAEMON_RECOVERY_H_
#define TENSORBROKER_TESTS_UNIT_DAEMON_RECOVERY_H_

#include <sys/mman.h>
#include <unistd.h>

#include <fstream>
#include <sstream>
#include <string>
#include <vector>

#include "daemon/ledger/ledger.h"
#include "daemon/state/journal.h"
#include "shm/os/unique_fd.h"
#include "shm/status_macros.h"
#include "tests/support/status_matchers.h"

namespace tensorbroker::daemon {

inline UniqueFd FileWith(const std::string& bytes) {
  UniqueFd fd(memfd_create("journal", MFD_CLOEXEC));
  EXPECT_EQ(write(fd.get(), bytes.data(), bytes.size()), bytes.size());
  return fd;
}

inline std::string ContentsOf(const std::string& path) {
  std::ostringstream bytes;
  bytes << std::ifstream(path).rdbuf();
  return bytes.str();
}

inline std::string ContentsOf(const UniqueFd& fd) {
  return ContentsOf("/proc/self/fd/" + std::to_string(fd.get()));
}

inline absl::StatusOr<Ledger> Recover(const UniqueFd& fd) {
  std::vector<v1::ChangeSet> history;
  TB_RETURN_IF_ERROR(Journal::Open(fd.get(), history).status());
  Ledger ledger({}, 0, [] { return 0; });
  for (const v1::ChangeSet& change_set : history) ledger.Replay(change_set);
  ledger.Repair([](const v1::ObjectRecord&) { return true; });
  return ledger;
}

// This follows every reference, and throws at one that leads nowhere.
inline void LetEverythingGo(Ledger& ledger) {
  const Tables& tables = ledger.tables();
  while (!tables.clients.empty()) ledger.Disconnect(tables.clients.begin()->first);
  while (!tables.names.empty()) {
    test::Must(ledger.Unbind({}, std::string(tables.names.begin()->first)));
  }
  ledger.RevokeTickets([](const v1::TicketRecord&) { return true; });
  ledger.TakeChanges();
}

}  // namespace tensorbroker::daemon

#endif  // TENSORBROKER_TESTS_UNIT_DAEMON_RECOVERY_H_
