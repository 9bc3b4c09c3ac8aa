#include "daemon/ledger/records.h"

namespace tensorbroker::daemon {
namespace {

template <typename Record>
v1::Change Wrap(Record& record, Record* (v1::Change::*field)()) {
  v1::Change change;
  (change.*field)()->Swap(&record);
  return change;
}

}  // namespace

v1::Change ChangeOf(v1::ClientRecord record) { return Wrap(record, &v1::Change::mutable_client); }
v1::Change ChangeOf(v1::HoldWatermark record) {
  return Wrap(record, &v1::Change::mutable_watermark);
}
v1::Change ChangeOf(v1::ObjectRecord record) { return Wrap(record, &v1::Change::mutable_object); }
v1::Change ChangeOf(v1::ViewRecord record) { return Wrap(record, &v1::Change::mutable_view); }
v1::Change ChangeOf(v1::HoldRecord record) { return Wrap(record, &v1::Change::mutable_hold); }
v1::Change ChangeOf(v1::TicketRecord record) { return Wrap(record, &v1::Change::mutable_ticket); }
v1::Change ChangeOf(v1::NameRecord record) { return Wrap(record, &v1::Change::mutable_name); }
v1::Change ChangeOf(v1::StreamRecord record) { return Wrap(record, &v1::Change::mutable_stream); }
v1::Change ChangeOf(v1::BlockRecord record) { return Wrap(record, &v1::Change::mutable_block); }
v1::Change ChangeOf(v1::ServiceRecord record) { return Wrap(record, &v1::Change::mutable_service); }

const std::string& ServiceOf(const v1::HoldRecord& hold) {
  return hold.has_worker() ? hold.worker().service() : hold.caller().service();
}

const std::string& StreamOf(const v1::HoldRecord& hold) {
  return hold.has_publisher() ? hold.publisher().stream() : hold.subscriber().stream();
}

std::set<std::string> ChangedStreams(const v1::ChangeSet& change_set) {
  std::set<std::string> names;
  for (const v1::Change& change : change_set.changes()) {
    if (change.has_stream()) names.insert(change.stream().name());
  }
  return names;
}

template <typename Table, typename Record>
void Records::Update(Table& table, const typename Table::key_type& key, const Record& record,
                     bool erase) {
  if (const Record* old = Find(table, key)) Index(*old, -1);
  if (erase) {
    table.erase(key);
  } else {
    Index(table[key] = record, 1);
  }
}

void Records::Apply(const v1::Change& change) {
  const bool erase = change.erase();
  switch (change.record_case()) {
    case v1::Change::kClient:
      return Update(tables_.clients, change.client().id(), change.client(), erase);
    case v1::Change::kWatermark:
      return Update(tables_.watermarks, change.watermark().client(), change.watermark(), erase);
    case v1::Change::kObject:
      return Update(tables_.objects, change.object().id(), change.object(), erase);
    case v1::Change::kView:
      return Update(tables_.views, change.view().id(), change.view(), erase);
    case v1::Change::kHold:
      return Update(tables_.holds, {change.hold().client(), change.hold().id()}, change.hold(),
                    erase);
    case v1::Change::kTicket:
      return Update(tables_.tickets, change.ticket().secret(), change.ticket(), erase);
    case v1::Change::kName:
      return Update(tables_.names, change.name().name(), change.name(), erase);
    case v1::Change::kStream:
      return Update(tables_.streams, change.stream().name(), change.stream(), erase);
    case v1::Change::kBlock:
      return Update(tables_.blocks, {change.block().stream(), change.block().id()}, change.block(),
                    erase);
    case v1::Change::kService:
      return Update(tables_.services, change.service().name(), change.service(), erase);
    case v1::Change::RECORD_NOT_SET:
      return;
  }
}

v1::ChangeSet Records::Snapshot() const {
  v1::ChangeSet all;
  const auto add = [&all](const auto&... tables) {
    const auto add_table = [&all](const auto& table) {
      for (const auto& [key, record] : table) *all.add_changes() = ChangeOf(record);
    };
    (add_table(tables), ...);
  };
  add(tables_.clients, tables_.watermarks, tables_.objects, tables_.views, tables_.streams,
      tables_.services, tables_.blocks, tables_.holds, tables_.tickets, tables_.names);
  return all;
}

const v1::ClientRecord* Records::ClientWithToken(const std::string& token) const {
  const ClientId* client = Find(tokens_, token);
  return client == nullptr ? nullptr : Find(tables_.clients, *client);
}

std::vector<HoldKey> Records::HoldsOf(ClientId client) const {
  std::vector<HoldKey> keys;
  for (auto hold = tables_.holds.lower_bound({client, 0});
       hold != tables_.holds.end() && hold->first.client == client; ++hold) {
    keys.push_back(hold->first);
  }
  return keys;
}

const Attached& Records::AttachedTo(const std::string& stream) const {
  static const Attached kNobody{};
  const Attached* attached = Find(attached_, stream);
  return attached == nullptr ? kNobody : *attached;
}

const Members& Records::MembersOf(const std::string& service) const {
  static const Members kNobody{};
  const Members* members = Find(members_, service);
  return members == nullptr ? kNobody : *members;
}

std::pair<uint64_t, uint64_t> Records::PlaceOf(ObjectId object) const {
  const auto* const place = Find(places_, object);
  return place == nullptr ? std::pair<uint64_t, uint64_t>() : *place;
}

UserCounts Records::CountsOf(uid_t uid) const {
  const UserCounts* counts = Find(counts_, uid);
  return counts == nullptr ? UserCounts{} : *counts;
}

void Records::Refer(uint64_t id, int sign) {
  const int64_t count = references_[id] += sign;
  if (count > 0) return;
  references_.erase(id);
  unreferenced_.push_back(id);
}

void Records::Index(const v1::ClientRecord& client, int sign) {
  if (client.token().empty()) return;  // It is absent or retired.
  if (sign > 0) {
    tokens_[client.token()] = client.id();
  } else {
    tokens_.erase(client.token());
  }
}

void Records::Index(const v1::ObjectRecord& object, int sign) {
  if (object.role() != v1::ObjectRecord::BUFFER) return;
  buffer_count_ += sign;
  buffer_bytes_ += sign * object.size();
}

void Records::Index(const v1::ViewRecord& view, int sign) {
  counts_[view.payer()].layout_bytes += sign * DescriptionBytes(view);
  for (const ObjectId buffer : view.buffers()) Refer(buffer, sign);
}

void Records::Index(const v1::HoldRecord& hold, int sign) {
  if (const v1::ClientRecord* client = Find(tables_.clients, hold.client())) {
    counts_[client->process().uid()].holds += sign;
  }
  if (hold.has_handle()) return Refer(hold.handle().view(), sign);
  if (hold.has_worker() || hold.has_caller()) return IndexMember(hold, sign);
  IndexAttachment(hold, sign);
  if (!hold.has_subscriber()) return;
  const v1::HoldRecord::Subscriber& subscriber = hold.subscriber();
  for (const ObjectId id : {subscriber.seat(), subscriber.doorbell(), subscriber.doorbell_read()}) {
    if (id != 0) Refer(id, sign);
  }
}

void Records::IndexAttachment(const v1::HoldRecord& hold, int sign) {
  const HoldKey key{hold.client(), hold.id()};
  Attached& attached = attached_[StreamOf(hold)];
  if (hold.has_publisher()) {
    // Only damaged state has a second publisher, whose going must leave the first.
    if (sign > 0 && !attached.publisher) attached.publisher = key;
    if (sign < 0 && attached.publisher == key) attached.publisher.reset();
  } else if (sign > 0) {
    attached.subscribers.insert(key);
  } else {
    attached.subscribers.erase(key);
  }
  if (!attached.publisher && attached.subscribers.empty()) attached_.erase(StreamOf(hold));
}

void Records::IndexMember(const v1::HoldRecord& hold, int sign) {
  const HoldKey key{hold.client(), hold.id()};
  Members& members = members_[ServiceOf(hold)];
  const auto update = [sign](auto& table, const auto& id, const auto& entry) {
    if (sign > 0) {
      table.insert(entry);
    } else {
      table.erase(id);
    }
  };
  if (const uint64_t channel = hold.caller().channel(); channel != 0) {
    update(members.channels, channel, std::pair(channel, key));
    for (const ObjectId id : {hold.caller().board(), hold.caller().bell()}) {
      Refer(id, sign);
      Place(id, {channel, 0}, sign);
    }
  } else if (hold.has_worker()) {
    update(members.workers, hold.worker().id(), std::pair(hold.worker().id(), key));
  } else {
    update(members.watchers, key, key);
  }
  if (members.workers.empty() && members.channels.empty() && members.watchers.empty())
    members_.erase(ServiceOf(hold));
}

void Records::Place(ObjectId object, std::pair<uint64_t, uint64_t> place, int sign) {
  if (sign > 0) {
    places_[object] = place;
  } else {
    places_.erase(object);
  }
}

void Records::Index(const v1::TicketRecord& ticket, int sign) {
  counts_[ticket.owner()].tickets += sign;
  Refer(ticket.view(), sign);
  if (sign > 0) {
    expiries_.emplace(ticket.expires(), ticket.secret());
  } else {
    expiries_.erase({ticket.expires(), ticket.secret()});
  }
}

void Records::Index(const v1::NameRecord& name, int sign) {
  counts_[name.owner()].names += sign;
  Refer(name.view(), sign);
}

void Records::Index(const v1::StreamRecord& stream, int sign) {
  Refer(stream.board(), sign);
  for (const auto& board : stream.old_boards()) Refer(board.id(), sign);
  for (const auto& pool : stream.version1_pools()) Refer(pool.view(), sign);
}

void Records::Index(const v1::BlockRecord& block, int sign) {
  if (block.view() != 0) Refer(block.view(), sign);
  if (const v1::ViewRecord* view = Find(tables_.views, block.view())) {
    for (const ObjectId buffer : view->buffers()) Place(buffer, {block.stream(), block.id()}, sign);
  }
}

void Records::Index(const v1::ServiceRecord& service, int sign) {
  Refer(service.board(), sign);
  Refer(service.bell(), sign);
}

}  // namespace tensorbroker::daemon
