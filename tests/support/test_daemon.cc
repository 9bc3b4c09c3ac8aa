#include "tests/support/test_daemon.h"

#include <algorithm>
#include <cstdlib>
#include <iostream>

#include "grpc/grpc.h"
#include "tests/support/admin_client.h"

namespace tensorbroker::test {

TestDaemon::TestDaemon(const DaemonOptions& options) : PrivateDaemon(options) {
  grpc_init();  // Or each channel would start and stop all of gRPC.
  setenv("TENSORBROKER_DIR", dir().c_str(), 1);
  if (options.start) AwaitServing();
}

TestDaemon::~TestDaemon() {
  if (testing::Test::HasFailure()) std::cerr << Log();
}

void TestDaemon::Start() {
  Launch();
  AwaitServing();
}

void TestDaemon::AwaitServing() const {
  if (!Eventually([this] { return CallAdmin(dir(), &v1::Admin::Stub::GetStats).ok(); })) {
    throw std::runtime_error("the daemon did not start: " + Log());
  }
}

v1::Stats TestDaemon::Stats() const { return Must(CallAdmin(dir(), &v1::Admin::Stub::GetStats)); }

v1::ListBuffersResponse TestDaemon::Buffers() const {
  return Must(CallAdmin(dir(), &v1::Admin::Stub::ListBuffers));
}

v1::ListStreamsResponse TestDaemon::Streams() const {
  return Must(CallAdmin(dir(), &v1::Admin::Stub::ListStreams));
}

v1::ListServicesResponse TestDaemon::Services() const {
  return Must(CallAdmin(dir(), &v1::Admin::Stub::ListServices));
}

size_t TestDaemon::CountObjectDescriptors() const {
  return std::ranges::count_if(OpenFiles(pid()), [](const std::string& file) {
    const auto has = [&file](const char* part) { return file.find(part) != std::string::npos; };
    if (has("journal") || has("memfd:allocation fd")) return false;  // That is lavapipe's own heap.
    return has("memfd:") || has("dmabuf") || has("pidfd");
  });
}

testing::AssertionResult TestDaemon::BecomesEmpty() const {
  v1::Stats stats;
  if (Eventually([&] {
        stats = Stats();
        return stats.buffers() + stats.streams() + stats.holds() + stats.charged_bytes() == 0 &&
               stats.by_memory().empty() && CountObjectDescriptors() == stats.clients();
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
