// Processes that stay alive, and work only when it is their side's turn. A turn can then be as
// short as a millisecond, so the sides of one round see the same machine.

#ifndef TENSORBROKER_TESTS_BENCH_TEAM_H_
#define TENSORBROKER_TESTS_BENCH_TEAM_H_

#include <functional>
#include <list>
#include <string>
#include <vector>

#include "tests/bench/child.h"

namespace tensorbroker::bench {

// A member reports once when it is ready. Then it reads a byte at a time from its standard input:
// for 'g' it takes a turn and reports, and for any other it ends.
class Team {
 public:
  explicit Team(const std::vector<Child::Body>& bodies);
  ~Team();

  // Gives what the first member reports.
  Samples Turn() const;
  const std::list<Child>& members() const { return members_; }

 private:
  // One write wakes them all. With one for each, a member that polls would hold up the rest.
  bool Tell(char order) const;

  UniqueFd orders_;
  UniqueFd hearing_;  // Kept open, so that an order to members that have died raises no SIGPIPE.
  std::list<Child> members_;
};

// A member's part, once it is ready.
void TakeTurns(const Child::Report& report, const std::function<Samples()>& turn);

// A side whose round is one turn. It has a new team after each `turns`, since where a process's
// memory happens to lie changes its speed.
Side SideInTurns(std::string name, std::function<std::vector<Child::Body>()> cast, int turns);

}  // namespace tensorbroker::bench

#endif  // TENSORBROKER_TESTS_BENCH_TEAM_H_
