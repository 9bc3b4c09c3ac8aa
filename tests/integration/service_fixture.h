// What the tests of services share.

#ifndef TENSORBROKER_TESTS_INTEGRATION_SERVICE_FIXTURE_H_
#define TENSORBROKER_TESTS_INTEGRATION_SERVICE_FIXTURE_H_

#include <string>
#include <utility>

#include "tensorbroker/service.h"
#include "tests/integration/stream_fixture.h"

namespace tensorbroker::test {

// The users who may call the role "Work".
inline constexpr uid_t kFriend = 61002;
inline constexpr uid_t kOtherFriend = 61003;

inline Layout BytesLayout(int64_t count) { return Must(Layout::Create(LayoutOf(Bytes(count)))); }

inline PendingReply SendStamped(Caller& caller, uint64_t stamp,
                                CallOptions options = {.timeout = kPatience}, int64_t bytes = 64) {
  Loan loan = Must(caller.Acquire(BytesLayout(bytes), kPatience));
  Stamp(loan, stamp);
  return Must(caller.Send(std::move(loan), options));
}

// The reply's stamp.
inline uint64_t CallStamped(Caller& caller, uint64_t stamp, int64_t bytes = 64) {
  return StampOf(Must(SendStamped(caller, stamp, {.timeout = kPatience}, bytes).Get()));
}

// The reply has the request's size, and its stamp plus 1.
inline void Answer(Request request) {
  Loan loan = Must(request.Acquire(request.frame().layout()));
  Stamp(loan, StampOf(request.frame()) + 1);
  Must(request.Reply(std::move(loan), std::string(request.frame().user_data())));
}

class ServiceFixture : public StreamFixture {
 protected:
  using StreamFixture::StreamFixture;

  static Server NewServer(const ServeOptions& options = {}) {
    return Must(Connect().Serve("model", options));
  }
  static Caller NewCaller(size_t workers) {
    Caller caller = Must(Connect().CreateCaller("model"));
    EXPECT_TRUE(Eventually([&] { return caller.worker_count() == workers; }));
    return caller;
  }
  // With "keep" it says each request's stamp, and keeps that unanswered. With "gather" it waits for
  // a batch that never fills.
  static Process StartWorker(const Args& args = {}, const SpawnOptions& options = {}) {
    Process worker = Spawn("Work", args, options);
    EXPECT_EQ(worker.ReadLine(), "serving");
    return worker;
  }
};

}  // namespace tensorbroker::test

#endif  // TENSORBROKER_TESTS_INTEGRATION_SERVICE_FIXTURE_H_
