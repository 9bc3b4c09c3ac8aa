#include "tests/bench/harness.h"

#include <algorithm>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"

namespace tensorbroker::bench {
namespace {

std::string Number(double value) {
  return value < 1000 ? absl::StrFormat("%.4g", value) : absl::StrFormat("%.0f", value);
}

}  // namespace

double Percentile(Samples& samples, size_t percent) {
  if (samples.empty()) throw std::runtime_error("a side gave no samples");
  const auto at = samples.begin() + static_cast<ptrdiff_t>(samples.size() * percent / 100);
  std::ranges::nth_element(samples, at);
  return *at;
}

std::map<std::string, double> Run::Compare(const std::string& key, int rounds,
                                           const std::vector<Side>& sides) {
  std::vector<Samples> samples(sides.size());
  for (int round = 0; round < rounds; ++round) {
    for (size_t turn = 0; turn < sides.size(); ++turn) {
      const size_t i = (turn + round) % sides.size();
      Samples taken = sides[i].round();
      medians_[key][sides[i].name].push_back(Percentile(taken, 50));
      std::ranges::copy(taken, std::back_inserter(samples[i]));
    }
  }
  Figures p50, p99;
  for (size_t i = 0; i < sides.size(); ++i) {
    p50.emplace_back(sides[i].name, Percentile(samples[i], 50));
    p99.emplace_back(sides[i].name, Percentile(samples[i], 99));
  }
  Record(key, p50);
  Record(key + "_p99", p99);
  return {p50.begin(), p50.end()};
}

void Run::RecordCloseRounds(const std::string& key, const std::string& floor) {
  const Samples floors = medians_.at(key).at(floor);
  Samples sorted = floors;
  const double longest = 1.25 * Percentile(sorted, 10);
  Figures figures;
  for (const auto& [side, medians] : medians_.at(key)) {
    Samples close;
    for (size_t round = 0; round < floors.size(); ++round) {
      if (floors[round] <= longest) close.push_back(medians[round]);
    }
    medians_[key + "_close"][side] = close;
    figures.emplace_back(side, Percentile(close, 50));
  }
  Record(key + "_close", figures);
}

void Run::Record(const std::string& key, Figures figures) {
  rows_.emplace_back(key, std::move(figures));
}

void Run::Target(const std::string& goal, const std::string& measured, bool met) {
  verdicts_.push_back({goal, measured, met});
}

double Run::Ratio(const std::string& key, const std::string& side, const std::string& other) const {
  if (const auto found = medians_.find(key); found != medians_.end()) {
    Samples ratios;
    std::ranges::transform(found->second.at(side), found->second.at(other),
                           std::back_inserter(ratios), std::divides());
    return Percentile(ratios, 50);
  }
  const Figures figures = std::map(rows_.begin(), rows_.end()).at(key);
  const std::map by_side(figures.begin(), figures.end());
  return by_side.at(side) / by_side.at(other);
}

void Run::AtLeast(const std::string& key, const std::string& side, const std::string& other,
                  double least) {
  const double ratio = Ratio(key, side, other);
  Target(absl::StrFormat("%s: %s at least %gx %s", key, side, least, other),
         absl::StrFormat("%.2fx", ratio), ratio >= least);
}

void Run::AtMost(const std::string& key, const std::string& side, const std::string& other,
                 double most) {
  const double ratio = Ratio(key, side, other);
  Target(absl::StrFormat("%s: %s at most %gx %s", key, side, most, other),
         absl::StrFormat("%.2fx", ratio), ratio <= most);
}

bool Run::all_met() const { return std::ranges::all_of(verdicts_, &Verdict::met); }

std::string Run::Text() const {
  std::string text;
  for (const auto& [key, figures] : rows_) {
    absl::StrAppendFormat(&text, "%-28s", key);
    for (const auto& [side, value] : figures) {
      absl::StrAppendFormat(&text, "  %12s %-10s", side, Number(value));
    }
    text += '\n';
  }
  for (const auto& [goal, measured, met] : verdicts_) {
    absl::StrAppendFormat(&text, "\n%-7s %s: %s", met ? "met" : "MISSED", goal, measured);
  }
  return text;
}

std::string Run::Json() const {
  const auto figure = [](std::string* out, const auto& entry) {
    absl::StrAppendFormat(out, R"("%s":%s)", entry.first, Number(entry.second));
  };
  const auto verdict = [](std::string* out, const Verdict& entry) {
    absl::StrAppendFormat(out, R"({"goal":"%s","measured":"%s","met":%s})", entry.goal,
                          entry.measured, entry.met ? "true" : "false");
  };
  std::string json = "{";
  for (const auto& [key, figures] : rows_) {
    absl::StrAppendFormat(&json, R"("%s":{%s},)", key, absl::StrJoin(figures, ",", figure));
  }
  return json + R"("targets":[)" + absl::StrJoin(verdicts_, ",", verdict) + "]}";
}

std::map<std::string, void (*)(Run&)>& Section::All() {
  static std::map<std::string, void (*)(Run&)> sections;
  return sections;
}

}  // namespace tensorbroker::bench
