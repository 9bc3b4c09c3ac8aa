// Who may use a stream. Most go by their permissions. A service has three kinds:
//
//   a worker's     has no peer, and its permissions say who may call
//   requests       name a worker's stream as their peer, so that only that worker reads them
//   replies        name the requests as their peer, so that only that caller reads them

#include <algorithm>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_format.h"
#include "daemon/ledger/ledger.h"
#include "daemon/ledger/rights.h"
#include "proto/wire.h"
#include "shm/status_macros.h"
#include "shm/text.h"

namespace tensorbroker::daemon {
namespace {

// The service's streams that have the request's peer, or like it none.
std::vector<const v1::StreamRecord*> StreamsBeside(const Tables& tables,
                                                   const v1::CreateStreamRequest& request) {
  const std::string prefix = request.service() + "/";
  std::vector<const v1::StreamRecord*> beside;
  for (auto next = tables.streams.lower_bound(prefix);
       next != tables.streams.end() && next->first.starts_with(prefix); ++next) {
    const v1::StreamRecord& other = next->second;
    if (other.service() == request.service() && other.peer() == request.peer())
      beside.push_back(&other);
  }
  return beside;
}

// Whether the stream is a service's, and has a random id in its name as the library's do. No person
// chooses such a name, so it is no way to squat under another rule than the service's.
bool IsMadeUpName(const v1::CreateStreamRequest& request) {
  constexpr int kIdDigits = 16;
  if (request.service().empty()) return false;
  for (const char* kind : {"/workers/", "/requests/", "/replies/"}) {
    const std::string start = request.service() + kind;
    if (!request.name().starts_with(start)) continue;
    const std::string rest = request.name().substr(start.size());
    const auto is_digit = [](char c, int /*unused*/) { return absl::ascii_isxdigit(c); };
    return std::search_n(rest.begin(), rest.end(), kIdDigits, 0, is_digit) != rest.end();
  }
  return false;
}

}  // namespace

std::optional<v1::Access> Ledger::AccessTo(const v1::StreamRecord& stream, ClientId client) const {
  if (stream.peer().empty()) return RightsOf(stream).Of(ProcessOf(client));
  const v1::StreamRecord* peer = Find(tables().streams, stream.peer());
  const std::optional<HoldKey> reader = records_.AttachedTo(stream.peer()).publisher;
  if (peer == nullptr || peer->id() != stream.peer_id() || !reader || reader->client != client) {
    return std::nullopt;
  }
  return v1::ACCESS_READ;
}

absl::Status Ledger::RequireReader(const v1::StreamRecord& stream, ClientId client) const {
  if (stream.peer().empty()) {
    return RightsOf(stream).Require(ProcessOf(client), v1::ACCESS_READ, "subscribe to");
  }
  if (AccessTo(stream, client)) return absl::OkStatus();
  return absl::PermissionDeniedError(
      absl::StrFormat("stream %s is between one caller and one worker of service %s",
                      Quote(stream.name()), Quote(stream.service())));
}

absl::Status Ledger::RequireStreamCreator(ClientId client,
                                          const v1::CreateStreamRequest& request) const {
  const std::string& service = request.service();
  const v1::Process& process = ProcessOf(client);
  // Requests and replies need only the right to read their peer.
  if (!service.empty() && request.peer().empty()) {
    TB_RETURN_IF_ERROR(RequireCreator(rules_.For(service), process, service));
  }
  if (IsMadeUpName(request)) return absl::OkStatus();
  return RequireCreator(rules_.For(request.name()), process, request.name());
}

absl::Status Ledger::RequireCaller(ClientId client, const std::string& service) const {
  return RequireOnAList(rules_.For(service), ProcessOf(client), "call", service);
}

absl::Status Ledger::CheckServiceStream(ClientId client,
                                        const v1::CreateStreamRequest& request) const {
  const std::string& service = request.service();
  if (service.empty() && request.peer().empty()) return absl::OkStatus();
  if (service.empty() || !request.name().starts_with(service + "/")) {
    return absl::InvalidArgumentError("the name of a service's stream starts with its own and a /");
  }
  // Its reader would pay for room whose size the other side chooses.
  if (request.geometry().elastic())
    return absl::InvalidArgumentError("a service's stream cannot be elastic");
  const std::vector<const v1::StreamRecord*> beside = StreamsBeside(tables(), request);
  if (request.peer().empty()) {
    for (const v1::StreamRecord* worker : beside) {
      TB_RETURN_IF_ERROR(
          RightsOf(*worker).Require(ProcessOf(client), v1::ACCESS_READ_WRITE, "serve beside"));
    }
    if (beside.size() < wire::kMaxWorkers) return absl::OkStatus();
    return absl::ResourceExhaustedError(absl::StrFormat(
        "service %s has %d workers, which is the limit", Quote(service), wire::kMaxWorkers));
  }
  TB_RETURN_IF_ERROR(wire::CheckName(request.peer()));
  const v1::StreamRecord* peer = Find(tables().streams, request.peer());
  if (peer == nullptr || peer->service() != service ||
      !records_.AttachedTo(request.peer()).publisher) {
    return absl::NotFoundError(absl::StrFormat("service %s has no published stream %s",
                                               Quote(service), Quote(request.peer())));
  }
  TB_RETURN_IF_ERROR(RequireReader(*peer, client));
  if (peer->peer().empty()) return absl::OkStatus();
  // These are replies, which the other side pays for.
  const v1::StreamRecord* third = Find(tables().streams, peer->peer());
  if (third == nullptr || !third->peer().empty())
    return absl::InvalidArgumentError("a stream of replies cannot be a peer");
  if (beside.empty()) return absl::OkStatus();
  return absl::FailedPreconditionError(
      absl::StrFormat("stream %s has a stream of replies already", Quote(peer->name())));
}

uid_t Ledger::PayerFor(ClientId client, const std::string& peer) const {
  const v1::StreamRecord* requests = Find(tables().streams, peer);
  const bool replies =
      requests != nullptr && !requests->peer().empty() && records_.AttachedTo(peer).publisher;
  return replies ? requests->owner() : ProcessOf(client).uid();
}

}  // namespace tensorbroker::daemon
