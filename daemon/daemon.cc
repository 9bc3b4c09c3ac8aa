#include "daemon/daemon.h"

#include <malloc.h>
#include <sys/epoll.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <systemd/sd-daemon.h>

#include <cstdlib>
#include <memory>
#include <optional>
#include <utility>

#include "absl/strings/str_format.h"
#include "absl/synchronization/mutex.h"
#include "daemon/io/exit_timer.h"
#include "daemon/io/library_logs.h"
#include "daemon/io/log.h"
#include "daemon/io/signals.h"
#include "daemon/services/admin_server.h"
#include "daemon/services/broker_server.h"
#include "daemon/services/link_server.h"
#include "daemon/services/stream_keeper.h"
#include "daemon/sockets.h"
#include "shm/runtime_dir.h"
#include "shm/status_macros.h"
#include "shm/text.h"

namespace tensorbroker::daemon {
namespace {

void RaiseFileLimit() {
  rlimit files{};
  getrlimit(RLIMIT_NOFILE, &files);
  files.rlim_cur = files.rlim_max;
  setrlimit(RLIMIT_NOFILE, &files);
}

// The parts, in the order in which they depend on each other.
class Daemon {
 public:
  Daemon(EventLoop& loop, const std::string& runtime_dir, const Settings& settings, bool is_private)
      : loop_(loop),
        settings_(settings),
        private_(is_private),
        sockets_(runtime_dir, store_.TakeListeners()) {}

  // It also follows a Start that failed at any step. Every other thread has ended before the first
  // member goes, and the loop no longer runs.
  ~Daemon() {
    sockets_.RemoveFiles();
    if (private_ && started_) sockets_.RemoveDirectory();
    {
      Transaction transaction(core_);
      pending_calls_.Stop(transaction);
    }
    LimitWaiting();
    workers_.Drain();  // They answer the calls that they have, so the servers must still be there.
    exit_timer_.reset();  // A hang in the servers would be a fault, which a status of 0 would hide.
    admin_server_.reset();  // While the other still polls for it.
    broker_server_.reset();
    LimitWaiting();  // For the members too, which close descriptors that clients sent.
    workers_.Drain();
    store_.Freeze();
  }

  absl::Status Start() {
    TB_RETURN_IF_ERROR(sockets_.Lock(private_));
    // Clients connect to fd.sock first, so it comes last: once it is there, all three are.
    TB_ASSIGN_OR_RETURN(UniqueFd admin, sockets_.Listen(kAdminSocket, SOCK_STREAM,
                                                        settings_.admin_group ? 0660 : 0600,
                                                        settings_.admin_group));
    const mode_t mode = private_ ? 0600 : 0666;
    TB_ASSIGN_OR_RETURN(UniqueFd broker, sockets_.Listen(kBrokerSocket, SOCK_STREAM, mode));
    TB_ASSIGN_OR_RETURN(UniqueFd links, sockets_.Listen(kFdSocket, SOCK_SEQPACKET, mode));

    TB_RETURN_IF_ERROR(object_manager_.Start(loop_));
    TB_RETURN_IF_ERROR(core_.Start(loop_));
    TB_RETURN_IF_ERROR(keeper_.Start(loop_));
    TB_RETURN_IF_ERROR(pending_calls_.Start(loop_));
    TB_RETURN_IF_ERROR(link_server_.Start(std::move(links)));
    store_.DropUntaken();
    TB_RETURN_IF_ERROR(broker_server_->Start(loop_, std::move(broker)));
    TB_RETURN_IF_ERROR(admin_server_->Start(loop_, std::move(admin)));
    TB_RETURN_IF_ERROR(StartWatchdog());
    started_ = true;
    return absl::OkStatus();
  }

  std::string Summary() {
    Transaction transaction(core_);
    return absl::StrFormat(
        "a budget of %s, %d buffers and %d clients; %s", FormatBytes(settings_.limits.bytes),
        transaction.ledger().records().buffer_count(), transaction.ledger().tables().clients.size(),
        transaction.durable() ? "they survive a restart"
                              : "with no descriptor store, a restart forgets them");
  }

 private:
  // A daemon that did not start must live to say why, and has taken nothing from a client.
  void LimitWaiting() {
    if (started_) exit_timer_.emplace();
  }

  // systemd hears from us only if the loop, the thread that serves calls and the lock all move.
  absl::Status StartWatchdog() {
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

  EventLoop& loop_;
  const Settings& settings_;
  const bool private_;
  bool started_ = false;
  std::optional<ExitTimer> exit_timer_;
  FdStore store_;
  Sockets sockets_;
  Quota quota_{settings_.limits};
  Allocators allocators_{settings_.placement, settings_.huge_pages, store_.enabled()};
  Workers workers_;
  ObjectManager object_manager_{allocators_, quota_, store_, workers_};
  Core core_{settings_.limits, object_manager_, store_};
  StreamKeeper keeper_{core_};
  PendingCalls pending_calls_{core_, workers_};
  LinkServer link_server_{{core_, loop_, store_, workers_}, quota_};
  Broker broker_{object_manager_, pending_calls_, link_server_};
  Timer watchdog_;
  std::unique_ptr<AdminServer> admin_server_ = std::make_unique<AdminServer>(core_, quota_);
  std::unique_ptr<BrokerServer> broker_server_ =
      std::make_unique<BrokerServer>(core_, broker_, settings_.limits);
};

}  // namespace

absl::Status Serve(const std::string& runtime_dir, const Settings& settings, pid_t owner) {
  mallopt(M_ARENA_MAX, 2);  // Each short-lived worker would otherwise leave a heap behind.
  setenv("GRPC_POLL_STRATEGY", "epoll1", /*overwrite=*/1);  // GrpcServer needs its one shared set.
  // Debian's Abseil has this on, and gRPC then takes a global lock for each of its own.
  absl::SetMutexDeadlockDetectionMode(absl::OnDeadlockCycle::kIgnore);
  CaptureLibraryLogs();
  TB_ASSIGN_OR_RETURN(const UniqueFd signals, TakeSignals());
  TB_ASSIGN_OR_RETURN(const std::unique_ptr<EventLoop> loop, EventLoop::Create());
  const auto stop_on = [&loop](const UniqueFd& event) {
    return loop->Add(event.get(), EPOLLIN, [&loop](uint32_t) { loop->Stop(); });
  };
  TB_ASSIGN_OR_RETURN(const Registration signalled, stop_on(signals));
  // PR_SET_PDEATHSIG would follow one thread of the owner, and a pipe its forked children too.
  UniqueFd owner_pidfd;
  std::optional<Registration> orphaned;
  if (owner != 0) {
    TB_ASSIGN_OR_RETURN(owner_pidfd, OwnFd(static_cast<int>(syscall(SYS_pidfd_open, owner, 0)),
                                           absl::StrFormat("--exit-with %d", owner)));
    TB_ASSIGN_OR_RETURN(orphaned, stop_on(owner_pidfd));
  }
  Daemon daemon(*loop, runtime_dir, settings, owner != 0);
  RaiseFileLimit();  // Only now: the store had to see the limit that the next daemon starts with.
  TB_RETURN_IF_ERROR(daemon.Start());
  Log(Priority::kInfo, absl::StrFormat("serving %s with %s", Quote(runtime_dir), daemon.Summary()));
  sd_notify(0, "READY=1");
  loop->Run();
  sd_notify(0, "STOPPING=1");
  return absl::OkStatus();
}

}  // namespace tensorbroker::daemon
