#include "daemon/daemon.h"

#include <systemd/sd-daemon.h>

#include <utility>

#include "absl/strings/str_format.h"
#include "shm/runtime_dir.h"
#include "shm/status_macros.h"
#include "shm/text.h"

namespace tensorbroker::daemon {

Daemon::Daemon(EventLoop& loop, const std::string& runtime_dir, const Settings& settings,
               bool is_private)
    : loop_(loop),
      settings_(settings),
      private_(is_private),
      sockets_(runtime_dir, store_.TakeListeners()) {}

Daemon::~Daemon() {
  sockets_.RemoveFiles();
  if (private_ && started_) sockets_.RemoveDirectory();
  {
    Transaction transaction(core_);
    pending_calls_.Stop(transaction);
  }
  LimitWaiting();
  workers_.Drain();     // They answer the calls that they have, so the servers must still be there.
  exit_timer_.reset();  // A hang in the servers would be a fault, which a status of 0 would hide.
  admin_server_.reset();  // While the other still polls for it.
  broker_server_.reset();
  LimitWaiting();  // For the members too, which close descriptors that clients sent.
  workers_.Drain();
  store_.Freeze();
}

absl::Status Daemon::Start() {
  TB_RETURN_IF_ERROR(sockets_.Lock(private_));
  // Clients connect to fd.sock first, so it comes last: once it is there, all three are.
  TB_ASSIGN_OR_RETURN(UniqueFd admin,
                      sockets_.Listen(kAdminSocket, SOCK_STREAM,
                                      settings_.admin_group ? 0660 : 0600, settings_.admin_group));
  const mode_t mode = private_ ? 0600 : 0666;
  TB_ASSIGN_OR_RETURN(UniqueFd broker, sockets_.Listen(kBrokerSocket, SOCK_STREAM, mode));
  TB_ASSIGN_OR_RETURN(UniqueFd links, sockets_.Listen(kFdSocket, SOCK_SEQPACKET, mode));

  TB_RETURN_IF_ERROR(object_manager_.Start(loop_));
  TB_RETURN_IF_ERROR(core_.Start(loop_));
  service_meter_.Start();
  TB_RETURN_IF_ERROR(keeper_.Start(loop_));
  TB_RETURN_IF_ERROR(pending_calls_.Start(loop_));
  TB_RETURN_IF_ERROR(link_server_.Start(std::move(links)));
  retired_clients_.Start();
  store_.DropUntaken();
  TB_RETURN_IF_ERROR(broker_server_->Start(loop_, std::move(broker)));
  TB_RETURN_IF_ERROR(admin_server_->Start(loop_, std::move(admin)));
  TB_RETURN_IF_ERROR(StartWatchdog());
  started_ = true;
  return absl::OkStatus();
}

std::string Daemon::Summary() {
  Transaction transaction(core_);
  return absl::StrFormat(
      "a budget of %s, %d buffers and %d clients; %s", FormatBytes(settings_.limits.bytes),
      transaction.ledger().records().buffer_count(), transaction.ledger().tables().clients.size(),
      transaction.durable() ? "they survive a restart"
                            : "with no descriptor store, a restart forgets them");
}

// A daemon that did not start must live to say why, and has taken nothing from a client.
void Daemon::LimitWaiting() {
  if (started_) exit_timer_.emplace();
}

// systemd hears from us only if the loop, the thread that serves calls and the lock all move.
absl::Status Daemon::StartWatchdog() {
  uint64_t micros = 0;
  if (sd_watchdog_enabled(0, &micros) <= 0) return absl::OkStatus();
  const absl::Duration period = absl::Microseconds(micros / 3);
  TB_RETURN_IF_ERROR(watchdog_.Start(loop_, [this, period] {
    broker_server_->Post([this, period] {
      Transaction transaction(core_);
      transaction.AfterCommit([] { sd_notify(0, "WATCHDOG=1"); });
      watchdog_.Set(Deadline::After(period));
    });
  }));
  watchdog_.Set(Deadline::After(period));
  return absl::OkStatus();
}

}  // namespace tensorbroker::daemon
