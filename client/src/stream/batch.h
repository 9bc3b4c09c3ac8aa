// What ReceiveBatch does, for servers and both kinds of subscriber.

#ifndef TENSORBROKER_CLIENT_SRC_STREAM_BATCH_H_
#define TENSORBROKER_CLIENT_SRC_STREAM_BATCH_H_

#include <optional>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "shm/format.h"
#include "shm/os/clock.h"
#include "shm/status_macros.h"

namespace tensorbroker::internal {

inline constexpr size_t kMaxBatch = 65536;

// Gets items from `receive(timeout)`: the first within `timeout`, and the rest within `wait` of
// that. `add(item)` takes each, and gives the batch's size. The result is OK if that has reached
// `most`, and else the error that ended the batch, which may have items all the same.
template <typename Receive, typename Add>
absl::Status GatherBatch(size_t most, absl::Duration wait, absl::Duration timeout, Receive receive,
                         Add add) {
  if (most == 0 || most > kMaxBatch)
    return absl::InvalidArgumentError(
        Sprintf("most is %d and must be from 1 to %d", most, kMaxBatch));
  std::optional<Deadline> closes;
  // Items that replace others may never fill it.
  for (size_t late = 0; late < kMaxBatch; late += closes->passed() ? 1 : 0) {
    TB_ASSIGN_OR_RETURN(auto item, receive(closes ? closes->remaining() : timeout));
    if (add(std::move(item)) >= most) break;
    if (!closes) closes = Deadline::After(wait);
  }
  return absl::OkStatus();
}

// An `add` that keeps every item.
template <typename T>
auto AppendTo(std::vector<T>& items) {
  return [&items](T item) {
    items.push_back(std::move(item));
    return items.size();
  };
}

// Whether the error that ended a batch of frames is news that the next call must give. Other errors
// either say that the batch could grow no more, or come again by themselves.
inline bool OutlastsBatch(const absl::Status& ended) {
  return !ended.ok() && !absl::IsDeadlineExceeded(ended) && !absl::IsResourceExhausted(ended) &&
         !absl::IsCancelled(ended);
}

}  // namespace tensorbroker::internal

#endif  // TENSORBROKER_CLIENT_SRC_STREAM_BATCH_H_
