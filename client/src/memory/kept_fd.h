// A descriptor that the library can do without: one to heal a stream with, or to spare a call.

#ifndef TENSORBROKER_CLIENT_SRC_MEMORY_KEPT_FD_H_
#define TENSORBROKER_CLIENT_SRC_MEMORY_KEPT_FD_H_

#include <memory>

#include "client/src/fork.h"
#include "shm/os/unique_fd.h"

namespace tensorbroker::internal {

// All of them together take at most a quarter of RLIMIT_NOFILE, so the program has the rest.
class KeptFd {
 public:
  // A stream can heal with a new pool, but not without its board and seats. So buffers leave a
  // quarter of the share to those.
  enum class Of { kBuffer, kBoardOrSeat };
  // Closes it and gives null if that share is used up.
  static std::unique_ptr<KeptFd> Keep(UniqueFd fd, Of what);

  KeptFd(const KeptFd&) = delete;
  KeptFd& operator=(const KeptFd&) = delete;
  ~KeptFd();

  int get() const { return fd_.get(); }

 private:
  explicit KeptFd(UniqueFd fd);

  const UniqueFd fd_;
  const ForkCleanup close_in_child_{fd_.get()};
};

}  // namespace tensorbroker::internal

#endif  // TENSORBROKER_CLIENT_SRC_MEMORY_KEPT_FD_H_
