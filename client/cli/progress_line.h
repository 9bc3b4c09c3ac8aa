// How far a long copy has come.

#ifndef TENSORBROKER_CLIENT_CLI_PROGRESS_LINE_H_
#define TENSORBROKER_CLIENT_CLI_PROGRESS_LINE_H_

#include <cstdint>
#include <string>

#include "absl/status/status.h"
#include "shm/os/clock.h"

namespace tensorbroker::cli {

// One line on standard error, which is redrawn and at last erased. It shows only on a terminal.
class ProgressLine {
 public:
  ProgressLine(std::string label, uint64_t total_bytes);
  ProgressLine(const ProgressLine&) = delete;
  ProgressLine& operator=(const ProgressLine&) = delete;
  ~ProgressLine();

  // CANCELLED once a stop is requested.
  absl::Status Add(uint64_t bytes);

 private:
  void Draw();

  const std::string label_;
  const uint64_t total_;
  const bool shown_;
  uint64_t done_ = 0;
  Deadline next_draw_ = Deadline::At(0);
};

}  // namespace tensorbroker::cli

#endif  // TENSORBROKER_CLIENT_CLI_PROGRESS_LINE_H_
