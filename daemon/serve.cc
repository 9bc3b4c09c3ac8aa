#include "daemon/serve.h"

#include <malloc.h>
#include <sys/epoll.h>
#include <sys/resource.h>
#include <systemd/sd-daemon.h>

#include <cstdlib>
#include <memory>

#include "absl/strings/str_format.h"
#include "absl/synchronization/mutex.h"
#include "daemon/daemon.h"
#include "daemon/io/exit_watch.h"
#include "daemon/io/library_logs.h"
#include "daemon/io/log.h"
#include "daemon/io/signals.h"
#include "grpc/grpc.h"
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

}  // namespace

absl::Status Serve(const std::string& runtime_dir, const Settings& settings, pid_t owner) {
  mallopt(M_ARENA_MAX, 2);  // Each short-lived worker would otherwise leave a heap behind.
  setenv("GRPC_POLL_STRATEGY", "epoll1", /*overwrite=*/1);  // GrpcServer needs its one shared set.
  // Debian's Abseil has this on, and gRPC then takes a global lock for each of its own.
  absl::SetMutexDeadlockDetectionMode(absl::OnDeadlockCycle::kIgnore);
  CaptureLibraryLogs();
  TB_ASSIGN_OR_RETURN(const UniqueFd signals, TakeSignals());
  TB_ASSIGN_OR_RETURN(const std::unique_ptr<EventLoop> loop, EventLoop::Create());
  TB_ASSIGN_OR_RETURN(const Registration signalled,
                      loop->Add(signals.get(), EPOLLIN, [&loop](uint32_t) { loop->Stop(); }));
  ExitWatch owner_watch;
  if (owner != 0) TB_RETURN_IF_ERROR(owner_watch.Start(*loop, owner, [&loop] { loop->Stop(); }));
  Daemon daemon(*loop, runtime_dir, settings, owner != 0);
  RaiseFileLimit();  // Only now: the store had to see the limit that the next daemon starts with.
  TB_RETURN_IF_ERROR(daemon.Start());
  // This reference is never dropped. If gRPC's own thread dropped the last one, it would tear the
  // library down on a detached thread, while the process exits.
  grpc_init();
  Log(Priority::kInfo, absl::StrFormat("serving %s with %s", Quote(runtime_dir), daemon.Summary()));
  sd_notify(0, "READY=1");
  loop->Run();
  sd_notify(0, "STOPPING=1");
  return absl::OkStatus();
}

}  // namespace tensorbroker::daemon
