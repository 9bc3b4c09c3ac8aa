#include "tests/support/test_daemon.h"

#include <fcntl.h>
#include <sys/resource.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <sstream>

#include "grpc/grpc.h"
#include "tests/support/admin_client.h"

namespace tensorbroker::test {

namespace fs = std::filesystem;

TestDaemon::TestDaemon(DaemonOptions options) : options_(std::move(options)) {
  grpc_init();  // Or each channel would start and stop all of gRPC.
  root_ = fs::temp_directory_path() / "tensorbroker-XXXXXX";
  if (mkdtemp(root_.data()) == nullptr) Must(SystemError("mkdtemp"));
  fs::permissions(root_, fs::perms::all);
  dir_ = Scratch("run");
  setenv("TENSORBROKER_DIR", dir_.c_str(), 1);
  std::ofstream(Scratch("config")) << options_.config;
  fs::permissions(Scratch("config"), fs::perms::others_read, fs::perm_options::add);
  if (options_.store_size > 0) {
    store_ = std::make_unique<StoreStandIn>(Scratch("notify"), options_.store_size);
  }
  if (options_.start) Start();
}

TestDaemon::~TestDaemon() {
  process_.reset();
  if (testing::Test::HasFailure()) std::cerr << Log();
  std::error_code ignored;
  fs::remove_all(root_, ignored);
}

void TestDaemon::Launch() {
  Args command = {options_.program, "--config", Scratch("config")};
  SpawnOptions spawn;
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

void TestDaemon::Start() {
  Launch();
  if (!Eventually([this] { return CallAdmin(dir_, &v1::Admin::Stub::GetStats).ok(); })) {
    throw std::runtime_error("the daemon did not start: " + Log());
  }
}

int TestDaemon::Kill(int signal) { return process_->Kill(signal); }

std::string TestDaemon::Log() const {
  std::ostringstream text;
  text << std::ifstream(Scratch("log")).rdbuf();
  return text.str();
}

v1::Stats TestDaemon::Stats() const { return Must(CallAdmin(dir_, &v1::Admin::Stub::GetStats)); }

v1::ListBuffersResponse TestDaemon::Buffers() const {
  return Must(CallAdmin(dir_, &v1::Admin::Stub::ListBuffers));
}

v1::ListStreamsResponse TestDaemon::Streams() const {
  return Must(CallAdmin(dir_, &v1::Admin::Stub::ListStreams));
}

size_t TestDaemon::CountObjectDescriptors() const {
  size_t count = 0;
  for (const auto& entry :
       fs::directory_iterator("/proc/" + std::to_string(process_->pid()) + "/fd")) {
    std::error_code closed;
    const std::string target = fs::read_symlink(entry, closed);
    const auto has = [&target](const char* part) { return target.find(part) != std::string::npos; };
    if (has("journal") || has("memfd:allocation fd")) continue;  // That is lavapipe's own heap.
    if (has("memfd:") || has("dmabuf") || has("pidfd")) ++count;
  }
  return count;
}

testing::AssertionResult TestDaemon::BecomesEmpty() const {
  v1::Stats stats;
  if (Eventually([&] {
        stats = Stats();
        return stats.buffers() + stats.streams() + stats.holds() + stats.charged_bytes() == 0 &&
               CountObjectDescriptors() == stats.clients();
      })) {
    return testing::AssertionSuccess();
  }
  return testing::AssertionFailure() << "the daemon still has " << CountObjectDescriptors()
                                     << " descriptors, and " << stats.ShortDebugString();
}

void DaemonTest::TearDown() {
  if (HasFailure() || daemon_.process().pid() < 0) return;
  const auto admin = AdminStub(daemon_.dir());
  for (bool more = true; more;) {
    const auto page = Must(CallStub(*admin, &v1::Admin::Stub::ListNames, v1::PageRequest()));
    for (const v1::NameInfo& name : page.names()) {
      v1::AdminUnbindRequest unbind;
      unbind.set_name(name.name());
      Must(CallStub(*admin, &v1::Admin::Stub::Unbind, unbind));
    }
    more = !page.next_page_token().empty();
  }
  v1::RevokeTicketsRequest revoke;
  revoke.set_all(true);
  EXPECT_OK(CallAdmin(daemon_.dir(), &v1::Admin::Stub::RevokeTickets, revoke));
  EXPECT_TRUE(daemon_.BecomesEmpty());
  EXPECT_EQ(daemon_.Kill(SIGTERM), 0);
}

}  // namespace tensorbroker::test
