#include <iostream>
#include <set>
#include <string>

#include "tests/bench/harness.h"

using tensorbroker::bench::Run;
using tensorbroker::bench::Section;

int main(int argc, char** argv) {
  std::set<std::string> words(argv + 1, argv + argc);
  Run run(words.erase("--quick") != 0);
  const bool json = words.erase("--json") != 0;
  const bool check = words.erase("--check") != 0;
  for (const std::string& word : words) {
    if (Section::All().contains(word)) continue;
    std::ostream& out = word == "--help" ? std::cout : std::cerr;
    out << "usage: tensorbroker_bench [--quick] [--json] [--check] [SECTION...]\n"
           "--check makes a missed target an error. The sections are:\n";
    for (const auto& section : Section::All()) out << "  " << section.first << '\n';
    return word == "--help" ? 0 : 2;
  }

  // What --quick runs when no section is named, so that it takes under 40 s.
  const std::set<std::string> quick_sections = {
      "allocate", "dequantize", "frame_size", "grpc_copy",  "idle",
      "open",     "per_frame",  "reclaim",    "round_trip", "tensor_copy"};
  bool failed = false;
  for (const auto& [name, measure] : Section::All()) {
    const bool usual = !run.quick() || quick_sections.contains(name);
    if (words.empty() ? !usual : !words.contains(name)) continue;
    try {
      measure(run);
    } catch (const std::exception& error) {
      std::cerr << "tensorbroker_bench: " << name << ": " << error.what() << '\n';
      failed = true;
    }
  }
  std::cout << (json ? run.Json() : run.Text()) << '\n';
  return failed || (check && !run.all_met()) ? 1 : 0;
}
