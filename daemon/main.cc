#include <CLI/CLI.hpp>
#include <iostream>
#include <string>

#include "daemon/config/config.h"
#include "daemon/io/log.h"
#include "daemon/io/signals.h"
#include "daemon/memory/gpu_helper.h"
#include "daemon/serve.h"
#include "proto/wire.h"
#include "shm/runtime_dir.h"
#include "shm/status_macros.h"

namespace tensorbroker::daemon {
namespace {

struct Flags {
  std::string runtime_dir;
  std::string config;
  bool check_config = false;
  pid_t owner = 0;
};

absl::Status RunWith(const Flags& flags) {
  TB_ASSIGN_OR_RETURN(const Settings settings, LoadConfig(flags.config, ExamineMachine()));
  if (!flags.check_config) return Serve(RuntimeDir(flags.runtime_dir), settings, flags.owner);
  std::cout << Describe(settings);
  return absl::OkStatus();
}

}  // namespace
}  // namespace tensorbroker::daemon

// NOLINTNEXTLINE(bugprone-exception-escape): CLI11 throws only if these flags are declared wrongly.
int main(int argc, char** argv) {
  namespace tbd = tensorbroker::daemon;
  tbd::GpuHelper::ServeIfHelper(argc, argv);
  tbd::ExitOnStopSignals();
  tbd::Flags flags;
  CLI::App app("Owns this machine's shared tensors, and hands out refcounted handles to them.",
               "tensorbrokerd");
  app.add_option("--runtime-dir", flags.runtime_dir,
                 "Where the sockets go (default: $TENSORBROKER_DIR, else /run/tensorbroker)")
      ->type_name("DIR");
  app.add_option("--config", flags.config, "Limits, in Protobuf text format; none is needed")
      ->type_name("FILE");
  app.add_flag("--check-config", flags.check_config,
               "Print the settings that would apply, and exit");
  app.add_option("--exit-with", flags.owner,
                 "Be private to this user, exit when that process ends, and leave no file behind")
      ->type_name("PID")
      ->check(CLI::PositiveNumber);
  app.set_version_flag("--version", tensorbroker::wire::OwnVersions().release());
  CLI11_PARSE(app, argc, argv);

  const absl::Status status = tbd::RunWith(flags);
  if (!status.ok()) tbd::Log(tbd::Priority::kError, std::string(status.message()));
  return status.ok() ? 0 : 1;
}
