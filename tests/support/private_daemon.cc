#include "tests/support/private_daemon.h"

#include <fcntl.h>

#include <filesystem>
#include <fstream>
#include <sstream>

namespace tensorbroker::test {

namespace fs = std::filesystem;

PrivateDaemon::PrivateDaemon(DaemonOptions options) : options_(std::move(options)) {
  fs::permissions(root_.path(), fs::perms::all);
  dir_ = Scratch("run");
  std::ofstream(Scratch("config")) << options_.config;
  fs::permissions(Scratch("config"), fs::perms::others_read, fs::perm_options::add);
  if (options_.store_size > 0) {
    store_ = std::make_unique<StoreStandIn>(Scratch("notify"), options_.store_size);
  }
  if (options_.start) Launch();
}

void PrivateDaemon::Launch() {
  Args command = {options_.program, "--runtime-dir", dir_, "--config", Scratch("config")};
  // The stand-in for CUDA knows the processes of one test by this variable.
  SpawnOptions spawn = {.environment = {"TENSORBROKER_DIR=" + dir_}};
  if (geteuid() == 0 && !options_.as_root) spawn.uid = kDaemonUid;
  std::function<void()> inherit;
  if (store_ != nullptr) inherit = store_->Bequeath(spawn.environment);
  spawn.set_up = [this, &inherit, log = Scratch("log")] {
    dup2(open(log.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0644), STDERR_FILENO);
    if (inherit) inherit();
    const rlimit files{options_.open_files, options_.open_files};
    if (options_.open_files != 0) setrlimit(RLIMIT_NOFILE, &files);
    if (options_.set_up) options_.set_up();
  };
  process_.emplace(command, spawn);
}

std::string PrivateDaemon::Log() const {
  std::ostringstream text;
  text << std::ifstream(Scratch("log")).rdbuf();
  return text.str();
}

}  // namespace tensorbroker::test
