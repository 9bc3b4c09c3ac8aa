// The input of broker_fuzzer: a script of calls, one on each line, with its request in Protobuf's
// text format. It is mutated call by call and field by field, so every input reaches the daemon.
//
//   CLIENT FLAW Service.Method REQUEST

#ifndef TENSORBROKER_TESTS_FUZZ_CALL_SCRIPT_H_
#define TENSORBROKER_TESTS_FUZZ_CALL_SCRIPT_H_

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "google/protobuf/message.h"
#include "tests/fuzz/offered_files.h"

namespace tensorbroker::fuzz {

inline constexpr uint32_t kClients = 3;
// Beside the services' methods: the client dies, and another takes its place.
inline constexpr char kDie[] = "Client.Die";

struct ScriptedCall {
  uint32_t client = 0;  // Below kClients.
  Flaw flaw = Flaw::kNone;
  std::string method;
  std::shared_ptr<google::protobuf::Message> request;
};

// Leaves out the lines that are not calls.
std::vector<ScriptedCall> ParseScript(std::string_view script);

// Between them they make every call, and none is refused.
std::vector<std::string> WellBehavedScripts();

// `script` after a few random edits.
std::string MutateScript(std::string_view script, uint32_t seed);

// The start of one script, and then the end of the other.
std::string SpliceScripts(std::string_view first, std::string_view second, uint32_t seed);

}  // namespace tensorbroker::fuzz

#endif  // TENSORBROKER_TESTS_FUZZ_CALL_SCRIPT_H_
