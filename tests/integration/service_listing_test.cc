// What ListServices says of workers, callers and their calls.

#include <sys/stat.h>

#include <cstring>
#include <optional>
#include <vector>

#include "shm/os/region.h"
#include "shm/service/boards.h"
#include "tests/integration/service_fixture.h"
#include "tests/support/raw_client.h"

namespace tensorbroker::test {
namespace {

using testing::ElementsAre;
using testing::Pair;
using testing::UnorderedElementsAre;

class ServiceListingTest : public ServiceFixture {
 protected:
  using ServiceFixture::ServiceFixture;

  v1::ServiceInfo Listed() const { return daemon_.Services().services().at(0); }

  static void CallAndAnswer(Caller& caller, Server& server) {
    PendingReply call = SendStamped(caller, 1);
    Answer(Must(server.Receive(kPatience)));
    Must(call.Get());
  }
};

// A channel to the service "model", whose board a test writes by hand.
class RawChannel {
 public:
  RawChannel() {
    v1::OpenChannelRequest open;
    open.set_hold(1);
    open.set_name("model");
    open.set_service(Must(client_.Call(&BrokerStub::OpenChannel, open)).service());
    open.set_hold(2);
    const v1::ServiceTable table = Must(client_.Call(&BrokerStub::OpenChannel, open));
    fd_ = Must(client_.Fetch(2, table.channels(0).board()));
    region_ = Must(Region::Map(fd_.get(), sizeof(service::CallBoard), {.writable = true}));
  }

  service::CallBoard& board() { return *reinterpret_cast<service::CallBoard*>(region_.data()); }
  void Fill(int byte) { std::memset(region_.data(), byte, sizeof(service::CallBoard)); }
  int64_t ResidentBytes() const {
    struct stat file{};
    EXPECT_EQ(fstat(fd_.get(), &file), 0);
    return file.st_blocks * 512;
  }

 private:
  RawClient client_;
  UniqueFd fd_;
  Region region_;
};

TEST_F(ServiceListingTest, ItNamesTheOwnerAndEachWorkerWithWhatItHas) {
  Process keeper = StartWorker({"keep"});
  Caller caller = NewCaller(1);
  const PendingReply kept = SendStamped(caller, 1);
  EXPECT_EQ(keeper.ReadLine(), "1");
  keeper.Stop();
  std::optional<Server> leaving = NewServer({.permissions = {.readers = {.users = {7}}}});
  const PendingReply last = SendStamped(caller, 2);
  Request request = Must(leaving->Receive(kPatience));
  leaving.reset();
  ASSERT_TRUE(Eventually([&] { return Listed().serving_workers() == 1; }));

  const v1::ServiceInfo info = Listed();
  EXPECT_EQ(info.name(), "model");
  EXPECT_EQ(info.owner(), geteuid());
  EXPECT_THAT(info.permissions().readers().users(), ElementsAre(7));
  EXPECT_EQ(info.callers(), 1);
  EXPECT_EQ(info.in_progress(), 2);
  ASSERT_EQ(info.workers_size(), 2);
  EXPECT_EQ(info.workers(0).process().pid(), keeper.pid());
  EXPECT_TRUE(info.workers(0).serving());
  EXPECT_FALSE(info.workers(1).serving());
  EXPECT_EQ(info.workers(1).in_progress(), 1);
  Answer(std::move(request));
  EXPECT_EQ(Listed().in_progress(), 1);
}

TEST_F(ServiceListingTest, RequestsWaitWhetherOrNotTheyHaveASlot) {
  constexpr uint32_t kSent = service::kCallSlots + 10;
  const Server server = NewServer();
  Caller caller = NewCaller(1);
  std::vector<PendingReply> calls;
  while (calls.size() < kSent) calls.push_back(SendStamped(caller, 1));
  EXPECT_EQ(Listed().waiting(), kSent);
  for (PendingReply& call : calls) call.Cancel();
  EXPECT_EQ(Listed().waiting(), 0);
}

TEST_F(ServiceListingTest, ARequestThatItsWorkerDropsIsAnError) {
  Server server = NewServer();
  Caller caller = NewCaller(1);
  PendingReply call = SendStamped(caller, 1);
  Must(server.Receive(kPatience));
  EXPECT_ERROR(call.Get(), kCancelled, "dropped");
  EXPECT_THAT(Listed().outcomes(), UnorderedElementsAre(Pair("ABORTED", 1)));
}

TEST_F(ServiceListingTest, EachOutcomeIsCountedAndACancelledCallIsNoError) {
  Server server = NewServer();
  Caller caller = NewCaller(1);
  SendStamped(caller, 1).Cancel();
  EXPECT_FALSE(SendStamped(caller, 1, {.timeout = kAtOnce}).Get().ok());
  PendingReply failing = SendStamped(caller, 1);
  Must(Must(server.Receive(kPatience)).Fail(absl::NotFoundError("no cat")));
  EXPECT_FALSE(failing.Get().ok());
  CallAndAnswer(caller, server);

  const v1::ServiceInfo info = Listed();
  EXPECT_THAT(info.outcomes(),
              UnorderedElementsAre(Pair("OK", 1), Pair("CANCELLED", 1),
                                   Pair("DEADLINE_EXCEEDED", 1), Pair("NOT_FOUND", 1)));
  EXPECT_EQ(info.calls(), 4);
  EXPECT_EQ(info.errors(), 2);
  EXPECT_GT(info.errors_per_second(), 0);
  EXPECT_DOUBLE_EQ(info.calls_per_second(), 2 * info.errors_per_second());
  EXPECT_GT(info.latency_sum_seconds(), 0);
  EXPECT_TRUE(Eventually([&] { return Listed().calls_per_second() == 0; }));
  EXPECT_EQ(Listed().calls(), 4);
}

TEST_F(ServiceListingTest, TheLatencyIsThatOfTheCallersHistogram) {
  const Server server = NewServer();
  RawChannel channel;
  for (int call = 0; call < 98; ++call) channel.board().counters.Count({}, 1'000);
  channel.board().counters.Count({}, 1'024'000);
  channel.board().counters.Count({}, 1'024'001);
  const v1::ServiceInfo info = Listed();
  EXPECT_EQ(info.latency_buckets(0), 98);
  EXPECT_EQ(info.latency_buckets(10), 1);
  EXPECT_EQ(info.latency_buckets(11), 1);
  EXPECT_DOUBLE_EQ(info.latency_p99_seconds(), 1024e-6);
  EXPECT_DOUBLE_EQ(info.latency_mean_seconds(), 21'460.01e-9);
}

TEST_F(ServiceListingTest, TheCallsOfACallerThatHasGoneAreCountedOnce) {
  Server server = NewServer();
  for (const bool listed_meanwhile : {false, true}) {
    Caller caller = NewCaller(1);
    CallAndAnswer(caller, server);
    if (listed_meanwhile) Listed();
    CallAndAnswer(caller, server);
  }
  // Stats reads no board, so only the channel's end can count its last calls.
  ASSERT_TRUE(Eventually([&] { return daemon_.Stats().holds() == 1; }));
  EXPECT_EQ(Listed().calls(), 4);
  EXPECT_EQ(Listed().callers(), 0);
}

TEST_F(ServiceListingTest, ANameIsListedForAsLongAsACallerWantsIt) {
  std::optional<Caller> caller = NewCaller(0);
  EXPECT_EQ(Listed().id(), 0);
  EXPECT_EQ(Listed().callers(), 1);
  EXPECT_EQ(daemon_.Stats().services(), 1);

  Process worker = StartWorker();
  CallStamped(*caller, 1);
  Loan request = Must(caller->Acquire(BytesLayout(64)));
  worker.Kill();
  ASSERT_TRUE(Eventually([&] { return Listed().workers().empty(); }));
  Must(caller->Send(std::move(request), {.timeout = kPatience}));
  EXPECT_EQ(Listed().waiting(), 1);
  EXPECT_EQ(Listed().calls(), 1);

  caller.reset();
  ASSERT_TRUE(Eventually([&] { return daemon_.Services().services().empty(); }));
  const Server next = NewServer();
  EXPECT_EQ(Listed().calls(), 0);
}

TB_ROLE(WatchModel) {
  const Caller caller = Must(Connect().CreateCaller("model"));
  Say("watching");
  Listen();
}

TEST_F(ServiceListingTest, ACallerThatMayNotCallIsCountedAsDenied) {
  SKIP_UNLESS_ROOT();
  const Server server = NewServer({.permissions = {.readers = {.users = {kFriend}}}});
  Process allowed = Spawn("WatchModel", {}, {.uid = kFriend});
  Process denied = Spawn("WatchModel", {}, {.uid = kOtherFriend});
  ASSERT_EQ(allowed.ReadLine(), "watching");
  ASSERT_EQ(denied.ReadLine(), "watching");
  EXPECT_EQ(Listed().callers(), 2);
  EXPECT_EQ(Listed().denied_callers(), 1);
}

TEST_F(ServiceListingTest, ItComesInPages) {
  const Client client = Connect();
  const Caller last = Must(client.CreateCaller("b"));
  const Server first = Must(client.Serve("a"));
  v1::PageRequest request;
  request.set_page_size(1);
  for (const char* name : {"a", "b"}) {
    const auto page = Must(CallAdmin(daemon_.dir(), &v1::Admin::Stub::ListServices, request));
    ASSERT_EQ(page.services_size(), 1);
    EXPECT_EQ(page.services(0).name(), name);
    request.set_page_token(page.next_page_token());
  }
  EXPECT_EQ(request.page_token(), "");
}

TEST_F(ServiceListingTest, GarbageOnOneBoardNeitherLowersTheTotalsNorHidesOthersCalls) {
  Server server = NewServer();
  Caller caller = NewCaller(1);
  RawChannel broken;
  uint64_t calls = 0;
  for (const int byte : {0x7f, 0xff, 0x01, 0x80, 0x02, 0x00}) {
    broken.Fill(byte);
    CallAndAnswer(caller, server);
    const v1::ServiceInfo info = Listed();
    EXPECT_EQ(info.calls(), ++calls);
    EXPECT_LT(info.waiting(), UINT32_MAX);
    EXPECT_EQ(info.in_progress(), 0);
  }
}

TEST_F(ServiceListingTest, ListingGivesAnIdleBoardNoPagesForItsSlots) {
  const Server server = NewServer();
  RawChannel idle;
  idle.board().counters.queued = 0;
  const int64_t before = idle.ResidentBytes();
  Listed();
  EXPECT_EQ(idle.ResidentBytes(), before);
}

class StoredServiceListingTest : public ServiceListingTest {
 protected:
  StoredServiceListingTest() : ServiceListingTest({.store_size = 256}) {}
};

TEST_F(StoredServiceListingTest, TotalsBeginAgainWithEachDaemonProcess) {
  Server server = NewServer();
  Caller caller = NewCaller(1);
  CallAndAnswer(caller, server);
  PendingReply waiting = SendStamped(caller, 1);
  daemon_.Kill();
  daemon_.Start();
  EXPECT_EQ(Listed().calls(), 0);
  EXPECT_EQ(Listed().waiting(), 1);
  Answer(Must(server.Receive(kPatience)));
  Must(waiting.Get());
  EXPECT_EQ(Listed().calls(), 1);
}

}  // namespace
}  // namespace tensorbroker::test
