#include "tests/fuzz/fuzzer.h"

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <list>

#include "tests/support/scratch_folder.h"

namespace tensorbroker::fuzz {
namespace {

std::string WriteSeeds() {
  const std::string folder = NewFolder();
  int count = 0;
  for (const std::string& seed : Seeds()) {
    std::ofstream(folder + "/" + std::to_string(++count)) << seed;
  }
  return folder;
}

}  // namespace

void Check(bool kept, std::source_location where) {
  if (kept) return;
  std::cerr << where.file_name() << ':' << where.line() << ": a check failed\n";
  std::abort();
}

std::string NewFolder() {
  static std::list<test::ScratchFolder> folders;
  return folders.emplace_back().path();
}

std::vector<Step> StepsOf(std::string_view script) {
  constexpr size_t kMostSteps = 64;
  std::vector<Step> steps;
  while (script.size() >= 2 && steps.size() < kMostSteps) {
    steps.push_back(
        {static_cast<uint8_t>(script[0]), script.substr(2, static_cast<uint8_t>(script[1]))});
    script.remove_prefix(2 + steps.back().bytes.size());
  }
  return steps;
}

std::string EncodeStep(uint8_t action, std::string_view bytes) {
  Check(bytes.size() <= UINT8_MAX);
  return std::string{static_cast<char>(action), static_cast<char>(bytes.size())}.append(bytes);
}

}  // namespace tensorbroker::fuzz

// Adds a folder of seeds to the arguments, unless they name a file to replay. It also has leaks
// looked for only at the exit: a daemon frees on other threads, so most inputs would start a
// search.
extern "C" int LLVMFuzzerInitialize(int* argc, char*** argv) {
  static std::vector<char*> arguments(*argv, *argv + *argc);
  const auto is_file = [](const char* path) { return std::filesystem::is_regular_file(path); };
  if (std::any_of(arguments.begin() + 1, arguments.end(), is_file)) return 0;
  static std::string seeds = tensorbroker::fuzz::WriteSeeds();
  static std::string leaks_at_exit = "-detect_leaks=0";
  // With a whole daemon's counters, that schedule costs more than the inputs do.
  static std::string plain_schedule = "-entropic=0";
  arguments.insert(arguments.begin() + 1, {leaks_at_exit.data(), plain_schedule.data()});
  arguments.insert(arguments.end(), {seeds.data(), nullptr});
  *argc += 3;
  *argv = arguments.data();
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  tensorbroker::fuzz::Try({reinterpret_cast<const char*>(data), size});
  return 0;
}
