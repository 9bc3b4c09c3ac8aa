// The C++ API in a process whose heap fills up in the middle of a call. A program of its own, since
// it replaces operator new.

#include <cstdlib>
#include <new>

#include "shm/scope_exit.h"
#include "tensorbroker/dlpack.h"
#include "tests/integration/stream_fixture.h"

namespace {

// How many more allocations succeed on this thread. Negative means all.
thread_local int room = -1;

}  // namespace

void* operator new(size_t size) {
  void* const memory = room == 0 ? nullptr : std::malloc(size);
  if (memory == nullptr) throw std::bad_alloc();
  if (room > 0) --room;
  return memory;
}
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, size_t /*size*/) noexcept { std::free(memory); }

namespace tensorbroker::test {
namespace {

class FullHeapTest : public StreamFixture {
 protected:
  void SetUp() override {
    if (kSanitized) GTEST_SKIP() << "Protobuf leaks what it has half made";
    // Protobuf does not promise it, and 3.12 counts a repeated field's element before making it.
    if (GOOGLE_PROTOBUF_VERSION / 1000 != 3021)
      GTEST_SKIP() << "only Protobuf 3.21 is known to be safe";
  }
};

// Gives `call` room for no allocation, then one, and so on, until it has enough. Until then it must
// say that it is out of memory. Gives its last result.
template <typename Call>
auto WithEverMoreRoom(const Call& call) {
  for (int given = 0;; ++given) {
    room = given;
    auto result = [&] {
      const ScopeExit restore([] { room = -1; });
      return call();
    }();
    if (!IsError(StatusOf(result), absl::StatusCode::kResourceExhausted, "out of memory")) {
      EXPECT_GT(given, 0) << "it allocates nothing";
      return result;
    }
  }
}

#define SQUEEZED(call) WithEverMoreRoom([&] { return call; })

TEST_F(FullHeapTest, EachOperationOnATensorGivesAnErrorAndNoException) {
  const Tensor tensor = Must(Tensor::CreateLocal(Bytes(8)));
  const Tensor other = Must(Tensor::CreateLocal(Bytes(9)));
  const TensorMapping mapping = Must(tensor.Map(MapMode::kRead));
  EXPECT_OK(SQUEEZED(tensor.Clone()));
  EXPECT_OK(SQUEEZED(tensor.set().Clone()));
  EXPECT_OK(SQUEEZED(tensor.Dequantize()));
  EXPECT_OK(SQUEEZED(tensor.CopyFrom(tensor)));
  DeleteDlpack(Must(SQUEEZED(ExportDlpack(tensor))));
  EXPECT_ERROR(SQUEEZED(tensor.CopyFrom(other)), kInvalidArgument, "");
  EXPECT_ERROR(SQUEEZED(tensor.Slice(1, 0, 1)), kOutOfRange, "");
  EXPECT_ERROR(SQUEEZED(tensor.set().tensor("absent")), kNotFound, "");
  EXPECT_ERROR(SQUEEZED(tensor.set().MapBuffer(1, MapMode::kRead)), kNotFound, "");
  EXPECT_ERROR(SQUEEZED(tensor.Export(MapMode::kRead)), kFailedPrecondition, "");
  EXPECT_ERROR(SQUEEZED(mapping.data<float>()), kInvalidArgument, "");
}

TEST_F(FullHeapTest, CallsToTheDaemonLeaveTheConnectionUsableAndNoHoldBehind) {
  const Client client = Connect();
  const Tensor lazy = Must(client.CreateTensor(Bytes(8), {.lazy = true}));
  EXPECT_OK(SQUEEZED(lazy.Allocate()));
  Stamp(lazy, 3);
  EXPECT_OK(SQUEEZED(lazy.Bind("a")));
  EXPECT_OK(SQUEEZED(lazy.Export(MapMode::kRead)));
  EXPECT_EQ(StampOf(Must(SQUEEZED(client.Open("a")))), 3);
  EXPECT_EQ(StampOf(Must(SQUEEZED(lazy.Clone()))), 3);
  EXPECT_THAT(Must(SQUEEZED(client.ListNames())), testing::SizeIs(1));
  EXPECT_TRUE(Eventually([&] { return daemon_.Stats().holds() == 1; }));
}

TEST_F(FullHeapTest, AFrameWithANewLayoutStaysDue) {
  Publisher publisher = Create();
  Subscriber subscriber = Join({.max_held = 1});
  const Layout small = Must(Layout::Create(LayoutOf(Bytes(64))));
  Loan loan = Must(publisher.Acquire());
  EXPECT_OK(SQUEEZED(loan.SetLayout(small)));
  Stamp(loan, 5);
  Must(publisher.Publish(std::move(loan)));
  EXPECT_EQ(StampOf(Must(SQUEEZED(subscriber.Receive(kAtOnce)))), 5);
  EXPECT_ERROR(SQUEEZED(subscriber.Take(7)), kNotFound, "");
  Must(publisher.End());
  loan = Must(publisher.Acquire());
  EXPECT_ERROR(SQUEEZED(publisher.Publish(std::move(loan))), kFailedPrecondition, "has ended");
}

TEST_F(FullHeapTest, AReplyStaysDue) {
  const Client client = Connect();
  Server server = Must(client.Serve("service"));
  Caller caller = Must(client.CreateCaller("service"));
  const Layout layout = Must(Layout::Create(LayoutOf(Bytes(8))));
  Loan question = Must(caller.Acquire(layout, kPatience));
  PendingReply reply = Must(SQUEEZED(caller.Send(std::move(question), {.timeout = kPatience})));
  Request request = Must(server.Receive(kPatience));
  Must(request.Acquire(Must(Layout::Create(LayoutOf(Bytes(4096))))));  // So the reply has its own.
  Loan answer = Must(request.Acquire(layout));
  Stamp(answer, 9);
  Must(request.Reply(std::move(answer)));
  EXPECT_EQ(StampOf(Must(SQUEEZED(reply.Get()))), 9);
}

}  // namespace
}  // namespace tensorbroker::test
