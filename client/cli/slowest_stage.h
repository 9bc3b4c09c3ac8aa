#ifndef TENSORBROKER_CLIENT_CLI_SLOWEST_STAGE_H_
#define TENSORBROKER_CLIENT_CLI_SLOWEST_STAGE_H_

#include <string>

#include "tensorbroker/v1/admin.pb.h"

namespace tensorbroker::cli {

// One line about the subscriber that is furthest from keeping up with its stream.
std::string SlowestStageText(const v1::ListStreamsResponse& list);

}  // namespace tensorbroker::cli

#endif  // TENSORBROKER_CLIENT_CLI_SLOWEST_STAGE_H_
