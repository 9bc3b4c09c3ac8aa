#ifndef TENSORBROKER_CLIENT_CLI_METRIC_H_
#define TENSORBROKER_CLIENT_CLI_METRIC_H_

#include <string>

#include "prometheus/counter.h"
#include "prometheus/gauge.h"
#include "prometheus/registry.h"

namespace tensorbroker::cli {

// Each adds one series to a new registry. `name` is without the prefix "tensorbroker_".
template <typename Number>
void AddGauge(prometheus::Registry& registry, const std::string& name, const std::string& help,
              Number value, const prometheus::Labels& labels = {}) {
  prometheus::BuildGauge()
      .Name("tensorbroker_" + name)
      .Help(help)
      .Register(registry)
      .Add(labels)
      .Set(static_cast<double>(value));
}

inline void AddCounter(prometheus::Registry& registry, const std::string& name,
                       const std::string& help, uint64_t value,
                       const prometheus::Labels& labels = {}) {
  prometheus::BuildCounter()
      .Name("tensorbroker_" + name)
      .Help(help)
      .Register(registry)
      .Add(labels)
      .Increment(static_cast<double>(value));
}

}  // namespace tensorbroker::cli

#endif  // TENSORBROKER_CLIENT_CLI_METRIC_H_
