// A worker with this build's library. It is a program of its own so that it loads no gRPC, and so
// starts quickly.

#include "tests/chaos/worker.h"

int main(int /*argc*/, char** argv) {  // NOLINT(bugprone-exception-escape)
  namespace chaos = tensorbroker::chaos;
  return chaos::RunWorker(
      argv, {chaos::HoldBuffers, chaos::ForkChildren, chaos::PublishFrames, chaos::ReceiveFrames,
             chaos::ReceiveByPrefix, chaos::ForwardFrames, chaos::ReceiveForwarded,
             chaos::ServeRequests, chaos::CallWorkers});
}
