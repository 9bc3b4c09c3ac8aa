// The ledger's services: their workers, and the channels of their callers.

#include <bitset>

#include "absl/strings/str_format.h"
#include "daemon/ledger/ledger.h"
#include "proto/wire.h"
#include "shm/service/boards.h"
#include "shm/status_macros.h"
#include "shm/text.h"

namespace tensorbroker::daemon {
namespace {

absl::Status AtServiceLimit(const std::string& name, uint32_t limit, const char* what) {
  return absl::ResourceExhaustedError(
      absl::StrFormat("service %s has %d %s, which is the limit", Quote(name), limit, what));
}

}  // namespace

absl::StatusOr<v1::ServiceRecord> Ledger::DraftService(ClientId client,
                                                       const v1::ServeRequest& request) const {
  const v1::Process& process = ProcessOf(client);
  const v1::ServiceRecord* const old = Find(tables().services, request.name());
  v1::ServiceRecord service;
  if (!records_.MembersOf(request.name()).workers.empty()) {
    TB_RETURN_IF_ERROR(RightsOf(*old).Require(process, v1::ACCESS_READ_WRITE, "serve"));
    service = *old;
    if (!request.heals())
      *service.mutable_permissions() = RightsOf(*old).Joined(process, request.permissions());
    TB_RETURN_IF_ERROR(CheckPermissions(service.permissions()));
    return service;
  }
  TB_RETURN_IF_ERROR(RequireCreator(rules_.For(request.name()), process, request.name()));
  // Only the same owner takes over the callers' channels, which have what they sent to the last.
  if (old != nullptr && old->owner() == process.uid() && !request.heals()) service = *old;
  service.set_name(request.name());
  service.set_owner(request.heals() ? request.owner() : process.uid());
  *service.mutable_permissions() = request.permissions();
  TB_RETURN_IF_ERROR(RightsOf(service).Require(process, v1::ACCESS_READ_WRITE, "serve"));
  return service;
}

absl::StatusOr<bool> Ledger::CheckWorker(ClientId client, const v1::ServeRequest& request) const {
  TB_RETURN_IF_ERROR(wire::CheckName(request.name()));
  TB_RETURN_IF_ERROR(CheckPermissions(request.permissions()));
  if (request.max_outstanding() > service::kMaxOutstanding) {
    return absl::InvalidArgumentError(absl::StrFormat("max_outstanding is %d; the limit is %d",
                                                      request.max_outstanding(),
                                                      service::kMaxOutstanding));
  }
  TB_ASSIGN_OR_RETURN(const v1::ServiceRecord service, DraftService(client, request));
  if (records_.MembersOf(request.name()).workers.size() >= service::kMaxWorkers)
    return AtServiceLimit(request.name(), service::kMaxWorkers, "workers");
  return service.id() == 0;
}

absl::Status Ledger::Serve(ClientId client, const v1::ServeRequest& request, NewObjects objects) {
  TB_ASSIGN_OR_RETURN(v1::ServiceRecord service, DraftService(client, request));
  if (service.id() == 0) {
    PutObjects(objects);
    service.set_id(NewId());
    service.set_board(objects[0].id());
    service.set_bell(objects[1].id());
    service.set_since(Now());
  }
  const v1::ServiceRecord* const old = Find(tables().services, service.name());
  if (old == nullptr || old->id() != service.id() ||
      !SamePermissions(old->permissions(), service.permissions())) {
    ShutOutCallers(service);
    Put(service);
  }

  std::bitset<service::kMaxWorkers> taken;
  for (const auto& [id, key] : records_.MembersOf(service.name()).workers)
    taken.set(tables().holds.at(key).worker().index());
  v1::HoldRecord hold = NewHold({client, request.hold()});
  v1::HoldRecord::Worker& worker = *hold.mutable_worker();
  worker.set_service(service.name());
  worker.set_id(NewId());
  while (taken.test(worker.index())) worker.set_index(worker.index() + 1);
  worker.set_max_outstanding(request.max_outstanding());
  Put(std::move(hold));
  return absl::OkStatus();
}

void Ledger::ShutOutCallers(const v1::ServiceRecord& service) {
  for (const auto& [channel, key] : std::map(records_.MembersOf(service.name()).channels)) {
    v1::HoldRecord hold = tables().holds.at(key);
    if (hold.caller().shut_out() ||
        (hold.caller().service_id() == service.id() && RightsOf(service).Of(ProcessOf(key.client))))
      continue;
    hold.mutable_caller()->set_shut_out(true);
    Update(std::move(hold));
  }
}

void Ledger::CloseWorker(HoldKey worker) {
  v1::HoldRecord hold = tables().holds.at(worker);
  if (!hold.has_worker() || hold.worker().closing()) return;
  hold.mutable_worker()->set_closing(true);
  Update(std::move(hold));
}

const v1::ServiceRecord* Ledger::CallableService(ClientId client, const std::string& name) const {
  if (records_.MembersOf(name).workers.empty()) return nullptr;
  const v1::ServiceRecord& service = tables().services.at(name);
  return RightsOf(service).Of(ProcessOf(client)) ? &service : nullptr;
}

absl::Status Ledger::CheckCaller(ClientId client, const v1::OpenChannelRequest& request) const {
  const std::string& name = request.name();
  TB_RETURN_IF_ERROR(wire::CheckName(name));
  TB_RETURN_IF_ERROR(RequireOnAList(rules_.For(name), ProcessOf(client), "call", name));
  if (request.service() == 0) return absl::OkStatus();
  const v1::ServiceRecord* const service = CallableService(client, name);
  if (service == nullptr || service->id() != request.service()) {
    return absl::NotFoundError(
        absl::StrFormat("service %s has no worker that this user may call", Quote(name)));
  }
  // A user who has been shut out must not keep the others out.
  const auto is_open = [this](const auto& channel) {
    return !tables().holds.at(channel.second).caller().shut_out();
  };
  const auto& channels = records_.MembersOf(name).channels;
  if (channels.size() >= service::kMaxCallers &&
      std::cmp_greater_equal(std::ranges::count_if(channels, is_open), service::kMaxCallers))
    return AtServiceLimit(name, service::kMaxCallers, "callers");
  return absl::OkStatus();
}

void Ledger::OpenChannel(ClientId client, const v1::OpenChannelRequest& request,
                         NewObjects objects) {
  v1::HoldRecord hold = NewHold({client, request.hold()});
  v1::HoldRecord::Caller& caller = *hold.mutable_caller();
  caller.set_service(request.name());
  if (request.service() != 0) {
    PutObjects(objects);
    caller.set_service_id(request.service());
    caller.set_channel(NewId());
    caller.set_version(caller.channel());
    caller.set_board(objects[0].id());
    caller.set_bell(objects[1].id());
  }
  Put(std::move(hold));
}

void Ledger::MemberLeft(const v1::HoldRecord& hold) {
  if (const uint64_t channel = hold.caller().channel(); channel != 0) {
    while (!BlocksOf(tables(), channel).empty()) Erase(BlocksOf(tables(), channel).front());
  }
  const v1::ServiceRecord* const service = Find(tables().services, ServiceOf(hold));
  const Members& members = records_.MembersOf(ServiceOf(hold));
  if (service != nullptr && members.workers.empty() && members.channels.empty()) Erase(*service);
}

absl::StatusOr<const v1::HoldRecord*> Ledger::MemberOf(HoldKey hold) const {
  const v1::HoldRecord* const record = Find(tables().holds, hold);
  if (record != nullptr && !ServiceOf(*record).empty()) return record;
  return absl::NotFoundError(absl::StrFormat("hold %d is on no service", hold.id));
}

absl::StatusOr<const v1::HoldRecord*> Ledger::ChannelFor(HoldKey hold, uint64_t channel) const {
  TB_ASSIGN_OR_RETURN(const v1::HoldRecord* const member, MemberOf(hold));
  const uint64_t own = member->caller().channel();
  if (own != 0 && (channel == 0 || channel == own)) return member;
  const HoldKey* const caller = Find(records_.MembersOf(ServiceOf(*member)).channels, channel);
  // One that has only lost its right to call still gets the replies that were begun.
  if (member->has_worker() && caller != nullptr &&
      tables().holds.at(*caller).caller().service_id() ==
          tables().services.at(ServiceOf(*member)).id())
    return &tables().holds.at(*caller);
  return absl::NotFoundError(
      absl::StrFormat("that caller of service %s has gone", Quote(ServiceOf(*member))));
}

absl::StatusOr<v1::Access> Ledger::AuthorizeMember(const v1::HoldRecord& hold,
                                                   ObjectId object) const {
  const auto writable_if = [](bool may) { return may ? v1::ACCESS_READ_WRITE : v1::ACCESS_READ; };
  if (hold.has_worker() || (hold.caller().channel() != 0 && !hold.caller().shut_out())) {
    const v1::ServiceRecord& service = tables().services.at(ServiceOf(hold));
    if (object == service.board() || (object == service.bell() && hold.has_worker()))
      return writable_if(hold.has_worker());
  }
  const auto [channel, block_id] = records_.PlaceOf(object);
  if (channel == 0 || !ChannelFor({hold.client(), hold.id()}, channel).ok()) {
    return absl::NotFoundError(absl::StrFormat("object %d is not, or no longer, part of service %s",
                                               object, Quote(ServiceOf(hold))));
  }
  const v1::BlockRecord* const block = Find(tables().blocks, std::pair(channel, block_id));
  return writable_if(block == nullptr || (block->use() == v1::BLOCK_REPLIES) == hold.has_worker());
}

}  // namespace tensorbroker::daemon
