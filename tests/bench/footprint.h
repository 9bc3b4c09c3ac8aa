// The memory that teams of processes take.

#ifndef TENSORBROKER_TESTS_BENCH_FOOTPRINT_H_
#define TENSORBROKER_TESTS_BENCH_FOOTPRINT_H_

#include <list>

#include "tests/bench/servers.h"
#include "tests/bench/team.h"

namespace tensorbroker::bench {

// Lets the teams take turns until their streams have settled, and gives what they then take, with
// their daemon. A rival has none, and settles in one turn.
double SettledMebibytes(const Run& run, const std::list<Team>& teams, const Daemon* daemon);

}  // namespace tensorbroker::bench

#endif  // TENSORBROKER_TESTS_BENCH_FOOTPRINT_H_
