// Our side of request and reply. iceoryx2/src/calls.rs does the same in Rust.

#ifndef TENSORBROKER_TESTS_BENCH_TENSORBROKER_SERVICE_H_
#define TENSORBROKER_TESTS_BENCH_TENSORBROKER_SERVICE_H_

#include <functional>
#include <string>
#include <utility>

#include "tensorbroker/client.h"
#include "tests/bench/harness.h"
#include "tests/bench/topic.h"

namespace tensorbroker::bench {

inline constexpr absl::Duration kCallTimeout = absl::Seconds(30);

inline Layout LayoutFor(const Setup& setup) {
  return Must(Layout::Create(
      LayoutOf({.dtype = DType::kUint8, .shape = {static_cast<int64_t>(setup.bytes)}})));
}

inline absl::Duration SpinFor(const Setup& setup) {
  return setup.waiting == Waiting::kPoll ? kCallTimeout : absl::ZeroDuration();
}

class ServiceCaller {
 public:
  ServiceCaller(const std::string& runtime_dir, const std::string& name, const Setup& setup)
      : caller_(Must(Must(Client::Connect({.runtime_dir = runtime_dir}))
                         .CreateCaller(name, {.spin = SpinFor(setup)}))),
        layout_(LayoutFor(setup)) {}

  void RoundTrip(uint64_t value) {
    absl::StatusOr<Loan> loan = caller_.Acquire(layout_, kCallTimeout);
    WriteLine(loan.value().Map(MapMode::kWrite).value().data(), value);
    const absl::StatusOr<Frame> reply = caller_.Call(*std::move(loan), {.timeout = kCallTimeout});
    if (ReadLine(reply.value().Map(MapMode::kRead).value().data()) != value)
      throw std::runtime_error("the wrong reply came back");
  }

 private:
  Caller caller_;
  const Layout layout_;
};

class ServiceWorker {
 public:
  ServiceWorker(const std::string& runtime_dir, const std::string& name, const Setup& setup)
      : server_(Must(Must(Client::Connect({.runtime_dir = runtime_dir}))
                         .Serve(name, {.spin = SpinFor(setup)}))),
        layout_(LayoutFor(setup)) {}

  // Answers each value with itself, up to and including a 0, after doing `work` with it.
  template <typename Work = std::identity>
  void Echo(Work work = {}) {
    for (uint64_t value = 1; value != 0;) {
      absl::StatusOr<Request> request = server_.Receive(absl::InfiniteDuration());
      value = work(ReadLine(request.value().frame().Map(MapMode::kRead).value().data()));
      absl::StatusOr<Loan> loan = request->Acquire(layout_);
      WriteLine(loan.value().Map(MapMode::kWrite).value().data(), value);
      Must(request->Reply(*std::move(loan)));
    }
  }

 private:
  Server server_;
  const Layout layout_;
};

}  // namespace tensorbroker::bench

#endif  // TENSORBROKER_TESTS_BENCH_TENSORBROKER_SERVICE_H_
