// The daemons of the two sides. Each is ready once constructed, and stops with its object.

#ifndef TENSORBROKER_TESTS_BENCH_SERVERS_H_
#define TENSORBROKER_TESTS_BENCH_SERVERS_H_

#include <optional>
#include <string>

#include "tensorbroker/client.h"
#include "tests/bench/process.h"

namespace tensorbroker::bench {

inline TensorSpec PageSpec() { return {.dtype = DType::kUint8, .shape = {4096}}; }
inline Tensor CreatePage(const Client& client) { return Must(client.CreateTensor(PageSpec())); }

// The tensorbrokerd beside this program, in a directory of its own.
class Daemon {
 public:
  Daemon();
  ~Daemon();

  const std::string& dir() const { return dir_; }
  pid_t pid() const { return process_->pid(); }

  // For a child process.
  Client Connect() const { return Must(Client::Connect({.runtime_dir = dir_})); }

 private:
  std::string dir_;
  std::optional<Child> process_;
};

// iceoryx's daemon, with its default pools. Its paths are fixed, so this throws if one is running.
class Roudi {
 public:
  Roudi();

  pid_t pid() const { return process_->pid(); }

 private:
  UniqueFd output_;
  std::optional<Child> process_;
};

}  // namespace tensorbroker::bench

#endif  // TENSORBROKER_TESTS_BENCH_SERVERS_H_
