// What a section of the benchmark is made of. A failure throws std::runtime_error.

#ifndef TENSORBROKER_TESTS_BENCH_HARNESS_H_
#define TENSORBROKER_TESTS_BENCH_HARNESS_H_

#include <functional>
#include <map>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include "tests/support/must.h"

namespace tensorbroker::bench {

using test::Must;

using Samples = std::vector<double>;

// It reorders them.
double Percentile(Samples& samples, size_t percent);

inline constexpr char kOurs[] = "tensorbroker";

// One of the things compared, and how to take one round of its samples.
struct Side {
  std::string name;
  std::function<Samples()> round;
};

using Figures = std::vector<std::pair<std::string, double>>;

// One run of the benchmark: its size, and its results.
class Run {
 public:
  explicit Run(bool quick) : quick_(quick) {}

  bool quick() const { return quick_; }

  // The sides take turns, so that drift hits all alike. Records the p50 of each as `key`, which
  // ends in its unit, and the p99 as `key`_p99. Gives the p50s.
  std::map<std::string, double> Compare(const std::string& key, int rounds,
                                        const std::vector<Side>& sides);

  // Records, as `key`_close, the rounds of a comparison in which the cores were close: those in
  // which `floor` took at most a quarter longer than in its best tenth.
  void RecordCloseRounds(const std::string& key, const std::string& floor);

  void Record(const std::string& key, Figures figures);
  void Target(const std::string& goal, const std::string& measured, bool met);

  // One side's figure over another's, in the row that was recorded as `key`. For a comparison's
  // p50, it is the median of the rounds' own ratios.
  double Ratio(const std::string& key, const std::string& side, const std::string& other) const;

  // Targets for that.
  void AtLeast(const std::string& key, const std::string& side, const std::string& other,
               double least);
  void AtMost(const std::string& key, const std::string& side, const std::string& other,
              double most);

  bool all_met() const;
  std::string Text() const;
  std::string Json() const;

 private:
  struct Verdict {
    std::string goal;
    std::string measured;
    bool met;
  };

  bool quick_;
  std::vector<std::pair<std::string, Figures>> rows_;
  std::map<std::string, std::map<std::string, Samples>>
      medians_;  // By key and side, of each round.
  std::vector<Verdict> verdicts_;
};

// Define one at namespace scope. `measure` runs in the main process, which forks, and so must
// itself start no thread and connect to nothing: see process.h.
struct Section {
  Section(const std::string& name, void (*measure)(Run&)) { All()[name] = measure; }

  static std::map<std::string, void (*)(Run&)>& All();
};

}  // namespace tensorbroker::bench

#endif  // TENSORBROKER_TESTS_BENCH_HARNESS_H_
