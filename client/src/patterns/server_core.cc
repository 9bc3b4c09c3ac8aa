#include "client/src/patterns/server_core.h"

#include <utility>

#include "absl/strings/str_cat.h"
#include "client/src/patterns/service_protocol.h"
#include "shm/format.h"
#include "shm/text.h"

namespace tensorbroker::internal {

absl::StatusOr<std::shared_ptr<ServerCore>> ServerCore::Create(Session& session,
                                                               std::string_view name,
                                                               const ServeOptions& options) {
  const uint32_t most = options.max_outstanding;
  if (most == 0 || most > kMaxOutstanding) {
    return absl::InvalidArgumentError(
        Sprintf("max_outstanding is %d and must be from 1 to %d", most, kMaxOutstanding));
  }
  const std::string service(name);
  const std::string worker = absl::StrCat(most, "-", NewServiceId());
  // The announcement has no frames. It asks for the replies' memory all the same, so that a kind
  // which the daemon lacks is refused now and not at the first reply.
  const StreamOptions empty{.layout = LayoutOf({DType::kUint8, {1}}),
                            .depth = 1,
                            .loans = 1,
                            .slots = 3,
                            .permissions = options.permissions,
                            .memory = options.memory};
  TB_ASSIGN_OR_RETURN(auto announcement,
                      PublisherControl::Attach(session, session.UsualTimes(),
                                               absl::StrCat(service, "/workers/", worker), empty,
                                               {.service = service}));

  const std::string prefix = absl::StrCat(service, "/requests/", worker, "/");
  const auto open_replies =
      [=, memory = options.memory](
          Session& present,
          const v1::ListResponse::Entry& entry) -> absl::StatusOr<std::shared_ptr<void>> {
    return Channel::Create(
        present, {.name = absl::StrCat(service, "/replies/", entry.name().substr(prefix.size()),
                                       "/", worker),
                  .role = {service, entry.name()},
                  .max_outstanding = most,
                  .carries_errors = true,
                  .memory = memory});
  };
  TB_ASSIGN_OR_RETURN(
      auto requests,
      StreamSet::Create(session, {.prefix = prefix,
                                  .service = service,
                                  .seat = {.spin = options.spin, .history = most},
                                  .max_held =
                                      [most, id = announcement->stream_id()](const auto& entry) {
                                        return entry.published() && entry.peer() == id
                                                   ? kHeldFactor * most
                                                   : 0;
                                      },
                                  .prepare = open_replies}));
  return MakeUninheritable<ServerCore>(service, std::move(announcement), std::move(requests));
}

ServerCore::ServerCore(std::string_view service, std::shared_ptr<PublisherControl> announcement,
                       std::shared_ptr<StreamSet> requests)
    : timed_out_(
          absl::DeadlineExceededError(Sprintf("service %s has no new request", Quote(service)))),
      requests_(std::move(requests)),
      announcement_(std::move(announcement)) {}

absl::StatusOr<Request> ServerCore::Receive(absl::Duration timeout) {
  const Deadline deadline = Deadline::After(timeout);
  // Malformed and expired requests are skipped. Only so many are skipped after the deadline, so
  // that a caller that sends them without end cannot keep this thread here.
  for (size_t late = 0; late < StreamSet::kMaxStreams * kMaxOutstanding;
       late += deadline.passed()) {
    StreamNews news;
    TB_RETURN_IF_ERROR(requests_->Next(deadline.remaining(), news));
    if (news.kind == StreamNews::Kind::kNone) break;
    auto replies = std::static_pointer_cast<Channel>(std::move(news.context));
    if (news.kind == StreamNews::Kind::kLostFrame)
      replies->SendError(news.error, news.lost).IgnoreError();
    if (!news.frame) continue;
    Request request(std::move(replies), *std::move(news.frame));
    if (NowNanos() < request.deadline_ns()) return request;
    request.Fail(absl::DeadlineExceededError("its worker got to it too late")).IgnoreError();
  }
  return timed_out_;
}

}  // namespace tensorbroker::internal
