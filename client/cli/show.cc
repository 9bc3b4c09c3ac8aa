#include <unistd.h>

#include <iostream>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "client/cli/commands.h"
#include "client/cli/files/elements.h"
#include "client/cli/output.h"
#include "shm/status_macros.h"
#include "shm/text.h"

namespace tensorbroker::cli {
namespace {

// Larger tensors show only the ends of each axis.
constexpr int64_t kMostValuesInFull = 1000;
constexpr size_t kMostTensorsOnATerminal = 32;  // With their values.

Table BufferRows(const TensorSet& set) {
  Table table = {{"BUFFER", "BYTES", "MEMORY", "DEVICE", "ALIGNMENT", "TARGET FLAGS", "FLAGS"}};
  for (size_t i = 0; const BufferSpec& buffer : set.layout().buffers()) {
    table.push_back({absl::StrCat(i), absl::StrCat(buffer.size), Escape(set.memory(i)),
                     buffer.device.ToString(), absl::StrCat(buffer.alignment),
                     absl::StrFormat("%#x", buffer.target_flags),
                     absl::StrFormat("%#x", buffer.memory_flags)});
    ++i;
  }
  return table;
}

Table SegmentRows(const Layout& layout) {
  Table table = {{"SEGMENT", "BUFFER", "OFFSET", "BYTES"}};
  for (const SegmentSpec& segment : layout.segments()) {
    table.push_back({Escape(segment.name), absl::StrCat(segment.buffer),
                     absl::StrCat(segment.offset), absl::StrCat(segment.size)});
  }
  return table;
}

std::string TensorNotes(const TensorSpec& tensor) {
  std::vector<std::string> notes;
  if (!tensor.axes.empty()) {
    notes.emplace_back("axes ");
    for (const Axis axis : tensor.axes) notes.back() += "?NDHWC"[static_cast<int>(axis)];
  }
  if (const Quantization& q = tensor.quantization; q.scales.size() == 1) {
    notes.push_back(absl::StrCat("scale ", q.scales[0], ", zero point ", q.zero_points[0]));
  } else if (!q.empty()) {
    notes.push_back(absl::StrCat(q.scales.size(), " scales on axis ", q.axis));
  }
  if (tensor.output_slot >= 0) notes.push_back(absl::StrCat("output slot ", tensor.output_slot));
  if (tensor.tiling) notes.push_back("tiled " + Quote(tensor.tiling->tag));
  return absl::StrJoin(notes, ", ");
}

Table TensorRows(const Layout& layout) {
  Table table = {{"TENSOR", "NAME", "DTYPE", "SHAPE", "STRIDES", "BUFFER", "OFFSET", "NOTES"}};
  for (const TensorSpec& tensor : layout.tensors()) {
    table.push_back(
        {absl::StrCat(table.size() - 1), tensor.name.empty() ? "-" : Escape(tensor.name),
         std::string(DTypeName(tensor.dtype)), "[" + absl::StrJoin(tensor.shape, ",") + "]",
         "[" + absl::StrJoin(tensor.strides, ",") + "]", absl::StrCat(tensor.buffer),
         absl::StrCat(tensor.offset), TensorNotes(tensor)});
  }
  return table;
}

Table MetadataRows(const Layout& layout) {
  Table table = {{"METADATA", "VALUE"}};
  for (const auto& [key, value] : layout.spec().metadata)
    table.push_back({Quote(key), Quote(value)});
  return table;
}

absl::Status PrintValues(const Tensor& tensor, const std::string& label, const ValueFlags& flags) {
  if (tensor.is_tiled() || tensor.element_count() == 0) return absl::OkStatus();
  PrintLine("\nValues of tensor " + label + ":");
  const bool in_full = flags.all || tensor.element_count() <= kMostValuesInFull;
  const int64_t edge_items = tensor.rank() > 3 ? 2 : 3;
  return tensor.Print(std::cout,
                      {.precision = flags.precision, .edge_items = in_full ? 0 : edge_items});
}

}  // namespace

absl::Status PrintSet(const TensorSet& set, const std::string& chosen, const ValueFlags& flags) {
  const Layout& layout = set.layout();
  for (const Table& table :
       {BufferRows(set), SegmentRows(layout), TensorRows(layout), MetadataRows(layout)}) {
    if (table.size() > 1) PrintLine("\n" + FormatTable(table));
  }
  if (set.size() > kMostTensorsOnATerminal && chosen.empty() && !flags.all &&
      isatty(STDOUT_FILENO) != 0) {
    PrintLine("\nFor values, choose a tensor with --tensor.");
    return absl::OkStatus();
  }
  TB_ASSIGN_OR_RETURN(const TensorSet values, OnHost(set));
  for (size_t i = 0; i < (chosen.empty() ? set.size() : 1); ++i) {
    TB_ASSIGN_OR_RETURN(const Tensor tensor,
                        chosen.empty() ? values.tensor(i) : ChooseTensor(values, chosen));
    const std::string position = chosen.empty() ? absl::StrCat(i) : Escape(chosen);
    TB_RETURN_IF_ERROR(
        PrintValues(tensor, tensor.name().empty() ? position : Quote(tensor.name()), flags));
  }
  return absl::OkStatus();
}

absl::Status Show(const Context& context, const ShowFlags& flags) {
  TB_ASSIGN_OR_RETURN(const Found found, Found::Open(context, flags));
  const TensorSet& set = found.set;
  if (!flags.tensor.empty()) TB_RETURN_IF_ERROR(ChooseTensor(set, flags.tensor).status());
  if (context.json) {
    PrintLine(found.Json(flags.name));
    return absl::OkStatus();
  }

  PrintLine(absl::StrFormat("%s: %s, %s %d", Escape(flags.name), set.layout().ToString(),
                            found.sequence ? "frame" : "generation",
                            found.sequence.value_or(set.generation())));
  return PrintSet(set, flags.tensor, flags.values);
}

}  // namespace tensorbroker::cli
