// What a forked child can do, and that nothing it does reaches its parent. Each test forks in a
// role, whose process has no gRPC.

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include <atomic>
#include <filesystem>
#include <future>
#include <thread>

#include "google/protobuf/generated_message_util.h"
#include "tensorbroker/serialize.h"
#include "tests/support/stamp.h"
#include "tests/support/test_daemon.h"

namespace tensorbroker::test {
namespace {

using ForkTest = DaemonTest;

constexpr char kStreamCure[] = "create the stream or subscribe in the child";

// Starts `body` in a forked child, which then exits as its parent would.
pid_t StartChild(const std::function<void()>& body) {
  const pid_t child = fork();
  if (child != 0) return child;
  alarm(120);  // A deadlock must fail the test.
  try {
    body();
  } catch (const std::exception& error) {
    ADD_FAILURE() << error.what();
  }
  std::exit(testing::UnitTest::GetInstance()->Failed() ? 1 : 0);
}

int StatusOfChild(pid_t child) {
  int status = 0;
  waitpid(child, &status, 0);
  return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}

int InChild(const std::function<void()>& body) { return StatusOfChild(StartChild(body)); }

int CountSockets() {
  return static_cast<int>(std::ranges::count_if(
      OpenFiles(getpid()), [](const std::string& file) { return file.starts_with("socket:"); }));
}

void OpenAndStream(const Client& client, uint64_t stamp) {
  EXPECT_EQ(StampOf(Must(client.Open("weights"))), 7);
  const std::string name = "of " + std::to_string(getpid());
  Publisher publisher = Must(client.CreateStream(
      name, {.layout = LayoutOf(Bytes(64)), .depth = 1, .loans = 1, .slots = 4}));
  Subscriber subscriber = Must(client.Subscribe(name));
  PublishStamped(publisher, stamp);
  EXPECT_EQ(StampOf(Must(subscriber.Receive(kPatience))), stamp);
}

Tensor BindWeights(const Client& client) {
  Tensor weights = Must(client.CreateTensor(Bytes(4096)));
  Stamp(weights, 7);
  Must(weights.Bind("weights"));
  return weights;
}

TB_ROLE(ForkTwice) {
  const int sockets = CountSockets();
  const Client client = Connect();
  BindWeights(client);
  Publisher publisher = Must(client.CreateStream("s", {.layout = LayoutOf(Bytes(64))}));
  const Subscriber subscriber = Must(client.Subscribe("s"));
  const auto child = [&] {
    EXPECT_EQ(CountSockets(), sockets);
    OpenAndStream(client, 1);
    OpenAndStream(Connect(), 2);
    EXPECT_EQ(InChild([&] { OpenAndStream(client, 3); }), 0);
    OpenAndStream(client, 4);
  };
  EXPECT_EQ(InChild(child), 0);
  OpenAndStream(client, 5);
}

TEST_F(ForkTest, ChildAndGrandchildConnectOpenAndStream) {
  EXPECT_EQ(Spawn("ForkTwice").Wait(), 0);
}

TB_ROLE(ForkWithBuffers) {
  std::optional<Client> client = Connect();
  std::optional<Tensor> writable = BindWeights(*client);
  const Tensor read_only = Must(client->Open("weights"));
  const Tensor lazy = Must(client->CreateTensor(Bytes(64), {.lazy = true}));
  const auto child = [&] {
    EXPECT_EQ(StampOf(read_only), 7);
    EXPECT_ERROR(read_only.Map(MapMode::kWrite), kPermissionDenied, "read-only");
    Stamp(*writable, 8);
    EXPECT_ERROR(writable->Share(), kFailedPrecondition, "open or redeem it in the child");
    EXPECT_ERROR(writable->Bind("other"), kFailedPrecondition, "inherited through a fork");
    EXPECT_ERROR(writable->Export(MapMode::kRead), kFailedPrecondition, "inherited through a fork");
    EXPECT_OK(Must(writable->Clone()).Bind("copy"));
    Stamp(lazy, 9);
    EXPECT_OK(lazy.Share());
    client.reset();
    writable.reset();
  };
  EXPECT_EQ(InChild(child), 0);
  EXPECT_EQ(StampOf(read_only), 8);
  EXPECT_EQ(StampOf(Must(client->Open("copy"))), 8);
  EXPECT_FALSE(lazy.allocated());
  EXPECT_OK(writable->Share());  // The hold is still there.
}

TEST_F(ForkTest, InheritedBuffersKeepTheirAccessAndTheParentItsHolds) {
  EXPECT_EQ(Spawn("ForkWithBuffers").Wait(), 0);
}

TB_ROLE(LeaveAChildBehind) {
  const Tensor tensor = Must(Connect().CreateTensor(Bytes(4096)));
  Stamp(tensor, 3);
  if (fork() != 0) {
    Say("forked");
    pause();
  }
  Listen();
  Say(std::to_string(StampOf(tensor)));
}

TEST_F(ForkTest, ParentsDeathIsSeenAndItsChildStillReads) {
  Process parent = Spawn("LeaveAChildBehind");
  ASSERT_EQ(parent.ReadLine(), "forked");
  parent.Kill();
  EXPECT_TRUE(Eventually([&] { return daemon_.Stats().buffers() == 0; }));
  EXPECT_GT(daemon_.Stats().lingering_bytes(), 0);  // The child's mapping.
  Stamp(Must(Connect().CreateTensor(Bytes(4096))), 4);
  parent.WriteLine("read");
  EXPECT_EQ(parent.ReadLine(), "3");
}

TB_ROLE(ForkWithAStream) {
  const Client client = Connect();
  std::optional<Publisher> publisher =
      Must(client.CreateStream("s", {.layout = LayoutOf(Bytes(64))}));
  std::optional<Subscriber> subscriber = Must(client.Subscribe("s"));
  for (int warm = 0; warm < 200; ++warm) {  // Until both ends take the fast path.
    PublishStamped(*publisher, 0);
    Must(subscriber->Receive(kPatience));
  }
  PublishStamped(*publisher, 1);
  std::optional<Frame> frame = Must(subscriber->Receive(kPatience));
  PublishStamped(*publisher, 2);
  std::optional<Loan> loan = Must(publisher->Acquire());
  const auto child = [&] {
    const auto expect_refused = [](const auto& result) {
      EXPECT_ERROR(result, kFailedPrecondition, kStreamCure);
    };
    expect_refused(frame->Map(MapMode::kRead));
    expect_refused(frame->bytes());
    expect_refused(frame->Clone());
    expect_refused(frame->shared_buffer());
    expect_refused(frame->ReleaseAfter(0));
    expect_refused(loan->Map(MapMode::kWrite));
    expect_refused(loan->bytes());
    expect_refused(loan->SetLayout(loan->layout()));
    expect_refused(publisher->Acquire());
    expect_refused(publisher->Publish(std::move(*loan)));
    expect_refused(publisher->SetLayout(LayoutOf(Bytes(8))));
    expect_refused(publisher->WaitForSubscribers(1, kPatience));
    expect_refused(publisher->End());
    expect_refused(subscriber->Receive(kPatience));
    expect_refused(subscriber->Take(1));
    expect_refused(WaitAny({&*subscriber}, kPatience));
    EXPECT_EQ(subscriber->fd(), -1);
    publisher.reset(), subscriber.reset(), frame.reset(), loan.reset();
  };
  EXPECT_EQ(InChild(child), 0);
  for (uint64_t stamp = 3; stamp < 100; ++stamp) PublishStamped(*publisher, stamp);
  EXPECT_EQ(StampOf(*frame), 1);
  EXPECT_EQ(Must(publisher->Publish(*std::move(loan))), 300);
  EXPECT_EQ(publisher->subscriber_count(), 1);
  const auto list_descriptors = [] {
    execlp("sh", "sh", "-c",
           "! ls -l /proc/$$/fd | grep -v ' [012] -> ' | grep -E 'socket|memfd|anon'", nullptr);
  };
  EXPECT_EQ(InChild(list_descriptors), 0);
}

TEST_F(ForkTest, InheritedStreamsNameTheCureAndNothingPassesExec) {
  EXPECT_EQ(Spawn("ForkWithAStream").Wait(), 0);
}

TB_ROLE(ForkWithEveryKindOfEnd) {
  const Client client = Connect();
  const Layout layout = Must(Layout::Create(LayoutOf(Bytes(64))));
  Publisher publisher = Must(client.CreateStream("s", {.layout = layout.spec(), .slots = 16}));
  Subscriber first = Must(client.Subscribe("s"));
  Subscriber second = Must(client.Subscribe("s"));
  TimeJoin join = Must(TimeJoin::Create({&first, &second}));
  PrefixSubscriber all = Must(client.SubscribeAll("s"));
  PublishStamped(publisher, 1);
  const Frame frame = Must(first.Take(1));
  const Tensor tensor = Must(frame.tensor());
  const SharedBuffer shared = Must(frame.shared_buffer());
  Server server = Must(client.Serve("work"));
  Caller caller = Must(client.CreateCaller("work"));
  PendingReply reply =
      Must(caller.Send(Must(caller.Acquire(layout, kPatience)), {.timeout = kPatience}));
  Loan question = Must(caller.Acquire(layout, kPatience));
  std::optional<Request> request = Must(server.Receive(kPatience));
  Loan answer = Must(request->Acquire(layout));
  const auto child = [&] {
    const Tensor local = Must(Tensor::CreateLocal(Bytes(64)));
    for (const absl::Status& status : {
             publisher.Resume(),
             publisher.Import(layout, {}, nullptr).status(),
             first.Take(frame.id()).status(),
             first.TakeNearest(0).status(),
             join.Receive(kPatience).status(),
             TimeJoin::Create({&first, &second}).status(),
             all.Receive(kPatience).status(),
             all.ReceiveEvent(kPatience).status(),
             frame.metadata().status(),
             frame.Share().status(),
             tensor.Bind("name").status(),
             tensor.Dequantize().status(),
             local.CopyFrom(tensor),
             client.Clone(tensor).status(),
             shared.fd().status(),
             shared.address().status(),
             shared.AwaitFences(MapMode::kRead, kPatience),
             server.Receive(kPatience).status(),
             request->Acquire(layout).status(),
             request->Reply(std::move(answer)),
             request->Fail(absl::AbortedError("")),
             caller.Acquire(layout).status(),
             caller.Send(std::move(question)).status(),
             reply.Get().status(),
             reply.Watch(1),
             caller.TakeReady().status(),
             caller.TryAcquire(layout).status(),
             caller.Forward(frame).status(),
             server.ReceiveBatch(2, kPatience).status(),
             first.ReceiveBatch(2, kPatience).status(),
             all.ReceiveBatch(2, kPatience).status(),
         }) {
      EXPECT_ERROR(status, kFailedPrecondition, kStreamCure);
    }
    EXPECT_THAT((std::vector{all.fd(), server.fd(), caller.fd()}), testing::Each(-1));
    EXPECT_EQ(publisher.subscriber_count() + caller.worker_count() + first.window().newest, 0);
    EXPECT_TRUE(publisher.layout().empty() && first.layout().empty() && all.streams().empty());
    EXPECT_TRUE(reply.ready() && reply.Wait(kPatience));
    EXPECT_FALSE(request->wanted());
    reply.Cancel();
    request.reset();
  };
  EXPECT_EQ(InChild(child), 0);
  Stamp(answer, 2);
  Must(request->Reply(std::move(answer)));
  EXPECT_EQ(StampOf(Must(reply.Get())), 2);
}

TEST_F(ForkTest, EveryKindOfEndIsRefusedInAChildAndCarriesOnInItsParent) {
  EXPECT_EQ(Spawn("ForkWithEveryKindOfEnd").Wait(), 0);
}

// In a child that has dropped `handle` and made mappings of that size, `bytes` must still fault.
void ExpectFaultInChild(const Client& client, std::optional<Mapping>& handle) {
  const volatile std::byte* const bytes = handle->data();
  const auto child = [&] {
    handle.reset();
    std::vector<Tensor> others(40);
    for (Tensor& other : others) other = Must(client.CreateTensor(Bytes(4096)));
    std::signal(SIGSEGV, SIG_DFL);  // Not a sanitizer's handler, which would report it.
    Say(std::to_string(static_cast<int>(*bytes)));
  };
  EXPECT_EQ(InChild(child), 128 + SIGSEGV);
}

TB_ROLE(ForkWithRecycledMemory) {
  const Client client = Connect();
  Publisher publisher = Must(client.CreateStream("s", {.layout = LayoutOf(Bytes(4096))}));
  Subscriber subscriber = Must(client.Subscribe("s"));
  PublishStamped(publisher, 1);
  std::optional<Mapping> mapping = Must(Must(subscriber.Receive(kPatience)).Map(MapMode::kRead));
  ExpectFaultInChild(client, mapping);

  const UniqueFd memfd(memfd_create("camera", MFD_CLOEXEC | MFD_ALLOW_SEALING));
  ASSERT_EQ(ftruncate(memfd.get(), 4096), 0);
  ASSERT_EQ(fcntl(memfd.get(), F_ADD_SEALS, F_SEAL_SHRINK), 0);
  mapping = Must(Must(client.Import(Bytes(4096), memfd.get())).Map(MapMode::kRead));
  ExpectFaultInChild(client, mapping);
  const Tensor imported = Must(client.Import(Bytes(4096), memfd.get()));
  const auto child = [&] {
    EXPECT_ERROR(imported.Map(MapMode::kRead), kFailedPrecondition, "redeem it in the child");
  };
  EXPECT_EQ(InChild(child), 0);
}

TEST_F(ForkTest, PointerIntoAPoolOrAnImportFaultsAndNeverShowsOtherMemory) {
  EXPECT_EQ(Spawn("ForkWithRecycledMemory").Wait(), 0);
}

TB_ROLE(ForkBesideBusyThreads) {
  const Client client = Connect();
  const Tensor weights = BindWeights(client);
  const SharedBuffer shared = Must(weights.shared_buffer());
  const auto cached = [&shared] {
    const auto make = [] { return absl::StatusOr<std::shared_ptr<int>>(std::make_shared<int>(6)); };
    return *Must(shared.Cached<int>(&shared, make));
  };
  const std::vector<std::function<void()>> chores = {
      [&] { Must(Must(client.CreateTensor(Bytes(8), {.lazy = true})).Map(MapMode::kRead)); },
      [&] { OpenAndStream(client, 1); },
      [&] { client.Open("absent", {.wait = absl::Milliseconds(5)}).IgnoreError(); },
      [&] { Must(Connect().ListNames()), cached(); }};
  std::vector<std::jthread> threads;
  threads.reserve(chores.size());
  for (const auto& chore : chores) {
    threads.emplace_back([&chore](const std::stop_token& stop) {
      while (!stop.stop_requested()) chore();
    });
  }
  const auto child = [&] {
    EXPECT_EQ(StampOf(weights), 7);
    EXPECT_EQ(cached(), 6);
    OpenAndStream(client, 2);
  };
  for (int round = std::stoi(args[0]); round > 0; --round) ASSERT_EQ(InChild(child), 0);
}

TEST_F(ForkTest, AThousandChildrenWorkThoughOtherThreadsWereInTheLibrary) {
  // A sanitizer's allocator has locks of its own, which a child can find held.
  if (kSanitized) GTEST_SKIP() << "a sanitizer does not survive a fork beside busy threads";
  Process parent = Spawn("ForkBesideBusyThreads", {"1000"});
  while (!parent.ended()) std::this_thread::sleep_for(std::chrono::milliseconds(10));
  EXPECT_EQ(parent.Wait(), 0);
}

#if GOOGLE_PROTOBUF_VERSION < 3013000
// Protobuf 3.12 readies each type of message at its first use, under one lock for the process.
TB_ROLE(ForkWhileProtobufIsLocked) {
  namespace pb = google::protobuf::internal;
  static std::promise<void> locked;
  static std::promise<void> done;
  const auto hold_the_lock = [] {
    locked.set_value();
    done.get_future().wait();
  };
  pb::SCCInfo<0> type = {{pb::SCCInfoBase::kUninitialized, 0, 0, hold_the_lock}, {}};
  const std::jthread holder([&type] { pb::InitSCC(&type.base); });
  locked.get_future().wait();
  const auto child = [] {
    const Client client = Connect();
    BindWeights(client);
    OpenAndStream(client, 1);
    EXPECT_OK(DeserializeLayout(SerializeLayout(Must(Layout::Create(LayoutOf(Bytes(64)))))));
    Publisher publisher =
        Must(client.CreateStream("s", {.layout = LayoutOf(Bytes(64)), .metadata_bytes = 256}));
    EXPECT_OK(Must(publisher.Acquire()).SetMetadata({.regions = {RegionOfInterest()}}));
  };
  EXPECT_EQ(InChild(child), 0);
  done.set_value();
}

TEST_F(ForkTest, AChildWorksThoughAnotherThreadHeldProtobufsLock) {
  EXPECT_EQ(Spawn("ForkWhileProtobufIsLocked").Wait(), 0);
}
#endif

TB_ROLE(ForkWhileLocksAreHeld) {
  const Client client = Must(Client::Connect({.timeout = absl::Hours(1)}));
  const Tensor lazy = Must(client.CreateTensor(Bytes(64), {.lazy = true}));
  const SharedBuffer shared = Must(Must(client.CreateTensor(Bytes(64))).shared_buffer());
  Say("connected");
  Listen();
  // Each holds a lock of its handle while it waits for the stopped daemon.
  auto allocating = std::async(std::launch::async, [&] { return lazy.Allocate(); });
  auto fetching = std::async(std::launch::async, [&] { return shared.fd(); });
  std::this_thread::sleep_for(std::chrono::milliseconds(100));
  const pid_t child = StartChild([&] {
    Stamp(lazy, 1);
    EXPECT_ERROR(shared.fd(), kFailedPrecondition, "inherited through a fork");
  });
  Say("forked");
  EXPECT_EQ(StatusOfChild(child), 0);
  EXPECT_OK(allocating.get());
  EXPECT_OK(fetching.get());
}

TEST_F(ForkTest, NeitherForkNorChildWaitsForCallsThatAStoppedDaemonHoldsUp) {
  Process parent = Spawn("ForkWhileLocksAreHeld");
  ASSERT_EQ(parent.ReadLine(), "connected");
  daemon_.process().Stop();
  parent.WriteLine("fork");
  EXPECT_EQ(parent.ReadLine(), "forked");
  daemon_.process().Signal(SIGCONT);
  EXPECT_EQ(parent.Wait(), 0);
}

}  // namespace
}  // namespace tensorbroker::test
