// The ledger's tables. They change only through Apply, so replaying the changes rebuilds them,
// indexes and all. No rule is checked here: see Ledger.

#ifndef TENSORBROKER_DAEMON_LEDGER_RECORDS_H_
#define TENSORBROKER_DAEMON_LEDGER_RECORDS_H_

#include <sys/types.h>

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "tensorbroker/v1/state.pb.h"

namespace tensorbroker::daemon {

using ClientId = uint64_t;
using ObjectId = uint64_t;
using ViewId = uint64_t;

struct HoldKey {
  ClientId client = 0;
  uint64_t id = 0;

  friend auto operator<=>(const HoldKey&, const HoldKey&) = default;
};

// The value for `key`, or null.
template <typename Map, typename Key>
const typename Map::mapped_type* Find(const Map& map, const Key& key) {
  const auto found = map.find(key);
  return found == map.end() ? nullptr : &found->second;
}

// The stream that `hold` is attached to; empty for any other hold.
const std::string& StreamOf(const v1::HoldRecord& hold);

// The service that `hold` is attached to, or else empty.
const std::string& ServiceOf(const v1::HoldRecord& hold);

// What a view counts for against the limit on layouts.
inline uint64_t DescriptionBytes(const v1::ViewRecord& view) {
  return view.layout().size() + view.story().size();
}

// The names of the streams that `change_set` changes, each once.
std::set<std::string> ChangedStreams(const v1::ChangeSet& change_set);

// Wraps any record in a Change that puts it.
v1::Change ChangeOf(v1::ClientRecord record);
v1::Change ChangeOf(v1::HoldWatermark record);
v1::Change ChangeOf(v1::ObjectRecord record);
v1::Change ChangeOf(v1::ViewRecord record);
v1::Change ChangeOf(v1::HoldRecord record);
v1::Change ChangeOf(v1::TicketRecord record);
v1::Change ChangeOf(v1::NameRecord record);
v1::Change ChangeOf(v1::StreamRecord record);
v1::Change ChangeOf(v1::BlockRecord record);
v1::Change ChangeOf(v1::ServiceRecord record);

struct Tables {
  std::map<ClientId, v1::ClientRecord> clients;
  std::map<ClientId, v1::HoldWatermark> watermarks;
  std::map<ObjectId, v1::ObjectRecord> objects;
  std::map<ViewId, v1::ViewRecord> views;
  std::map<HoldKey, v1::HoldRecord> holds;
  std::map<std::string, v1::TicketRecord> tickets;
  std::map<std::string, v1::NameRecord> names;
  std::map<std::string, v1::StreamRecord> streams;
  std::map<std::pair<uint64_t, uint64_t>, v1::BlockRecord> blocks;  // By stream and id.
  std::map<std::string, v1::ServiceRecord> services;
};

// Who is attached to a stream.
struct Attached {
  std::optional<HoldKey> publisher;
  std::set<HoldKey> subscribers;
};

// Who is attached to a service's name.
struct Members {
  std::map<uint64_t, HoldKey> workers;   // By id.
  std::map<uint64_t, HoldKey> channels;  // By id. Some may have been shut out.
  std::set<HoldKey> watchers;
};

struct UserCounts {
  uint64_t holds = 0;
  uint64_t tickets = 0;
  uint64_t names = 0;
  uint64_t layout_bytes = 0;
};

class Records {
 public:
  void Apply(const v1::Change& change);

  // Changes that make these tables from nothing.
  v1::ChangeSet Snapshot() const;

  // Views and objects whose count of references has touched zero since the last call.
  std::vector<uint64_t> TakeUnreferenced() { return std::exchange(unreferenced_, {}); }
  bool IsReferenced(uint64_t id) const { return references_.contains(id); }

  const Tables& tables() const { return tables_; }
  const v1::ClientRecord* ClientWithToken(const std::string& token) const;
  std::vector<HoldKey> HoldsOf(ClientId client) const;
  const Attached& AttachedTo(const std::string& stream) const;
  const std::map<std::string, Members>& members() const { return members_; }
  const Members& MembersOf(const std::string& service) const;
  // The stream or channel that has this board, bell or buffer of a block, and that block or else 0.
  std::pair<uint64_t, uint64_t> PlaceOf(ObjectId object) const;
  UserCounts CountsOf(uid_t uid) const;
  // Tickets by when they end, soonest first.
  const std::set<std::pair<int64_t, std::string>>& expiries() const { return expiries_; }
  uint64_t buffer_count() const { return buffer_count_; }
  uint64_t buffer_bytes() const { return buffer_bytes_; }

 private:
  template <typename Table, typename Record>
  void Update(Table& table, const typename Table::key_type& key, const Record& record, bool erase);

  // Each adds a record to the indexes (`sign` 1) or takes it out (-1).
  void Index(const v1::ClientRecord& client, int sign);
  void Index(const v1::HoldWatermark& /*watermark*/, int /*sign*/) {}
  void Index(const v1::ObjectRecord& object, int sign);
  void Index(const v1::ViewRecord& view, int sign);
  void Index(const v1::HoldRecord& hold, int sign);
  void Index(const v1::TicketRecord& ticket, int sign);
  void Index(const v1::NameRecord& name, int sign);
  void Index(const v1::StreamRecord& stream, int sign);
  void Index(const v1::BlockRecord& block, int sign);
  void Index(const v1::ServiceRecord& service, int sign);
  void IndexAttachment(const v1::HoldRecord& hold, int sign);
  void IndexMember(const v1::HoldRecord& hold, int sign);
  void Place(ObjectId object, std::pair<uint64_t, uint64_t> place, int sign);
  void Refer(uint64_t id, int sign);

  Tables tables_;
  absl::flat_hash_map<uint64_t, int64_t> references_;
  std::vector<uint64_t> unreferenced_;
  absl::flat_hash_map<std::string, ClientId> tokens_;
  std::map<std::string, Attached> attached_;
  std::map<std::string, Members> members_;
  absl::flat_hash_map<ObjectId, std::pair<uint64_t, uint64_t>> places_;
  absl::flat_hash_map<uid_t, UserCounts> counts_;
  std::set<std::pair<int64_t, std::string>> expiries_;
  uint64_t buffer_count_ = 0;
  uint64_t buffer_bytes_ = 0;
};

}  // namespace tensorbroker::daemon

#endif  // TENSORBROKER_DAEMON_LEDGER_RECORDS_H_
