// The saved state: the changes of each transaction, appended to one memfd.
//
//   "tbjournl"  u32 version  u32 0  u64 start      the header; integers are little-endian
//   u32 size  u32 CRC-32  a ChangeSet              an entry; the first that counts is at `start`
//
// The daemon may die in any write, so an entry that the file's end cuts short never happened. To
// compact, it appends a snapshot, points `start` at it and punches out what came before. A snapshot
// only puts records, so replaying one over the state that it was taken of changes nothing.

#ifndef TENSORBROKER_DAEMON_STATE_JOURNAL_H_
#define TENSORBROKER_DAEMON_STATE_JOURNAL_H_

#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "tensorbroker/v1/state.pb.h"

namespace tensorbroker::daemon {

// It rises with the wire protocol's too, since the state has clients.
inline constexpr uint32_t kStateVersion = 2;

// Borrows its descriptor. Not thread-safe.
class Journal {
 public:
  // Empties the file and starts a journal in it.
  static absl::StatusOr<Journal> Create(int fd);

  // Reads a journal into `history`, and carries on with it. DATA_LOSS if it is damaged, and
  // FAILED_PRECONDITION if it is of a later version.
  static absl::StatusOr<Journal> Open(int fd, std::vector<v1::ChangeSet>& history);

  absl::Status Append(const v1::ChangeSet& change_set);

  // That of the state in it. Compact makes it the present one, so migrate the state first.
  uint32_t version() const { return version_; }

  // Whether it has grown enough to pay for Compact.
  bool bloated() const;
  absl::Status Compact(const v1::ChangeSet& snapshot);

  // Leaves a file that no daemon will open, after a write has failed.
  void Abandon() const;

 private:
  Journal(int fd, uint32_t version, uint64_t start, uint64_t end)
      : fd_(fd), version_(version), start_(start), end_(end) {}

  int fd_;
  uint32_t version_;
  uint64_t start_;
  uint64_t end_;
  uint64_t snapshot_size_ = 0;
};

}  // namespace tensorbroker::daemon

#endif  // TENSORBROKER_DAEMON_STATE_JOURNAL_H_
