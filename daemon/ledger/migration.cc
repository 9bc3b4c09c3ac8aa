// Converting saved state of an earlier version. Each step can be done again, since the daemon may
// die before the journal says that it is done.

#include <map>
#include <set>
#include <utility>

#include "daemon/ledger/ledger.h"

namespace tensorbroker::daemon {

// Its clients spoke wire protocol 1. Their streams go on among them, out of the daemon's sight.
void Ledger::MigrateFromVersion1() {
  for (auto [id, client] : std::map(tables().clients)) {
    if (client.absent()) {
      Disconnect(id);
      continue;
    }
    client.DiscardUnknownFields();
    client.clear_token();
    client.set_retired(true);
    if (client.release().empty()) client.set_release("0.1.0");  // The only one that saved none.
    Put(std::move(client));
  }
  for (const auto& [name, stream] : std::map(tables().streams)) {
    if (!stream.version1_pools().empty()) DissolveStream(stream);
  }
}

void Ledger::DissolveStream(const v1::StreamRecord& stream) {
  std::set<ObjectId> buffers;
  for (const auto& pool : stream.version1_pools()) {
    const auto& ids = tables().views.at(pool.view()).buffers();
    buffers.insert(ids.begin(), ids.end());
  }
  v1::ViewRecord whole = tables().views.at(stream.version1_pools().rbegin()->view());
  whole.clear_id();
  *whole.mutable_buffers() = {buffers.begin(), buffers.end()};
  const ViewId view = PutView(std::move(whole), {});

  const Attached attached = records_.AttachedTo(stream.name());
  if (attached.publisher) PutHandle(*attached.publisher, view, v1::ACCESS_READ_WRITE, 0);
  for (const HoldKey key : attached.subscribers) PutHandle(key, view, v1::ACCESS_READ, 0);
  Erase(stream);
}

}  // namespace tensorbroker::daemon
