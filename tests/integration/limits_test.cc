// Budgets, quotas and descriptor limits, each at its edge.

#include <fcntl.h>
#include <sys/mman.h>

#include <fstream>

#include "absl/strings/str_cat.h"
#include "tests/support/raw_client.h"
#include "tests/support/test_daemon.h"

namespace tensorbroker::test {
namespace {

constexpr int64_t kMib = 1 << 20;

class BudgetTest : public DaemonTest {
 protected:
  BudgetTest() : DaemonTest({.config = "budget_mib: 8"}) {}
};

TEST_F(BudgetTest, RefusesOneByteOverAndTakesTheRoomBackAtOnce) {
  const Client client = Connect();
  EXPECT_ERROR(client.CreateTensor(Bytes(8 * kMib + 1)), kResourceExhausted, "budget of 8.0 MiB");
  EXPECT_ERROR(client.CreateStream("s", {.layout = LayoutOf(Bytes(kMib))}), kResourceExhausted,
               "budget_mib");
  for (int round = 0; round < 20; ++round) ASSERT_OK(client.CreateTensor(Bytes(8 * kMib)));
}

TEST_F(BudgetTest, MemoryThatIsStillMappedStaysChargedAndCannotBeResized) {
  const RawClient raw;
  const v1::Grant grant = Must(raw.Allocate(1, BytesMessage(8 * kMib)));
  void* bytes = nullptr;
  {
    const UniqueFd fd = Must(raw.Fetch(1, grant.buffers(0).id()));
    EXPECT_EQ(ftruncate(fd.get(), 0), -1);
    EXPECT_EQ(ftruncate(fd.get(), 16 * kMib), -1);
    EXPECT_EQ(fcntl(fd.get(), F_ADD_SEALS, F_SEAL_WRITE), -1);
    bytes = mmap(nullptr, 4096, PROT_READ, MAP_SHARED, fd.get(), 0);
  }
  v1::ReleaseRequest release;
  release.add_holds(1);
  Must(raw.Call(&BrokerStub::Release, release));
  EXPECT_EQ(daemon_.Stats().buffers(), 0);
  EXPECT_EQ(daemon_.Stats().lingering_bytes(), 8 * kMib);
  EXPECT_ERROR(raw.Allocate(2, BytesMessage(1)), kResourceExhausted, "8.0 MiB in use");
  munmap(bytes, 4096);
  EXPECT_OK(raw.Allocate(3, BytesMessage(8 * kMib)));
}

class QuotaTest : public DaemonTest {
 protected:
  QuotaTest()
      : DaemonTest({.config =
                        "each_user { budget_mib: 1 buffers: 3 clients: 2 tickets: 2 names: 2 }"
                        "user { name: '61001' limits { budget_mib: 6 } }"
                        "memory { kind: 'shm' budget_mib: 4 }"}) {}
};

TEST_F(QuotaTest, EachRefusalNamesItsLimit) {
  const Client client = Connect();
  EXPECT_ERROR(client.CreateTensor(Bytes(kMib + 1)), kResourceExhausted, "each_user.budget_mib");
  const std::array tensors = {Must(client.CreateTensor(Bytes(8))),
                              Must(client.CreateTensor(Bytes(8))),
                              Must(client.CreateTensor(Bytes(8)))};
  EXPECT_ERROR(client.CreateTensor(Bytes(8)), kResourceExhausted, "each_user.buffers");
  for (const char* name : {"a", "b"}) {
    Must(tensors[0].Share());
    Must(tensors[0].Bind(name));
  }
  EXPECT_ERROR(tensors[0].Share(), kResourceExhausted, "each_user.tickets");
  EXPECT_ERROR(tensors[0].Bind("c"), kResourceExhausted, "each_user.names");
  EXPECT_OK(tensors[1].Bind("a"));
  const Client second = Connect();
  EXPECT_ERROR(Client::Connect(), kResourceExhausted, "each_user.clients");
}

TB_ROLE(SpendAndLeave) {
  const Client client = Connect();
  EXPECT_ERROR(client.CreateTensor(Bytes(4 * kMib + 1)), kResourceExhausted, "budget for \"shm\"");
  Must(Must(client.CreateTensor(Bytes(3 * kMib))).Bind("big"));
}

TEST_F(QuotaTest, AllocatingUserPaysWhoeverHolds) {
  SKIP_UNLESS_ROOT();
  ASSERT_EQ(Spawn("SpendAndLeave", {}, {.uid = 61001}).Wait(), 0);
  const Client client = Connect();
  const Tensor big = Must(client.Open("big"));
  Must(client.Unbind("big"));
  EXPECT_OK(client.CreateTensor(Bytes(kMib)));
  EXPECT_TRUE(Eventually([&] { return daemon_.Stats().by_user(0).of() == "61001"; }));
}

using DescriptorsTest = DaemonTest;

TB_ROLE(OpenManyWithFewDescriptors) {
  const rlimit files{64, 64};
  setrlimit(RLIMIT_NOFILE, &files);
  const Client client = Connect();
  std::vector<Tensor> tensors(200);
  for (Tensor& tensor : tensors) tensor = Must(client.CreateTensor(Bytes(8)));
  std::vector<UniqueFd> hoard;
  while (hoard.emplace_back(dup(0)).valid()) {
  }
  EXPECT_ERROR(client.CreateTensor(Bytes(8)), kResourceExhausted, "limit of 64 open files");
  hoard.clear();
  Say("refused");
  Listen();
}

TEST_F(DescriptorsTest, ClientNeedsNoneForItsBuffersAndARefusalUndoesTheHold) {
  Process client = Spawn("OpenManyWithFewDescriptors");
  ASSERT_EQ(client.ReadLine(), "refused");
  EXPECT_TRUE(Eventually([&] { return daemon_.Stats().buffers() == 200; }));
  client.CloseInput();
  EXPECT_EQ(client.Wait(), 0);
}

class StarvedDaemonTest : public DaemonTest {
 protected:
  StarvedDaemonTest() : DaemonTest({.open_files = 160}) {}

  // How often its main thread has gone to sleep.
  uint64_t Switches() {
    std::ifstream status(absl::StrCat("/proc/", daemon_.process().pid(), "/status"));
    uint64_t count = 0;
    for (std::string word; status >> word && word != "voluntary_ctxt_switches:";) {
    }
    status >> count;
    return count;
  }
};

TEST_F(StarvedDaemonTest, RefusesBuffersInTimeToKeepServing) {
  const Client client = Connect();
  std::vector<Tensor> tensors;
  absl::StatusOr<Tensor> next;
  while ((next = client.CreateTensor(Bytes(8))).ok()) tensors.push_back(*next);
  EXPECT_ERROR(next, kResourceExhausted, "RLIMIT_NOFILE");
  EXPECT_OK(client.Redeem(Must(tensors.at(0).Share())));
}

TEST_F(StarvedDaemonTest, SleepsAndServesItsClientsWhenConnectionsTakeEveryDescriptor) {
  const Tensor tensor = Must(Connect().CreateTensor(Bytes(8)));
  std::vector<UniqueFd> flood(200);
  for (UniqueFd& fd : flood) fd = Must(ConnectUnix(daemon_.dir() + kBrokerSocket, SOCK_STREAM));
  ASSERT_TRUE(Eventually([&] { return daemon_.Log().find("open files") != std::string::npos; }));
  const uint64_t before = Switches();
  EXPECT_TRUE(
      Eventually([&] { return Switches() > before + 2; }));  // A spinning thread never sleeps.
  EXPECT_OK(tensor.Bind("still served"));
  flood.clear();
  EXPECT_TRUE(Eventually([] {  // It refuses newcomers until it has seen those connections close.
    const absl::StatusOr<Client> client = Client::Connect();
    return client.ok() && client->Open("still served").ok();
  }));
}

}  // namespace
}  // namespace tensorbroker::test
