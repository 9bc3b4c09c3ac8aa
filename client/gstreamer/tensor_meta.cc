#include <gst/analytics/analytics.h>

#include <algorithm>
#include <utility>

#include "absl/strings/str_format.h"
#include "client/gstreamer/analytics.h"
#include "client/gstreamer/peer_text.h"
#include "client/gstreamer/video.h"
#include "shm/status_macros.h"
#include "tensorbroker/frame.h"

namespace tensorbroker::gst {

namespace {

struct TypePair {
  GstTensorDataType theirs;
  DType ours;
};

// GStreamer does not say how its 4-bit types are packed.
constexpr TypePair kTypes[] = {
    {GST_TENSOR_DATA_TYPE_INT8, DType::kInt8},
    {GST_TENSOR_DATA_TYPE_UINT8, DType::kUint8},
    {GST_TENSOR_DATA_TYPE_INT16, DType::kInt16},
    {GST_TENSOR_DATA_TYPE_UINT16, DType::kUint16},
    {GST_TENSOR_DATA_TYPE_INT32, DType::kInt32},
    {GST_TENSOR_DATA_TYPE_UINT32, DType::kUint32},
    {GST_TENSOR_DATA_TYPE_INT64, DType::kInt64},
    {GST_TENSOR_DATA_TYPE_UINT64, DType::kUint64},
    {GST_TENSOR_DATA_TYPE_FLOAT16, DType::kFloat16},
    {GST_TENSOR_DATA_TYPE_BFLOAT16, DType::kBfloat16},
    {GST_TENSOR_DATA_TYPE_FLOAT32, DType::kFloat32},
    {GST_TENSOR_DATA_TYPE_FLOAT64, DType::kFloat64},
};

absl::StatusOr<Tensor> Wrap(const GstTensor& tensor) {
  const auto* const type = std::ranges::find(kTypes, tensor.data_type, &TypePair::theirs);
  const char* const name = tensor.id == 0 ? "" : g_quark_to_string(tensor.id);
  const auto info = std::make_shared<GstMapInfo>();
  if (type == std::end(kTypes) || tensor.num_dims > kMaxRank || tensor.data == nullptr ||
      !gst_buffer_map(tensor.data, info.get(), GST_MAP_READ)) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "the tensor \"%s\" has a 4-bit type, over %d axes, or no bytes to read", name, kMaxRank));
  }
  const std::shared_ptr<void> holder(gst_buffer_ref(tensor.data), [info](GstBuffer* data) {
    gst_buffer_unmap(data, info.get());
    gst_buffer_unref(data);
  });
  TensorSpec spec{
      .dtype = type->ours, .shape = {tensor.dims, tensor.dims + tensor.num_dims}, .name = name};
  // Column-major is the transpose of a dense tensor.
  std::vector<size_t> order(spec.shape.size());
  const bool reversed = tensor.dims_order == GST_TENSOR_DIM_ORDER_COL_MAJOR;
  for (size_t axis = 0; axis < order.size(); ++axis)
    order[axis] = reversed ? order.size() - 1 - axis : axis;
  if (reversed) std::ranges::reverse(spec.shape);
  TB_ASSIGN_OR_RETURN(
      const Tensor dense,
      Tensor::Wrap(std::move(spec),
                   {.data = info->data, .size = info->size, .holder = holder, .read_only = true}));
  return dense.Transpose(order);
}

bool IsOf(const GstTensor& tensor, const TensorSet& set) {
  if (!set || tensor.data == nullptr || gst_buffer_n_memory(tensor.data) != 1) return false;
  GstMemory* const memory = gst_buffer_peek_memory(tensor.data, 0);
  const std::shared_ptr<Slot> slot = SlotOf(memory->parent != nullptr ? memory->parent : memory);
  const absl::StatusOr<Frame> theirs = Frame::From(slot != nullptr ? slot->set() : TensorSet()),
                              ours = Frame::From(set);
  return theirs.ok() && ours.ok() && theirs->id() == ours->id();
}

}  // namespace

absl::StatusOr<std::vector<Tensor>> ReadTensorMetas(GstBuffer* buffer, const TensorSet& beside) {
  std::vector<Tensor> tensors;
  gpointer state = nullptr;
  while (const GstMeta* const meta =
             gst_buffer_iterate_meta_filtered(buffer, &state, GST_TENSOR_META_API_TYPE)) {
    const auto& list = *reinterpret_cast<const GstTensorMeta*>(meta);
    for (const GstTensor* tensor : absl::MakeSpan(list.tensors, list.num_tensors)) {
      if (IsOf(*tensor, beside)) continue;
      TB_ASSIGN_OR_RETURN(tensors.emplace_back(), Wrap(*tensor));
    }
  }
  return tensors;
}

absl::Status AddTensorMeta(GstBuffer* buffer, const std::shared_ptr<Slot>& slot) {
  const TensorSet set = slot->set();
  std::vector<std::unique_ptr<GstTensor, decltype(&gst_tensor_free)>> made;
  for (size_t index = PlanesOf(set.layout()).size(); index < set.size(); ++index) {
    TB_ASSIGN_OR_RETURN(const Tensor tensor, set.tensor(index));
    const auto* const type = std::ranges::find(kTypes, tensor.dtype(), &TypePair::ours);
    if (type == std::end(kTypes) || !tensor.is_contiguous() || tensor.rank() == 0 ||
        tensor.element_count() == 0)
      continue;
    TB_ASSIGN_OR_RETURN(const GQuark id, Intern(tensor.name()));
    TB_ASSIGN_OR_RETURN(GstMemory* const memory,
                        WrapBuffer(slot, set.layout().tensors()[index].buffer));
    gst_memory_resize(memory, static_cast<gssize>(tensor.offset()), tensor.byte_size());
    GstBuffer* const data = gst_buffer_new();
    gst_buffer_append_memory(data, memory);
    std::vector<gsize> dims(tensor.shape().begin(), tensor.shape().end());
    made.emplace_back(gst_tensor_new_simple(id, type->theirs, data, GST_TENSOR_DIM_ORDER_ROW_MAJOR,
                                            dims.size(), dims.data()),
                      gst_tensor_free);
  }
  if (made.empty()) return absl::OkStatus();
  GstTensor** const list = g_new(GstTensor*, made.size());
  std::ranges::transform(made, list, [](auto& tensor) { return tensor.release(); });
  gst_tensor_meta_set(gst_buffer_add_tensor_meta(buffer), static_cast<guint>(made.size()), list);
  return absl::OkStatus();
}

}  // namespace tensorbroker::gst
