// What each libFuzzer program defines, and what helps it. See docs/testing.md.

#ifndef TENSORBROKER_TESTS_FUZZ_FUZZER_H_
#define TENSORBROKER_TESTS_FUZZ_FUZZER_H_

#include <cstddef>
#include <cstdint>
#include <source_location>
#include <string>
#include <string_view>
#include <vector>

namespace tensorbroker::fuzz {

// Inputs to start from. They are made at each run, so they keep up with the formats.
std::vector<std::string> Seeds();

// Tries one input. An exception is a finding too.
void Try(std::string_view input);

// Aborts unless `kept`.
void Check(bool kept, std::source_location where = std::source_location::current());

// An empty folder that lasts until the program exits.
std::string NewFolder();

// Inputs that are scripts: each step is a byte that says what to do, a length and that many bytes.
struct Step {
  uint8_t action;
  std::string_view bytes;
};
std::vector<Step> StepsOf(std::string_view script);
std::string EncodeStep(uint8_t action, std::string_view bytes = {});

}  // namespace tensorbroker::fuzz

#endif  // TENSORBROKER_TESTS_FUZZ_FUZZER_H_
