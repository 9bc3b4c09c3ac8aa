#include "daemon/services/reports.h"

#include <algorithm>
#include <set>
#include <tuple>

#include "proto/layout_codec.h"

namespace tensorbroker::daemon {
namespace {

constexpr int kMostHolders = 1000;
constexpr int kMostHoldersInAList = 64;
constexpr size_t kMostLayouts = 3;

// Holders are not indexed by buffer, since only a listing wants that. This walks them all once.
class HolderWalk {
 public:
  HolderWalk(const Tables& tables, std::map<ObjectId, v1::BufferInfo>& infos, bool with_layouts)
      : tables_(tables), infos_(infos), with_layouts_(with_layouts) {}

  void Run() {
    for (const auto& [key, name] : tables_.names) {
      Add(name.view(), v1::Holder::NAME, key, Owner(name), name.access(), name.since());
    }
    for (const auto& [key, stream] : tables_.streams) {
      for (const v1::BlockRecord& block : BlocksOf(tables_, stream)) {
        if (block.view() == 0) continue;
        Add(block.view(), v1::Holder::STREAM, key, Owner(stream), v1::ACCESS_READ_WRITE,
            stream.since());
      }
    }
    for (const auto& [key, hold] : tables_.holds) {
      const v1::Process& process = tables_.clients.at(key.client).process();
      if (hold.has_handle()) {
        Add(hold.handle().view(), v1::Holder::CLIENT, "", process, hold.handle().access(),
            hold.since());
      } else if (hold.caller().channel() != 0) {
        for (const v1::BlockRecord& block : BlocksOf(tables_, hold.caller().channel())) {
          if (block.view() == 0) continue;
          Add(block.view(), v1::Holder::SERVICE, ServiceOf(hold), process, v1::ACCESS_READ_WRITE,
              hold.since());
        }
      }
    }
    for (const auto& [secret, ticket] : tables_.tickets) {
      Add(ticket.view(), v1::Holder::TICKET, "", Owner(ticket), ticket.access(), ticket.since());
    }
  }

 private:
  template <typename Record>
  static v1::Process Owner(const Record& record) {
    v1::Process process;
    process.set_uid(record.owner());
    return process;
  }

  void Add(ViewId id, v1::Holder::Kind kind, const std::string& name, const v1::Process& process,
           v1::Access access, int64_t since) {
    const v1::ViewRecord& view = tables_.views.at(id);
    for (const ObjectId buffer : view.buffers()) {
      const auto found = infos_.find(buffer);
      if (found == infos_.end()) continue;
      v1::BufferInfo& info = found->second;
      info.set_refcount(info.refcount() + 1);
      if (info.description().empty()) info.set_description(view.description());
      if (with_layouts_ && shown_.size() < kMostLayouts && view.layout().size() <= layout_room_ &&
          shown_.insert(id).second) {
        layout_room_ -= view.layout().size();
        std::ignore = info.add_layouts()->ParseFromString(view.layout());  // It was validated.
      }
      if (info.holders_size() == (with_layouts_ ? kMostHolders : kMostHoldersInAList)) continue;
      v1::Holder& holder = *info.add_holders();
      holder.set_kind(kind);
      holder.set_name(name);
      *holder.mutable_process() = process;
      holder.mutable_process()->clear_groups();  // ListClients has them, once.
      holder.set_access(access);
      holder.set_age_seconds(SecondsSince(since));
    }
  }

  const Tables& tables_;
  std::map<ObjectId, v1::BufferInfo>& infos_;
  bool with_layouts_;
  size_t layout_room_ = 3 << 20;  // So that any gRPC client takes the answer.
  std::set<ViewId> shown_;
};

template <typename Ids>
uint64_t TotalBytes(const Tables& tables, const Ids& buffers) {
  uint64_t bytes = 0;
  for (const ObjectId id : buffers) bytes += tables.objects.at(id).size();
  return bytes;
}

}  // namespace

uint64_t HugePageBytes(const v1::ObjectRecord& object) {
  return object.backing().sparse() ? 0
                                   : std::min(object.backing().huge_page_bytes(), object.size());
}

std::map<ObjectId, v1::BufferInfo> ReportBuffers(const Ledger& ledger,
                                                 const std::vector<ObjectId>& ids,
                                                 bool with_layouts) {
  std::map<ObjectId, v1::BufferInfo> infos;
  for (const ObjectId id : ids) {
    const v1::ObjectRecord& object = ledger.tables().objects.at(id);
    v1::BufferInfo& info = infos[id];
    info.set_id(id);
    info.set_size(object.size());
    info.set_memory(object.memory());
    info.set_huge_page_bytes(HugePageBytes(object));
    info.set_uid(object.payer());
    info.set_age_seconds(SecondsSince(object.since()));
  }
  HolderWalk(ledger.tables(), infos, with_layouts).Run();
  return infos;
}

v1::NameInfo ReportName(const Ledger& ledger, const v1::NameRecord& name) {
  const v1::ViewRecord& view = ledger.tables().views.at(name.view());
  v1::NameInfo info;
  info.set_name(name.name());
  info.set_generation(name.generation());
  info.set_owner(name.owner());
  *info.mutable_permissions() = name.permissions();
  *info.mutable_buffers() = view.buffers();
  info.set_bytes(TotalBytes(ledger.tables(), view.buffers()));
  info.set_memory(ledger.tables().objects.at(view.buffers(0)).memory());
  for (const ObjectId id : view.buffers()) {
    info.set_huge_page_bytes(info.huge_page_bytes() +
                             HugePageBytes(ledger.tables().objects.at(id)));
  }
  info.set_description(view.description());
  info.set_age_seconds(SecondsSince(name.since()));
  return info;
}

v1::ClientInfo ReportClient(const Ledger& ledger, const v1::ClientRecord& client) {
  const std::vector<HoldKey> holds = ledger.records().HoldsOf(client.id());
  std::set<ObjectId> buffers;
  for (const HoldKey key : holds) {
    const v1::HoldRecord& hold = ledger.tables().holds.at(key);
    if (!hold.has_handle()) continue;
    const auto& held = ledger.tables().views.at(hold.handle().view()).buffers();
    buffers.insert(held.begin(), held.end());
  }
  v1::ClientInfo info;
  info.set_id(client.id());
  *info.mutable_process() = client.process();
  info.set_holds(holds.size());
  info.set_bytes(TotalBytes(ledger.tables(), buffers));
  info.set_age_seconds(SecondsSince(client.since()));
  info.set_release(client.release());
  return info;
}

}  // namespace tensorbroker::daemon
