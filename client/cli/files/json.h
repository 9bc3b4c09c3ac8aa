// The JSON in a model's files, which is not trusted.

#ifndef TENSORBROKER_CLIENT_CLI_FILES_JSON_H_
#define TENSORBROKER_CLIENT_CLI_FILES_JSON_H_

#include <cstddef>
#include <nlohmann/json.hpp>
#include <string_view>

#include "absl/status/statusor.h"

namespace tensorbroker::cli {

// Of a header or an index. One with 65,536 long names and 1 MiB of metadata has about 15 MiB.
inline constexpr size_t kMaxJsonBytes = 32 << 20;

// An object. It refuses a key that is repeated, and more values or depth than a model has.
absl::StatusOr<nlohmann::json> ParseJsonObject(std::string_view text);

}  // namespace tensorbroker::cli

#endif  // TENSORBROKER_CLIENT_CLI_FILES_JSON_H_
