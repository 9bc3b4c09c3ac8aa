// The least that a daemon like ours could do: answer a gRPC call with nothing, and pass a memfd.

#ifndef TENSORBROKER_TESTS_BENCH_BARE_SERVER_H_
#define TENSORBROKER_TESTS_BENCH_BARE_SERVER_H_

#include <cstddef>
#include <memory>
#include <string>
#include <string_view>

#include "tests/bench/child.h"

namespace tensorbroker::bench {

// Ready once constructed. Its sockets are in `dir`, and its memfd has `bytes`, all written.
class BareServer {
 public:
  BareServer(const std::string& dir, size_t bytes);

 private:
  Child process_;
};

// For a child process.
class BareClient {
 public:
  explicit BareClient(const std::string& dir);
  ~BareClient();

  // Sends `bytes`, with no Protobuf and no copy on this side, and waits for the empty answer.
  void Call(std::string_view bytes = {});

  UniqueFd FetchFd();

 private:
  struct Channel;
  std::unique_ptr<Channel> channel_;
  UniqueFd fd_socket_;
};

}  // namespace tensorbroker::bench

#endif  // TENSORBROKER_TESTS_BENCH_BARE_SERVER_H_
