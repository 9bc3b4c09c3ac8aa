#ifndef TENSORBROKER_CLIENT_CLI_METRIC_H_
#define TENSORBROKER_CLIENT_CLI_METRIC_H_

#include <string>

#include "prometheus/counter.h"
#include "prometheus/gauge.h"
#include "prometheus/registry.h"
#include "shm/text.h"

namespace tensorbroker::cli {

// A value that only looks like an escaped one is escaped too, or two names could share a series.
inline prometheus::Labels PrintableLabels(prometheus::Labels labels) {
  for (auto& [name, value] : labels) {
    if (Printable(value).find("\\u") != std::string::npos) value = Escape(value);
  }
  return labels;
}

// Each adds one series to a new registry. `name` is without the prefix "tensorbroker_".
template <typename Number>
void AddGauge(prometheus::Registry& registry, const std::string& name, const std::string& help,
              Number value, const prometheus::Labels& labels = {}) {
  prometheus::BuildGauge()
      .Name("tensorbroker_" + name)
      .Help(help)
      .Register(registry)
      .Add(PrintableLabels(labels))
      .Set(static_cast<double>(value));
}

inline void AddCounter(prometheus::Registry& registry, const std::string& name,
                       const std::string& help, uint64_t value,
                       const prometheus::Labels& labels = {}) {
  prometheus::BuildCounter()
      .Name("tensorbroker_" + name)
      .Help(help)
      .Register(registry)
      .Add(PrintableLabels(labels))
      .Increment(static_cast<double>(value));
}

}  // namespace tensorbroker::cli

#endif  // TENSORBROKER_CLIENT_CLI_METRIC_H_
