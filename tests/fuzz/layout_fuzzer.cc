// An input is an encoded Layout. One that is accepted must encode to an equal one, lie within its
// buffers, and be safe to use.

#include <sstream>

#include "proto/layout_codec.h"
#include "shm/text.h"
#include "tensorbroker/image.h"
#include "tensorbroker/tensor_set.h"
#include "tests/fuzz/fuzzer.h"
#include "tests/support/must.h"

namespace tensorbroker::fuzz {
namespace {

using test::Must;

// Larger ones are only checked by arithmetic, for speed.
constexpr int64_t kMostUsed = 4096;

template <typename Part>
void CheckInside(const Layout& layout, const Part& part) {
  const uint64_t size = layout.buffers().at(part.buffer).size;
  Check(part.offset <= size && part.size <= size - part.offset);
}

// Any of these may be refused. None may touch a byte outside the buffers.
void Use(const Tensor& tensor) {
  if (tensor.element_count() > kMostUsed) return;
  tensor.Clear().IgnoreError();
  tensor.Clone().IgnoreError();
  tensor.Dequantize().IgnoreError();
  std::ostringstream text;
  tensor.Print(text, {.padding = true, .edge_items = 1}).IgnoreError();
}

void UseInExactMemory(const Layout& layout) {
  std::vector<ExternalMemory> memory;
  for (const BufferSpec& buffer : layout.buffers()) {
    const auto bytes = std::make_shared<std::vector<char>>(buffer.size);
    memory.push_back({.data = bytes->data(), .size = bytes->size(), .holder = bytes});
  }
  const absl::StatusOr<TensorSet> set = TensorSet::Wrap(layout.spec(), std::move(memory));
  for (size_t index = 0; set.ok() && index < set->size(); ++index) Use(Must(set->tensor(index)));
}

}  // namespace

std::vector<std::string> Seeds() {
  const TensorSpec quantized = {
      .dtype = DType::kInt8,
      .shape = {2, 3},
      .name = "scores",
      .axes = {Axis::kH, Axis::kC},
      .padding = {{0, 1}, {1, 0}},
      .quantization = {.scales = {0.5, 2}, .zero_points = {1, -1}, .axis = 0}};
  const TensorSpec tiled = {.dtype = DType::kFloat16,
                            .shape = {4, 4},
                            .size = 64,
                            .tiling = Tiling{.tag = "blocks", .tile = {2, 2}}};
  const std::vector<LayoutSpec> specs = {
      LayoutOf({.dtype = DType::kFloat32, .shape = {2, 3}, .strides = {4, 8}}),
      LayoutOf({.dtype = DType::kUint4, .shape = {5}}),
      Nv12(4, 2),
      {.tensors = Nv12(4, 2).tensors, .parts = {{2, Nv12(4, 2).image, 2, 4}}},
      {.tensors = {quantized, tiled}, .segments = {{"all", 0, 8}}, .name_table = {"scores"}}};
  std::vector<std::string> seeds;
  seeds.reserve(specs.size());
  for (const LayoutSpec& spec : specs) {
    seeds.push_back(ToProto(Must(Layout::Create(spec))).SerializeAsString());
  }
  return seeds;
}

void Try(std::string_view input) {
  const absl::StatusOr<Layout> layout = ParseLayout(std::string(input));
  Check(IsPlainText(layout.ok() ? layout->ToString() : layout.status().ToString()));
  if (!layout.ok()) return;
  Check(Must(FromProto(ToProto(*layout))) == *layout);
  for (const TensorSpec& tensor : layout->tensors()) CheckInside(*layout, tensor);
  for (const SegmentSpec& segment : layout->segments()) CheckInside(*layout, segment);
  if (layout->total_bytes() <= kMostUsed) UseInExactMemory(*layout);
}

}  // namespace tensorbroker::fuzz
