// What the pipeline's two C++ stages share.

#ifndef TENSORBROKER_CLIENT_EXAMPLES_PIPELINE_STAGE_H_
#define TENSORBROKER_CLIENT_EXAMPLES_PIPELINE_STAGE_H_

#include <functional>
#include <iostream>
#include <string_view>
#include <utility>

#include "../or_exit.h"
#include "tensorbroker/client.h"

namespace examples {

using Work = std::function<void(const tensorbroker::Frame&, const tensorbroker::Loan&)>;

// Forwards the newest frame of stream `from` on stream `to`, until `from` ends. Each gains the
// tensors of `layout`, which `work` writes.
inline void RunStage(std::string_view from, std::string_view to, tensorbroker::LayoutSpec layout,
                     const Work& work) {
  namespace tb = tensorbroker;
  const absl::Duration for_ever = absl::InfiniteDuration();
  const tb::Client client = OrExit(tb::Client::Connect());
  tb::Publisher output = OrExit(client.CreateStream(to, {.layout = std::move(layout)}));
  // Subscribe only once the next stage has subscribed to this one, so that no first frame is lost.
  OrExit(output.WaitForSubscribers(1, for_ever));
  tb::Subscriber input =
      OrExit(client.Subscribe(from, {.delivery = tb::Delivery::kLatest, .wait = for_ever}));
  while (true) {
    const absl::StatusOr<tb::Frame> frame = input.Receive(for_ever);
    if (absl::IsOutOfRange(frame.status())) break;  // The stream has ended.
    if (absl::IsUnavailable(frame.status())) {      // Its publisher has gone; another may come.
      std::cerr << frame.status().message() << '\n';
      continue;
    }
    OrExit(frame.status());
    tb::Loan loan = OrExit(output.Acquire());
    work(*frame, loan);
    OrExit(output.Forward(*frame, {.tensors = &loan}));
  }
  OrExit(output.End());
}

}  // namespace examples

#endif  // TENSORBROKER_CLIENT_EXAMPLES_PIPELINE_STAGE_H_
