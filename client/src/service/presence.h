// A service's board, as a worker or a caller has it. While it has, the others can see that it
// lives.

#ifndef TENSORBROKER_CLIENT_SRC_SERVICE_PRESENCE_H_
#define TENSORBROKER_CLIENT_SRC_SERVICE_PRESENCE_H_

#include <memory>

#include "client/src/fork.h"
#include "client/src/session/session.h"
#include "shm/os/region.h"
#include "shm/service/boards.h"

namespace tensorbroker::internal {

class Presence {
 public:
  // `id` is the worker's or the channel's. Only a worker may write the board.
  static absl::StatusOr<std::unique_ptr<Presence>> Mark(UniqueFd board_fd, uint64_t id,
                                                        bool writable);

  Presence(UniqueFd board_fd, Region board) : fd_(std::move(board_fd)), board_(std::move(board)) {}

  service::ServiceBoard& board() const {
    return *reinterpret_cast<service::ServiceBoard*>(board_.data());
  }
  // Asks the kernel, for when there is no daemon to ask.
  bool IsAlive(uint64_t other) const { return service::IsPresent(fd_.get(), other); }

 private:
  const UniqueFd fd_;
  const ForkCleanup close_in_child_{fd_.get()};
  const Region board_;
};

inline absl::StatusOr<Region> MapCallBoard(int fd) {
  return Region::Map(fd, sizeof(service::CallBoard), {.writable = true, .dont_fork = true});
}

inline absl::StatusOr<std::unique_ptr<Presence>> Presence::Mark(UniqueFd board_fd, uint64_t id,
                                                                bool writable) {
  TB_ASSIGN_OR_RETURN(Region board, Region::Map(board_fd.get(), sizeof(service::ServiceBoard),
                                                {.writable = writable, .dont_fork = true}));
  TB_RETURN_IF_ERROR(service::MarkPresent(board_fd.get(), id));
  return std::make_unique<Presence>(std::move(board_fd), std::move(board));
}

}  // namespace tensorbroker::internal

#endif  // TENSORBROKER_CLIENT_SRC_SERVICE_PRESENCE_H_
