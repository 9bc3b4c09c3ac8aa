#include "client/src/patterns/stream_watch.h"

#include <utility>

namespace tensorbroker::internal {

absl::StatusOr<StreamWatch::Entries> StreamWatch::List(const HoldRef& hold) {
  v1::ListRequest request;
  request.set_streams(true);
  request.set_prefix(prefix_);
  request.set_watch(hold.id);
  for (Entries entries;; request.set_after(entries.back().name())) {
    TB_ASSIGN_OR_RETURN(const v1::ListResponse page,
                        hold.session->Call(request, hold.session->UsualTimes()));
    if (began_ == 0) began_ = page.now();
    entries.insert(entries.end(), page.entries().begin(), page.entries().end());
    if (!page.more() || page.entries().empty()) return entries;
  }
}

absl::Status StreamWatch::Start() {
  const HoldRef hold = hold_.ref();
  TB_ASSIGN_OR_RETURN(const Entries entries, List(hold));
  Listed(*hold.session, entries).IgnoreError();  // Watching begins with another try.
  hold_.Watch(*this);
  return absl::OkStatus();
}

absl::Status StreamWatch::Sync() {
  const HoldRef hold = hold_.ref();
  TB_ASSIGN_OR_RETURN(const Entries entries, List(hold));
  return Listed(*hold.session, entries);
}

void StreamWatch::Orphaned(Session* successor) {
  if (successor == nullptr) return;
  absl::StatusOr<Hold> hold = successor->NewHold();
  if (!hold.ok()) return;
  std::optional<Hold> next = *std::move(hold);
  hold_.Replace(next, *this);
}

}  // namespace tensorbroker::internal
