// Users and containers are kept apart, and share what they are given.

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <filesystem>

#include "absl/strings/str_cat.h"
#include "tests/support/raw_client.h"
#include "tests/support/test_daemon.h"

namespace tensorbroker::test {
namespace {

constexpr uid_t kOwner = 61001;
constexpr uid_t kReader = 61002;
constexpr uid_t kStranger = 61003;
constexpr uid_t kWriter = 61004;
constexpr gid_t kReaders = 61100;

class IsolationTest : public DaemonTest {
 protected:
  IsolationTest() : DaemonTest({.store_size = 256}) {}
  void SetUp() override { SKIP_UNLESS_ROOT(); }

  Process StartOwner() {
    Process owner = Spawn("Own", {}, {.uid = kOwner});
    EXPECT_EQ(owner.ReadLine(), "ready");
    return owner;
  }
};

TB_ROLE(Own) {
  const Client client = Connect();
  const Permissions permissions = {.readers = {.groups = {kReaders}},
                                   .writers = {.users = {kWriter}}};
  const Tensor tensor = Must(client.CreateTensor(Bytes(4096)));
  Stamp(tensor, 5);
  Must(tensor.Bind("shared", permissions));
  Must(tensor.Bind("private"));
  Publisher publisher =
      Must(client.CreateStream("s", {.layout = LayoutOf(Bytes(4096)), .permissions = permissions}));
  PublishStamped(publisher, 6);
  Say("ready");
  Listen();
}

TB_ROLE(Read) {
  const Client client = Connect();
  EXPECT_EQ(StampOf(Must(client.Open("shared"))), 5);
  EXPECT_EQ(StampOf(Must(Must(client.Subscribe("s")).Take(1))), 6);
  EXPECT_EQ(Must(client.ListNames()).size(), 1);
  EXPECT_ERROR(client.Open("shared", {.access = Access::kReadWrite}), kPermissionDenied, "writers");
  EXPECT_ERROR(client.Unbind("shared"), kPermissionDenied, "writers");
  Must(Must(client.Open("shared")).Bind("alias"));
  EXPECT_ERROR(client.Open("alias", {.access = Access::kReadWrite}), kPermissionDenied,
               "read-only");
}

TB_ROLE(Rebind) {
  const Tensor tensor = Must(Connect().Open("shared", {.access = Access::kReadWrite}));
  EXPECT_ERROR(tensor.Bind("shared", {.readers = {.users = {kStranger}}}), kPermissionDenied,
               "only uid");
  EXPECT_OK(tensor.Bind("shared"));
}

TB_ROLE(Intrude) {
  const Client client = Connect();
  EXPECT_THAT(Must(client.ListNames()), testing::IsEmpty());
  EXPECT_THAT(Must(client.ListStreams()), testing::IsEmpty());
  EXPECT_ERROR(client.Open("shared"), kPermissionDenied, "belongs to uid 61001");
  EXPECT_ERROR(client.Unbind("shared"), kPermissionDenied, "unbind");
  EXPECT_ERROR(Must(client.CreateTensor(Bytes(8))).Bind("shared"), kPermissionDenied, "rebind");
  EXPECT_ERROR(client.Subscribe("s"), kPermissionDenied, "subscribe");
  EXPECT_ERROR(client.CreateStream("s", {.layout = LayoutOf(Bytes(8))}), kPermissionDenied,
               "publish");
  EXPECT_ERROR(ConnectUnix(RuntimeDir("") + kAdminSocket, SOCK_STREAM), kPermissionDenied, "");
  const RawClient raw;
  Must(raw.Allocate(1, BytesMessage(8)));
  v1::ReleaseRequest release;
  for (uint64_t hold = 1; hold < 5; ++hold) {
    for (const std::string& id : args)
      EXPECT_ERROR(raw.Fetch(hold, std::stoull(id)), kNotFound, "");
    release.add_holds(hold);
  }
  Must(raw.Call(&BrokerStub::Release, release));
}

TEST_F(IsolationTest, EachUserGetsWhatTheListsSay) {
  const Process owner = StartOwner();
  Args ids;
  const v1::ListBuffersResponse listed = daemon_.Buffers();
  for (const v1::BufferInfo& buffer : listed.buffers()) ids.push_back(std::to_string(buffer.id()));
  EXPECT_EQ(Spawn("Intrude", ids, {.uid = kStranger}).Wait(), 0);
  EXPECT_TRUE(Eventually([&] { return daemon_.Stats().holds() == 2; }));
  EXPECT_EQ(Spawn("Rebind", {}, {.uid = kWriter}).Wait(), 0);
  EXPECT_EQ(Spawn("Read", {}, {.uid = kReader, .groups = {kReaders}}).Wait(), 0);
  EXPECT_EQ(StampOf(Must(Connect().Open("private", {.access = Access::kReadWrite}))), 5);
}

void ExpectUnwritable(const UniqueFd& fd) {
  EXPECT_EQ(mmap(nullptr, 4096, PROT_WRITE, MAP_SHARED, fd.get(), 0), MAP_FAILED);
  void* const bytes = mmap(nullptr, 4096, PROT_READ, MAP_SHARED, fd.get(), 0);
  ASSERT_NE(bytes, MAP_FAILED);
  EXPECT_EQ(mprotect(bytes, 4096, PROT_READ | PROT_WRITE), -1);
  EXPECT_EQ(madvise(bytes, 4096, MADV_REMOVE), -1);
  EXPECT_EQ(write(fd.get(), "x", 1), -1);
  EXPECT_EQ(fallocate(fd.get(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0, 4096), -1);
  EXPECT_EQ(fchmod(fd.get(), 0666), -1);
  EXPECT_EQ(open(absl::StrCat("/proc/self/fd/", fd.get()).c_str(), O_RDWR), -1);
}

TB_ROLE(TryToWrite) {
  const RawClient raw;
  v1::OpenRequest open;
  open.set_hold(1);
  open.set_name("shared");
  ExpectUnwritable(Must(raw.Fetch(1, Must(raw.Call(&BrokerStub::Open, open)).buffers(0).id())));
  v1::SubscribeRequest subscribe;
  subscribe.set_hold(2);
  subscribe.set_name("s");
  subscribe.set_room(1);
  const v1::Attachment attachment = Must(raw.Call(&BrokerStub::Subscribe, subscribe));
  ExpectUnwritable(Must(raw.Fetch(2, attachment.table().boards(0).id())));
  ExpectUnwritable(Must(raw.Fetch(2, attachment.table().blocks(0).buffers(0).id())));
  subscribe.set_hold(3);
  const v1::Attachment other = Must(raw.Call(&BrokerStub::Subscribe, subscribe));
  EXPECT_ERROR(raw.Fetch(2, other.table().seats(0).id()), kNotFound, "");
}

TEST_F(IsolationTest, KernelEnforcesReadOnly) {
  const Process owner = StartOwner();
  EXPECT_EQ(Spawn("TryToWrite", {}, {.uid = kReader, .groups = {kReaders}}).Wait(), 0);
}

TB_ROLE(Contained) {
  EXPECT_EQ(getpid(), 1);
  const Client client = Connect();
  const Tensor own = Must(client.CreateTensor(Bytes(1 << 20)));
  const Tensor shared = Must(client.Open("shared", {.access = Access::kReadWrite}));
  Say("ready");
  for (std::string cue; !(cue = Listen()).empty();) {
    if (cue == "write") Stamp(shared, 8);
    if (cue == "allocate") Must(Must(client.CreateTensor(Bytes(256 << 20))).Clear());
    if (cue == "clean") std::filesystem::remove_all("/dev/shm/stuff");
    Say(std::to_string(StampOf(shared)));
  }
}

TEST_F(IsolationTest, ContainersShareThroughTheDirectoryAlone) {
  Must(Must(Connect().CreateTensor(Bytes(4096))).Bind("shared"));
  // It has its own 64 MiB /dev/shm, and of the daemon's folder it sees one mount.
  const std::string script =
      "mount -t tmpfs -o size=64m shm /dev/shm && touch /dev/shm/stuff && "
      "mount --bind \"$TENSORBROKER_DIR\" /mnt && "
      "mount -t tmpfs none \"${TENSORBROKER_DIR%/*}\" && "
      "TENSORBROKER_DIR=/mnt exec \"$0\" --role Contained ''";
  const auto contain = [&] {
    return Process({"unshare", "--pid", "--kill-child", "--ipc", "--net", "--mount-proc", "sh",
                    "-c", script, std::filesystem::read_symlink("/proc/self/exe")});
  };
  const auto ask = [](Process& container, const std::string& cue) {
    container.WriteLine(cue);
    return container.ReadLine();
  };
  Process first = contain();
  Process second = contain();
  ASSERT_EQ(first.ReadLine(), "ready");
  ASSERT_EQ(second.ReadLine(), "ready");
  EXPECT_EQ(ask(first, "write"), "8");
  EXPECT_EQ(ask(second, "clean"), "8");
  first.Kill();
  EXPECT_TRUE(Eventually([&] { return daemon_.Stats().buffers() == 2; }));
  daemon_.Kill();
  daemon_.Start();
  EXPECT_EQ(ask(second, "allocate"), "8");
}

}  // namespace
}  // namespace tensorbroker::test
