// grpc.health.v1.Health, on both gRPC sockets.

#include <list>

#include "grpc/health/v1/health.grpc.pb.h"
#include "shm/runtime_dir.h"
#include "tests/support/admin_client.h"
#include "tests/support/test_daemon.h"

namespace tensorbroker::test {
namespace {

using grpc::health::v1::Health;
using grpc::health::v1::HealthCheckRequest;
using grpc::health::v1::HealthCheckResponse;
using HealthTest = DaemonTest;

struct HealthWatch {
  explicit HealthWatch(Health::Stub& stub) : reader(stub.Watch(&context, {})) {}

  bool SaysServing() const {
    HealthCheckResponse response;
    return reader->Read(&response) && response.status() == HealthCheckResponse::SERVING;
  }

  grpc::ClientContext context;
  std::unique_ptr<grpc::ClientReader<HealthCheckResponse>> reader;
};

TEST_F(HealthTest, KnowsTheWholeDaemonAndNoOtherName) {
  for (const char* socket : {kBrokerSocket, kAdminSocket}) {
    const auto stub = Health::NewStub(ChannelTo(daemon_.dir() + socket));
    HealthCheckRequest request;
    EXPECT_EQ(Must(CallStub(*stub, &Health::Stub::Check, request)).status(),
              HealthCheckResponse::SERVING);
    request.set_service("other");
    EXPECT_ERROR(CallStub(*stub, &Health::Stub::Check, request), kNotFound, "empty");
  }
}

TEST_F(HealthTest, EightMayWatchAndNoneHoldsUpAStop) {
  const auto stub = Health::NewStub(ChannelTo(daemon_.dir() + kBrokerSocket));
  std::list<HealthWatch> watches;
  for (int count = 0; count < 8; ++count) EXPECT_TRUE(watches.emplace_back(*stub).SaysServing());
  const HealthWatch ninth(*stub);
  EXPECT_FALSE(ninth.SaysServing());
  EXPECT_EQ(ninth.reader->Finish().error_code(), grpc::StatusCode::RESOURCE_EXHAUSTED);
  EXPECT_OK(CallStub(*stub, &Health::Stub::Check, HealthCheckRequest()));
  EXPECT_EQ(daemon_.Kill(SIGTERM), 0);
  for (const HealthWatch& watch : watches) EXPECT_FALSE(watch.SaysServing());
  daemon_.Start();
}

}  // namespace
}  // namespace tensorbroker::test
