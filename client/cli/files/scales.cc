#include "client/cli/files/scales.h"

#include "client/cli/files/json.h"
#include "shm/layout/arithmetic.h"
#include "shm/text.h"

namespace tensorbroker::cli {

std::string FormatScales(absl::Span<const NamedTensor> tensors) {
  nlohmann::json entries;
  for (const auto& [name, tensor] : tensors) {
    if (const Quantization each = tensor.quantization(); !each.empty()) {
      entries[name] = {
          {"scales", each.scales}, {"zero_points", each.zero_points}, {"axis", each.axis}};
    }
  }
  return entries.is_null() ? "" : entries.dump();
}

absl::Status ApplyScales(std::string_view text, absl::Span<TensorSpec> tensors) {
  const absl::StatusOr<nlohmann::json> entries = ParseJsonObject(text);
  if (!entries.ok()) return Annotate(entries.status(), "its scales are damaged");
  for (TensorSpec& tensor : tensors) {
    const auto entry = entries->find(tensor.name);
    if (entry == entries->end()) continue;
    try {
      entry->at("scales").get_to(tensor.quantization.scales);
      entry->at("zero_points").get_to(tensor.quantization.zero_points);
      entry->at("axis").get_to(tensor.quantization.axis);
    } catch (const nlohmann::json::exception&) {
      return internal::Invalid("the scales of tensor %s are damaged", Quote(tensor.name));
    }
  }
  return absl::OkStatus();
}

}  // namespace tensorbroker::cli
