#include "daemon/daemon.h"

#include <malloc.h>
#include <sys/epoll.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <systemd/sd-daemon.h>

#include <csignal>
#include <cstdlib>
#include <memory>
#include <utility>

#include "absl/strings/str_format.h"
#include "absl/synchronization/mutex.h"
#include "daemon/io/log.h"
#include "daemon/services/admin_server.h"
#include "daemon/services/broker_server.h"
#include "daemon/services/link_server.h"
#include "daemon/services/stream_keeper.h"
#include "daemon/sockets.h"
#include "google/protobuf/stubs/logging.h"
#include "grpc/support/log.h"
#include "shm/runtime_dir.h"
#include "shm/status_macros.h"
#include "shm/text.h"

namespace tensorbroker::daemon {
namespace {

// Gives a descriptor that is readable when the daemon is asked to stop.
absl::StatusOr<UniqueFd> TakeSignals() {
  // SIGIO comes when somebody opens a memfd during MemfdAllocator::InUse.
  for (const int ignored : {SIGPIPE, SIGIO, SIGXFSZ}) std::signal(ignored, SIG_IGN);
  sigset_t stopping;
  sigemptyset(&stopping);
  sigaddset(&stopping, SIGTERM);
  sigaddset(&stopping, SIGINT);
  pthread_sigmask(SIG_BLOCK, &stopping, nullptr);
  return OwnFd(signalfd(-1, &stopping, SFD_CLOEXEC), "signalfd");
}

// A client's garbage makes both libraries complain, so they get the log's limit on warnings too.
void TakeLibrariesLogs() {
  namespace pb = google::protobuf;
  pb::SetLogHandler([](pb::LogLevel level, const char*, int, const std::string& message) {
    Log(level == pb::LOGLEVEL_FATAL ? Priority::kError : Priority::kWarning,
        "Protobuf: " + message);
  });
  gpr_set_log_function([](gpr_log_func_args* line) {
    // Only GRPC_VERBOSITY brings any but errors.
    Log(line->severity == GPR_LOG_SEVERITY_ERROR ? Priority::kWarning : Priority::kInfo,
        absl::StrFormat("gRPC: %s:%d: %s", line->file, line->line, line->message));
  });
}

void RaiseFileLimit() {
  rlimit files{};
  getrlimit(RLIMIT_NOFILE, &files);
  files.rlim_cur = files.rlim_max;
  setrlimit(RLIMIT_NOFILE, &files);
}

// The parts, in the order in which they depend on each other.
class Daemon {
 public:
  Daemon(EventLoop& loop, const std::string& runtime_dir, const Settings& settings)
      : loop_(loop), settings_(settings), sockets_(runtime_dir, store_.TakeListeners()) {}

  ~Daemon() {
    {
      const Core::Turn turn(core_);
      errands_.Stop();
    }
    workers_.Drain();
    admin_server_.reset();  // While the other still polls for it.
    broker_server_.reset();
    workers_.Drain();
    store_.Freeze();
  }

  absl::Status Start() {
    TB_RETURN_IF_ERROR(sockets_.Lock());
    // Clients connect to fd.sock first, so it comes last: once it is there, all three are.
    TB_ASSIGN_OR_RETURN(UniqueFd admin, sockets_.Listen(kAdminSocket, SOCK_STREAM,
                                                        settings_.admin_group ? 0660 : 0600,
                                                        settings_.admin_group));
    TB_ASSIGN_OR_RETURN(UniqueFd broker, sockets_.Listen(kBrokerSocket, SOCK_STREAM, 0666));
    TB_ASSIGN_OR_RETURN(UniqueFd links, sockets_.Listen(kFdSocket, SOCK_SEQPACKET, 0666));

    TB_RETURN_IF_ERROR(depot_.Start(loop_));
    TB_RETURN_IF_ERROR(core_.Start(loop_));
    TB_RETURN_IF_ERROR(keeper_.Start(loop_));
    TB_RETURN_IF_ERROR(errands_.Start(loop_));
    TB_RETURN_IF_ERROR(link_server_.Start(std::move(links)));
    store_.DropUntaken();
    TB_RETURN_IF_ERROR(broker_server_->Start(loop_, std::move(broker)));
    TB_RETURN_IF_ERROR(admin_server_->Start(loop_, std::move(admin)));
    return StartWatchdog();
  }

  std::string Summary() {
    const Core::Turn turn(core_);
    return absl::StrFormat(
        "a budget of %s, %d buffers and %d clients; %s", FormatBytes(settings_.limits.bytes),
        core_.ledger().records().buffer_count(), core_.ledger().tables().clients.size(),
        core_.saving() ? "they survive a restart"
                       : "with no descriptor store, a restart forgets them");
  }

 private:
  // systemd hears from us only if the loop, the thread that serves calls and the lock all move.
  absl::Status StartWatchdog() {
    uint64_t micros = 0;
    if (sd_watchdog_enabled(0, &micros) <= 0) return absl::OkStatus();
    const absl::Duration period = absl::Microseconds(micros / 3);
    TB_RETURN_IF_ERROR(watchdog_.Start(loop_, [this, period] {
      broker_server_->Post([this, period] {
        const Core::Turn turn(core_);
        core_.AfterTurn([] { sd_notify(0, "WATCHDOG=1"); });
        watchdog_.Set(Deadline::After(period));
      });
    }));
    watchdog_.Set(Deadline::After(period));
    return absl::OkStatus();
  }

  EventLoop& loop_;
  const Settings& settings_;
  FdStore store_;
  Sockets sockets_;
  Quota quota_{settings_.limits};
  Allocators allocators_{settings_.placement, store_.enabled()};
  Workers workers_;
  Depot depot_{allocators_, quota_, store_, workers_};
  Core core_{settings_.limits, depot_, store_};
  StreamKeeper keeper_{core_};
  Errands errands_{core_, workers_};
  LinkServer link_server_{{core_, loop_, store_, workers_}, quota_};
  Broker broker_{core_, errands_, link_server_};
  Timer watchdog_;
  std::unique_ptr<AdminServer> admin_server_ = std::make_unique<AdminServer>(core_, quota_);
  std::unique_ptr<BrokerServer> broker_server_ =
      std::make_unique<BrokerServer>(core_, broker_, settings_.limits);
};

}  // namespace

absl::Status Serve(const std::string& runtime_dir, const Settings& settings) {
  mallopt(M_ARENA_MAX, 2);  // Each short-lived worker would otherwise leave a heap behind.
  setenv("GRPC_POLL_STRATEGY", "epoll1", /*overwrite=*/1);  // GrpcServer needs its one shared set.
  // Debian's Abseil has this on, and gRPC then takes a global lock for each of its own.
  absl::SetMutexDeadlockDetectionMode(absl::OnDeadlockCycle::kIgnore);
  TakeLibrariesLogs();
  TB_ASSIGN_OR_RETURN(const UniqueFd signals, TakeSignals());
  TB_ASSIGN_OR_RETURN(const std::unique_ptr<EventLoop> loop, EventLoop::Create());
  TB_RETURN_IF_ERROR(loop->Add(signals.get(), EPOLLIN, [&loop](uint32_t) { loop->Stop(); }));
  Daemon daemon(*loop, runtime_dir, settings);
  RaiseFileLimit();  // Only now: the store had to see the limit that the next daemon starts with.
  TB_RETURN_IF_ERROR(daemon.Start());
  Log(Priority::kInfo, absl::StrFormat("serving %s with %s", Quote(runtime_dir), daemon.Summary()));
  sd_notify(0, "READY=1");
  loop->Run();
  sd_notify(0, "STOPPING=1");
  return absl::OkStatus();
}

}  // namespace tensorbroker::daemon
