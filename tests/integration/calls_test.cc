// The library's gRPC calls against gRPC's server, and gRPC's own client against the Broker service.

#include <sys/wait.h>

#include <csignal>
#include <future>
#include <thread>

#include "proto/layout_codec.h"
#include "tensorbroker/interrupt.h"
#include "tensorbroker/serialize.h"
#include "tests/support/raw_client.h"
#include "tests/support/test_daemon.h"

namespace tensorbroker::test {
namespace {

using CallsTest = DaemonTest;

// It takes about 300 KiB on the wire, which is more than a socket or an HTTP/2 window holds.
LayoutSpec LargeLayout() {
  constexpr int64_t kScales = 32768;
  TensorSpec tensor = {.dtype = DType::kInt8, .shape = {kScales}};
  tensor.quantization = {.scales = std::vector<double>(kScales, 0.5), .axis = 0};
  return LayoutOf(tensor);
}

TEST_F(CallsTest, GrpcsOwnStubSharesBuffersWithTheLibrary) {
  const RawClient stub;
  const v1::Grant grant = Must(stub.Allocate(1, BytesMessage(64)));
  ASSERT_EQ(pwrite(Must(stub.Fetch(1, grant.buffers(0).id())).get(), "stub", 4, 0), 4);
  v1::BindRequest bind;
  bind.set_name("a");
  bind.mutable_selection()->set_hold(1);
  bind.mutable_selection()->add_buffers(0);
  *bind.mutable_selection()->mutable_layout() = grant.layout();
  const uint64_t generation = Must(stub.Call(&BrokerStub::Bind, bind)).generation();

  const Tensor opened = Must(Connect().Open("a"));
  EXPECT_EQ(opened.generation(), generation);
  EXPECT_STREQ(reinterpret_cast<const char*>(Must(opened.Map(MapMode::kRead)).data()), "stub");
  v1::RedeemRequest redeem;
  redeem.set_hold(2);
  redeem.set_ticket(Must(opened.Share()));
  EXPECT_EQ(Must(stub.Call(&BrokerStub::Redeem, redeem)).buffers(0).id(), grant.buffers(0).id());
}

TEST_F(CallsTest, AScopeEndsTheWaitsOfItsOwnThreadAlone) {
  const Client client = Must(Client::Connect({.timeout = absl::InfiniteDuration()}));
  const Tensor tensor = Must(client.CreateTensor(Bytes(8)));
  Must(tensor.Bind("a"));
  kill(daemon_.process().pid(), SIGSTOP);
  siginfo_t stopped;
  ASSERT_EQ(waitid(P_PID, daemon_.process().pid(), &stopped, WSTOPPED), 0);
  auto other = std::async(std::launch::async, [&] { return client.Open("a").status(); });
  for (const std::function<absl::Status()>& call : std::vector<std::function<absl::Status()>>{
           [&] { return client.Open("a").status(); },
           [&] { return client.CreateTensor(Bytes(8)).status(); },
           [&] { return tensor.Export(MapMode::kRead).status(); },
           [] { return Client::Connect({.timeout = absl::InfiniteDuration()}).status(); }}) {
    int asked = 0;
    const InterruptScope scope([](void* count) { return ++*static_cast<int*>(count) == 3; },
                               &asked);
    EXPECT_ERROR(call(), kCancelled, "interrupted");
    EXPECT_EQ(asked, 3);
  }
  kill(daemon_.process().pid(), SIGCONT);
  Must(other.get());
  Must(tensor.Export(MapMode::kRead));
}

TEST_F(CallsTest, ALayoutTooLargeToSendIsRefusedByName) {
  LayoutSpec spec = {.metadata = {{"notes", std::string(kMaxLayoutMetadataBytes - 5, '.')}}};
  for (size_t i = 0; i < kMaxTensors; ++i)
    spec.tensors.push_back({.dtype = DType::kInt8,
                            .shape = {1, 1, 1, 1, 200, 200},
                            .name = std::to_string(i) + std::string(120, '.')});
  EXPECT_ERROR(Connect().CreateSet(spec), kInvalidArgument, "shorten its names or metadata");
  EXPECT_ERROR(RawClient().Allocate(1, ToProto(Must(Layout::Create(spec)))), kInvalidArgument,
               "shorten its names or metadata");
}

TEST_F(CallsTest, TheDaemonRefusesOverlappingPlanesUnlessTheyWereReadFromStorage) {
  v1::Layout message = ToProto(Must(Layout::Create(Nv12(4, 4))));
  message.mutable_tensors(1)->set_offset(15);
  EXPECT_ERROR(RawClient().Allocate(1, message), kInvalidArgument, "overlap plane 0");

  const Layout stored = Must(DeserializeLayout(message.SerializeAsString()));
  const Client client = Connect();
  const TensorSet clone = Must(Must(client.CreateSet(stored.spec())).Clone());
  EXPECT_EQ(Must(client.RedeemSet(Must(clone.Share()))).layout(), stored);
  EXPECT_EQ(Must(client.Redeem(Must(Must(clone.tensor("UV")).Share()))).offset(), 15);
}

TEST_F(CallsTest, AnErrorsTextArrivesAsItWasSent) {
  EXPECT_ERROR(Connect().Open("50% of ü %41"), kNotFound, "\"50% of ü %41\"");
}

TEST_F(CallsTest, LargeCallsOfManyThreadsPassOneThatWaits) {
  const Client client = Connect();
  auto waiting =
      std::async(std::launch::async, [&] { return client.Open("late", {.wait = kPatience}); });
  const Layout large = Must(Layout::Create(LargeLayout()));
  std::vector<std::future<void>> threads(4);
  for (std::future<void>& thread : threads) {
    thread = std::async(std::launch::async, [&] {
      for (int round = 0; round < 5; ++round) {
        EXPECT_TRUE(Must(client.CreateSet(large.spec())).layout() == large);
      }
    });
  }
  for (std::future<void>& thread : threads) thread.get();
  Must(Must(client.CreateTensor(Bytes(8))).Bind("late"));
  EXPECT_OK(waiting.get());
}

TEST_F(CallsTest, EveryWaitingCallIsAnsweredWhicheverLeavesFirst) {
  const Client client = Connect();
  const Tensor tensor = Must(client.CreateTensor(Bytes(8)));
  std::vector<std::future<absl::StatusOr<Tensor>>> calls(150);
  for (size_t index = 0; index < calls.size(); ++index) {
    calls[index] = std::async(std::launch::async, [&client, index] {
      return client.Open(std::to_string(index), {.wait = kPatience});
    });
  }
  const Client binder = Connect();
  const Tensor bound = Must(binder.Redeem(Must(tensor.Share())));
  for (size_t step = 0; step < calls.size(); ++step) {
    const size_t index = step * 7 % calls.size();
    Must(bound.Bind(std::to_string(index)));
    EXPECT_OK(calls[index].get());
  }
}

TEST_F(CallsTest, CallsThatTimeOutHalfSentLeaveTheConnectionUsable) {
  const Client client = Must(Client::Connect({.timeout = absl::Seconds(kSanitized ? 5 : 1)}));
  Must(client.ListNames());
  daemon_.process().Stop();
  auto other = std::async(std::launch::async, [&] { return client.CreateSet(LargeLayout()); });
  EXPECT_ERROR(client.CreateSet(LargeLayout()), kDeadlineExceeded, "did not answer");
  EXPECT_ERROR(other.get(), kDeadlineExceeded, "did not answer");
  daemon_.process().Signal(SIGCONT);
  EXPECT_TRUE(Eventually([&] { return client.CreateSet(LargeLayout()).ok(); }));
  EXPECT_EQ(daemon_.Stats().clients(), 1);
}

}  // namespace
}  // namespace tensorbroker::test
