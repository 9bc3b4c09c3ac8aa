// What an operator sees and can do.

#include "absl/strings/str_cat.h"
#include "tests/support/raw_client.h"
#include "tests/support/test_daemon.h"

namespace tensorbroker::test {
namespace {

using AdminStub = v1::Admin::Stub;
using AdminTest = DaemonTest;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;

TEST_F(AdminTest, ShowsEveryKindOfHolderAndNoSecret) {
  const RawClient raw;
  const Tensor tensor = Must(Connect().CreateTensor({.dtype = DType::kFloat32, .shape = {2, 3}}));
  Must(tensor.Bind("n"));
  const std::string ticket = Must(tensor.Share());
  v1::GetBufferRequest request;
  request.set_id(daemon_.Buffers().buffers(0).id());
  const v1::BufferInfo info = Must(CallAdmin(daemon_.dir(), &AdminStub::GetBuffer, request));
  ASSERT_EQ(info.refcount(), 3);
  EXPECT_EQ(info.description(), "float32[2,3]");
  EXPECT_EQ(info.layouts_size(), 1);
  EXPECT_EQ(info.holders(0).name(), "n");
  EXPECT_EQ(info.holders(1).process().pid(), getpid());
  EXPECT_EQ(info.holders(1).process().name(), "broker_test");
  EXPECT_EQ(info.holders(2).kind(), v1::Holder::TICKET);
  EXPECT_THAT(info.DebugString(), Not(HasSubstr(ticket)));
  EXPECT_THAT(Must(CallAdmin(daemon_.dir(), &AdminStub::ListClients)).DebugString(),
              Not(HasSubstr(raw.welcome().token())));
}

TEST_F(AdminTest, PagesCoverEachBufferOnce) {
  const Publisher publisher =
      Must(Connect().CreateStream("s", {.layout = LayoutOf(Bytes(8)), .slots = 16}));
  v1::PageRequest request;
  request.set_page_size(4);
  std::set<uint64_t> ids;
  int pages = 0;
  do {
    const auto page = Must(CallAdmin(daemon_.dir(), &AdminStub::ListBuffers, request));
    for (const v1::BufferInfo& buffer : page.buffers()) EXPECT_TRUE(ids.insert(buffer.id()).second);
    request.set_page_token(page.next_page_token());
    ++pages;
  } while (!request.page_token().empty());
  EXPECT_EQ(std::pair(ids.size(), pages), std::pair(size_t{16}, 4));
  request.set_page_size(1001);
  EXPECT_ERROR(CallAdmin(daemon_.dir(), &AdminStub::ListBuffers, request), kInvalidArgument,
               "1000");
}

TEST_F(AdminTest, RevokesOnlyTheTicketsAskedFor) {
  const Client client = Connect();
  const std::string revoked = Must(Must(client.CreateTensor(Bytes(8))).Share());
  const std::string kept = Must(Must(client.CreateTensor(Bytes(8))).Share());
  EXPECT_ERROR(CallAdmin(daemon_.dir(), &AdminStub::RevokeTickets), kInvalidArgument, "which");
  v1::RevokeTicketsRequest request;
  request.set_buffer(daemon_.Buffers().buffers(0).id());
  EXPECT_EQ(Must(CallAdmin(daemon_.dir(), &AdminStub::RevokeTickets, request)).revoked(), 1);
  EXPECT_ERROR(client.Redeem(revoked), kNotFound, "revoked");
  EXPECT_OK(client.Redeem(kept));
}

TEST_F(AdminTest, WatchTellsAStreamsWholeLife) {
  const auto stub = v1::Admin::NewStub(ChannelTo(daemon_.dir() + kAdminSocket));
  grpc::ClientContext context;
  const auto reader = stub->Watch(&context, {});
  v1::Event event;
  ASSERT_TRUE(reader->Read(&event));
  ASSERT_EQ(event.kind(), v1::Event::WATCHING);
  {
    Process publisher = Spawn("PublishOnCue", {"s"});
    ASSERT_EQ(publisher.ReadLine(), "ready");
  }
  std::vector<v1::Event::Kind> kinds;
  while (reader->Read(&event)) {
    if (kinds.empty() || kinds.back() != event.kind()) kinds.push_back(event.kind());
    if (event.kind() == v1::Event::BUFFER_FREED) context.TryCancel();
  }
  EXPECT_THAT(kinds, ElementsAre(v1::Event::CLIENT_CONNECTED, v1::Event::BUFFER_CREATED,
                                 v1::Event::STREAM_CREATED, v1::Event::PUBLISHER_ATTACHED,
                                 v1::Event::PUBLISHER_GONE, v1::Event::STREAM_REMOVED,
                                 v1::Event::CLIENT_GONE, v1::Event::BUFFER_FREED));
}

TEST_F(AdminTest, GivesEachSubscribersRateLagAndDrops) {
  const Client client = Connect();
  Publisher publisher = Must(client.CreateStream("s", {.layout = LayoutOf(Bytes(8))}));
  Subscriber subscriber = Must(client.Subscribe("s"));
  for (int frame = 0; frame < 10; ++frame) PublishStamped(publisher, 1);
  const Frame frame = Must(subscriber.Receive(kPatience));
  const v1::StreamInfo stream = daemon_.Streams().streams(0);
  const v1::SubscriberInfo& info = stream.subscribers(0);
  EXPECT_EQ(std::tuple(info.delivered(), info.dropped(), info.pending()), std::tuple(1, 4, 5));
  EXPECT_GT(info.frames_per_second(), 0);
  EXPECT_EQ(stream.frames(0).sequence(), 5);
  EXPECT_EQ(stream.frames(0).holders(0).pid(), getpid());
}

TEST_F(AdminTest, TopShowsStreamsAndClientsAgainAndAgain) {
  const Publisher publisher =
      Must(Connect().CreateStream("say \"hi\"", {.layout = LayoutOf(Bytes(8)), .slots = 16}));
  Process top({ProgramPath("tbctl"), "top", "--interval", "0.1"});
  for (int views = 0; views < 2;) views += top.ReadLine().starts_with("16 buffers") ? 1 : 0;
  top.Signal(SIGINT);
  const std::string rest = top.ReadAll();
  EXPECT_THAT(rest, HasSubstr(R"(say \"hi\")"));
  EXPECT_THAT(rest, HasSubstr(absl::StrCat("broker_test[", getpid(), "]")));
  EXPECT_EQ(top.Wait(), 0);
}

}  // namespace
}  // namespace tensorbroker::test
