// A descriptor that the library can do without: one to heal a stream with, or to spare a call.

#ifndef TENSORBROKER_CLIENT_SRC_MEMORY_KEPT_FD_H_
#define TENSORBROKER_CLIENT_SRC_MEMORY_KEPT_FD_H_

#include <memory>
#include <optional>
#include <utility>

#include "client/src/fork.h"
#include "shm/os/unique_fd.h"

namespace tensorbroker::internal {

// All of them together take at most a quarter of RLIMIT_NOFILE, so the program has the rest.
class KeptFd {
 public:
  // A stream can heal without its buffers, but not without its board and seats. So one of those
  // takes the place of a buffer's descriptor that has never been used, if the share is used up.
  enum class Of { kBuffer, kBoardOrSeat };

  // Closes it and gives null if there is no place for it.
  static std::unique_ptr<KeptFd> Keep(UniqueFd fd, Of what);

  KeptFd(const KeptFd&) = delete;
  KeptFd& operator=(const KeptFd&) = delete;
  ~KeptFd();

  // -1 if it has lost its place. Otherwise it keeps that from now on.
  int Use();

 private:
  explicit KeptFd(UniqueFd fd) : fd_(std::move(fd)), close_in_child_(fd_.get()) {}

  UniqueFd fd_;
  std::optional<ForkCleanup> close_in_child_;
};

}  // namespace tensorbroker::internal

#endif  // TENSORBROKER_CLIENT_SRC_MEMORY_KEPT_FD_H_
