// Holds by client, ticket and name, between real processes.

#include <future>
#include <thread>

#include "absl/strings/str_cat.h"
#include "tests/support/stamp.h"
#include "tests/support/test_daemon.h"

namespace tensorbroker::test {
namespace {

using BuffersTest = DaemonTest;

TB_ROLE(ShareAndExit) {
  const Tensor tensor = Must(Connect().CreateTensor(Bytes(4096)));
  Stamp(tensor, 7);
  Say(Must(tensor.Share()));
}

TB_ROLE(WriteThroughTicket) { Stamp(Must(Connect().Redeem(args[0])), 9); }

TB_ROLE(HoldName) {
  const Tensor tensor = Must(Connect().Open(args[0]));
  Say("holding");
  Listen();
  Say(std::to_string(StampOf(tensor)));
}

TEST_F(BuffersTest, NewMemoryIsZeroedAndGoesWithItsLastHandle) {
  const Client client = Connect();
  std::optional<Mapping> mapping;
  {
    const Tensor tensor = Must(client.CreateTensor(Bytes(100000)));
    EXPECT_EQ(tensor.memory(), "shm");
    mapping = Must(Tensor(tensor).Map(MapMode::kRead));
  }
  EXPECT_EQ(std::ranges::count(mapping->bytes(), std::byte{0}), 100000);
  EXPECT_EQ(daemon_.Stats().holds(), 1);
  EXPECT_EQ(daemon_.Stats().bytes(), 100000);
  mapping.reset();
  EXPECT_TRUE(daemon_.BecomesEmpty());
}

TEST_F(BuffersTest, TicketOutlivesItsSenderAndIsGoodOnce) {
  Process sender = Spawn("ShareAndExit");
  const std::string ticket = sender.ReadLine();
  ASSERT_EQ(sender.Wait(), 0);
  const Client client = Connect();
  const Tensor tensor = Must(client.Redeem(ticket + "\r\n"));
  EXPECT_EQ(StampOf(tensor), 7);
  EXPECT_FALSE(tensor.Map(MapMode::kWrite).ok());
  EXPECT_ERROR(tensor.Share(Access::kReadWrite), kPermissionDenied, "read-only");
  EXPECT_ERROR(client.Redeem(ticket), kNotFound, "no such ticket");
  EXPECT_ERROR(client.Redeem("\xff\xfe"), kNotFound, "no such ticket");
}

TEST_F(BuffersTest, WritableTicketSharesThePages) {
  const Tensor tensor = Must(Connect().CreateTensor(Bytes(4096)));
  ASSERT_EQ(Spawn("WriteThroughTicket", {Must(tensor.Share(Access::kReadWrite))}).Wait(), 0);
  EXPECT_EQ(StampOf(tensor), 9);
}

TEST_F(BuffersTest, TicketRunsOutAndFreesItsBuffer) {
  const Client client = Connect();
  const std::string ticket =
      Must(Must(client.CreateTensor(Bytes(64))).Share(Access::kRead, absl::Milliseconds(20)));
  EXPECT_TRUE(daemon_.BecomesEmpty());
  EXPECT_ERROR(client.Redeem(ticket), kNotFound, "ran out");
  const Tensor tensor = Must(client.CreateTensor(Bytes(64)));
  EXPECT_OK(tensor.Share(Access::kRead, absl::Hours(24)));
  EXPECT_ERROR(tensor.Share(Access::kRead, absl::Hours(25)), kInvalidArgument, "24 hours");
}

TEST_F(BuffersTest, RedeemLeavesTheTicketOfASetGood) {
  const Client client = Connect();
  const std::string ticket = Must(Must(client.CreateSet(Nv12(64, 48))).Share());
  EXPECT_ERROR(client.Redeem(ticket), kFailedPrecondition, "RedeemSet");
  EXPECT_EQ(Must(client.RedeemSet(ticket)).size(), 2);
}

TEST_F(BuffersTest, RebindingLeavesHoldersTheirBuffer) {
  const Client client = Connect();
  const auto bind = [&client](uint64_t stamp) {
    const Tensor tensor = Must(client.CreateTensor(Bytes(4096)));
    Stamp(tensor, stamp);
    return Must(tensor.Bind("weights"));
  };
  const uint64_t first = bind(1);
  Process holder = Spawn("HoldName", {"weights"});
  ASSERT_EQ(holder.ReadLine(), "holding");
  EXPECT_GT(bind(2), first);
  EXPECT_EQ(StampOf(Must(client.Open("weights"))), 2);
  ASSERT_OK(client.Unbind("weights"));
  EXPECT_ERROR(client.Open("weights"), kNotFound, "\"weights\"");
  EXPECT_ERROR(client.Unbind("weights"), kNotFound, "\"weights\"");
  holder.WriteLine("");
  EXPECT_EQ(holder.ReadLine(), "1");
}

TEST_F(BuffersTest, OpenWaitsForTheNameAndForANewerGeneration) {
  const Client client = Connect();
  const Tensor tensor = Must(client.CreateTensor(Bytes(64)));
  const auto follow = [&client](uint64_t known) {
    return std::async(std::launch::async, [&client, known] {
      return Must(client.Open("model", {.newer_than = known, .wait = kPatience})).generation();
    });
  };
  std::future<uint64_t> first = follow(0);
  const uint64_t generation = Must(tensor.Bind("model"));
  EXPECT_EQ(first.get(), generation);
  EXPECT_ERROR(client.Open("model", {.newer_than = generation, .wait = absl::Milliseconds(20)}),
               kNotFound, "no generation newer");
  std::future<uint64_t> second = follow(generation);
  ASSERT_OK(client.Unbind("model"));
  const uint64_t later = Must(tensor.Bind("model"));
  EXPECT_EQ(second.get(), later);
}

TEST_F(BuffersTest, ListsNamesByPrefixAcrossPages) {
  const Client client = Connect();
  const Tensor tensor = Must(client.CreateTensor(Bytes(64)));
  for (int index = 0; index < 1001; ++index) Must(tensor.Bind(absl::StrCat("many/", index)));
  Must(tensor.Bind("many"));
  Must(tensor.Bind("other/größe"));
  EXPECT_EQ(Must(client.ListNames("many/")).size(), 1001);
  EXPECT_EQ(Must(client.ListNames()).size(), 1003);
  EXPECT_EQ(Must(client.ListNames("other")).at(0).name, "other/größe");
  EXPECT_EQ(daemon_.Buffers().buffers(0).refcount(), 1004);
}

TEST_F(BuffersTest, RefusesBadNames) {
  const Tensor tensor = Must(Connect().CreateTensor(Bytes(64)));
  EXPECT_OK(tensor.Bind(std::string(255, 'n')));
  EXPECT_ERROR(tensor.Bind(std::string(256, 'n')), kInvalidArgument, "1 to 255");
  EXPECT_ERROR(tensor.Bind(""), kInvalidArgument, "1 to 255");
  EXPECT_ERROR(tensor.Bind("a\nb"), kInvalidArgument, "\"a\\nb\"");
  EXPECT_ERROR(tensor.Bind("caf\xe9"), kInvalidArgument, "UTF-8");
}

TEST_F(BuffersTest, RefusesAnUnknownKindOfMemory) {
  EXPECT_ERROR(Connect().CreateTensor(Bytes(64), {.memory = {"tape"}}), kInvalidArgument,
               "\"tape\"");
}

TEST_F(BuffersTest, KilledHolderLetsGoEvenAsAZombie) {
  const Client client = Connect();
  Must(Must(client.CreateTensor(Bytes(4096))).Bind("held"));
  Process holder = Spawn("HoldName", {"held"});
  ASSERT_EQ(holder.ReadLine(), "holding");
  ASSERT_OK(client.Unbind("held"));
  ASSERT_TRUE(Eventually([&] { return daemon_.Buffers().buffers(0).refcount() == 1; }));
  EXPECT_EQ(daemon_.Buffers().buffers(0).holders(0).process().pid(), holder.pid());
  holder.Signal(SIGKILL);
  EXPECT_TRUE(daemon_.BecomesEmpty());
}

TEST_F(BuffersTest, ThreadsShareOneClient) {
  const Client client = Connect();
  std::vector<std::future<void>> threads(8);
  for (uint64_t thread = 0; thread < threads.size(); ++thread) {
    threads[thread] = std::async(std::launch::async, [&client, thread] {
      for (uint64_t stamp = thread * 100; stamp < thread * 100 + 100; ++stamp) {
        const Tensor tensor = Must(client.CreateTensor(Bytes(256)));
        Stamp(tensor, stamp);
        EXPECT_EQ(StampOf(Must(client.Redeem(Must(tensor.Share())))), stamp);
      }
    });
  }
  for (std::future<void>& thread : threads) thread.get();
}

TEST_F(BuffersTest, CallThatTimesOutIsCancelledAndDroppingNeverBlocks) {
  const Client client = Must(Client::Connect({.timeout = absl::Seconds(2)}));
  std::optional<Tensor> tensor = Must(client.CreateTensor(Bytes(64)));
  daemon_.process().Stop();
  EXPECT_ERROR(client.CreateTensor(Bytes(4096)), kDeadlineExceeded, "did not answer");
  tensor.reset();
  daemon_.process().Signal(SIGCONT);
  EXPECT_TRUE(daemon_.BecomesEmpty());
  EXPECT_EQ(daemon_.Stats().clients(), 1);
}

}  // namespace
}  // namespace tensorbroker::test
