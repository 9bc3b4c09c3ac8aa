// A daemon, and a process that keeps many things in it.

#ifndef TENSORBROKER_TESTS_BENCH_CROWD_H_
#define TENSORBROKER_TESTS_BENCH_CROWD_H_

#include <unistd.h>

#include <any>
#include <functional>
#include <vector>

#include "tests/bench/servers.h"

namespace tensorbroker::bench {

struct Crowd {
  // Makes one thing, which lasts as long as the result.
  using Make = std::function<std::any(const Daemon&, const Client&, int number)>;

  Crowd(int count, const Make& make)
      : keeper([&](const Child::Report& report) {
          UseAllDescriptors();
          const Client client = daemon.Connect();
          std::vector<std::any> kept(count);
          for (int number = 0; number < count; ++number)
            kept[number] = make(daemon, client, number);
          report({});
          pause();
        }) {
    keeper.Next();
  }

  double mebibytes() const { return ResidentMebibytes(daemon.pid()); }

  const Daemon daemon;
  const Child keeper;
};

}  // namespace tensorbroker::bench

#endif  // TENSORBROKER_TESTS_BENCH_CROWD_H_
