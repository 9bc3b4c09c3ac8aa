#include "daemon/services/retired_clients.h"

#include <sys/epoll.h>
#include <sys/socket.h>

#include <utility>

#include "absl/strings/str_format.h"
#include "daemon/io/log.h"
#include "daemon/ledger/rights.h"
#include "shm/status_macros.h"

namespace tensorbroker::daemon {

void RetiredClients::Start() {
  Transaction transaction(context_.core);
  for (const auto& [id, client] : std::map(transaction.ledger().tables().clients)) {
    if (!client.retired()) continue;
    HangUpOn(client);
    if (!AwaitExit(id).ok()) transaction.ledger().Disconnect(id);
  }
}

void RetiredClients::HangUpOn(const v1::ClientRecord& client) {
  StoredFd socket = context_.store.Take({StoreKey::kSocket, client.id()});
  if (!socket.valid()) return;  // An earlier daemon has done it.
  shutdown(socket.get(), SHUT_RDWR);
  context_.workers.Discard(client.process().uid(), std::move(socket));
  Log(Priority::kInfo,
      absl::StrFormat("%s has libtensorbroker %s, so it keeps its memory but can make no more "
                      "calls; restart it",
                      Describe(client.process()), client.release()));
}

absl::Status RetiredClients::AwaitExit(ClientId client) {
  StoredFd pidfd = context_.store.Take({StoreKey::kPidfd, client});
  const auto drop = [this, client](uint32_t) {
    {
      Transaction transaction(context_.core);
      transaction.ledger().Disconnect(client);
    }
    watched_.erase(client);
  };
  TB_ASSIGN_OR_RETURN(Registration exit, context_.loop.Add(pidfd.get(), EPOLLIN, drop));
  watched_.emplace(client, Watched{std::move(pidfd), std::move(exit)});
  return absl::OkStatus();
}

}  // namespace tensorbroker::daemon
