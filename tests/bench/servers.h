// The daemons of the two sides. Each is ready once constructed, and stops with its object.

#ifndef TENSORBROKER_TESTS_BENCH_SERVERS_H_
#define TENSORBROKER_TESTS_BENCH_SERVERS_H_

#include "tensorbroker/client.h"
#include "tests/bench/child.h"
#include "tests/support/private_daemon.h"

namespace tensorbroker::bench {

inline TensorSpec PageSpec() { return {.dtype = DType::kUint8, .shape = {4096}}; }
inline Tensor CreatePage(const Client& client) { return Must(client.CreateTensor(PageSpec())); }

// The tensorbrokerd beside this program.
class Daemon : public test::PrivateDaemon {
 public:
  Daemon();

  // For a child process.
  Client Connect() const { return Must(Client::Connect({.runtime_dir = dir()})); }
};

// iceoryx's daemon, with its default pools. Its paths are fixed, so this throws if one is running.
class Roudi {
 public:
  Roudi();
  ~Roudi();

  pid_t pid() const { return process_.pid(); }

 private:
  test::Process process_;
};

}  // namespace tensorbroker::bench

#endif  // TENSORBROKER_TESTS_BENCH_SERVERS_H_
