// What a tensor or a set is.

#include <string_view>

#include "client/c/call.h"
#include "client/c/enums.h"
#include "client/c/handles.h"

namespace c = tensorbroker::c;

namespace {

tensorbroker::ImageTag ImageOf(const tb_tensorset& set) {
  return set.get().layout().image().value_or(tensorbroker::ImageTag());
}

}  // namespace

void tb_tensor_free(tb_tensor* tensor) { delete tensor; }

tb_dtype tb_tensor_dtype(const tb_tensor* tensor) {
  TB_REQUIRE_OR(tensor, TB_DTYPE_UNKNOWN);
  return c::FromDType(tensor->value->dtype());
}

size_t tb_tensor_rank(const tb_tensor* tensor) {
  TB_REQUIRE_OR(tensor, 0);
  return tensor->value->rank();
}

const int64_t* tb_tensor_shape(const tb_tensor* tensor) {
  TB_REQUIRE_OR(tensor, nullptr);
  return tensor->value->shape().data();
}

const int64_t* tb_tensor_strides(const tb_tensor* tensor) {
  TB_REQUIRE_OR(tensor, nullptr);
  return tensor->value->strides().data();
}

const char* tb_tensor_name(const tb_tensor* tensor) {
  TB_REQUIRE_OR(tensor, nullptr);
  return tensor->value->name().c_str();
}

uint64_t tb_tensor_byte_size(const tb_tensor* tensor) {
  TB_REQUIRE_OR(tensor, 0);
  return tensor->value->byte_size();
}

uint64_t tb_tensor_generation(const tb_tensor* tensor) {
  TB_REQUIRE_OR(tensor, 0);
  return tensor->value->generation();
}

bool tb_tensor_is_writable(const tb_tensor* tensor) {
  TB_REQUIRE_OR(tensor, false);
  return tensor->value->writable();
}

bool tb_tensor_is_contiguous(const tb_tensor* tensor) {
  TB_REQUIRE_OR(tensor, false);
  return tensor->value->is_contiguous();
}

bool tb_tensor_is_tiled(const tb_tensor* tensor) {
  TB_REQUIRE_OR(tensor, false);
  return tensor->value->is_tiled();
}

tb_status tb_tensor_memory(const tb_tensor* tensor, char** out) {
  TB_REQUIRE_OUT(out);
  TB_REQUIRE(tensor);
  return c::Run([&] { *out = c::NewString(tensor->value->memory()); });
}

void tb_tensorset_free(tb_tensorset* set) { delete set; }

size_t tb_tensorset_tensor_count(const tb_tensorset* set) {
  TB_REQUIRE_OR(set, 0);
  return set->get().size();
}

size_t tb_tensorset_buffer_count(const tb_tensorset* set) {
  TB_REQUIRE_OR(set, 0);
  return set->get().layout().buffers().size();
}

uint64_t tb_tensorset_generation(const tb_tensorset* set) {
  TB_REQUIRE_OR(set, 0);
  return set->get().generation();
}

bool tb_tensorset_is_writable(const tb_tensorset* set) {
  TB_REQUIRE_OR(set, false);
  return set->get().writable();
}

tb_pixel_format tb_tensorset_pixel_format(const tb_tensorset* set) {
  TB_REQUIRE_OR(set, TB_PIXEL_FORMAT_NONE);
  return c::FromPixelFormat(ImageOf(*set).format);
}

uint64_t tb_tensorset_drm_modifier(const tb_tensorset* set) {
  TB_REQUIRE_OR(set, 0);
  return tensorbroker::DrmModifier(set->get().layout());
}

int64_t tb_tensorset_image_width(const tb_tensorset* set) {
  TB_REQUIRE_OR(set, 0);
  return ImageOf(*set).width;
}

int64_t tb_tensorset_image_height(const tb_tensorset* set) {
  TB_REQUIRE_OR(set, 0);
  return ImageOf(*set).height;
}

tb_status tb_tensorset_tensor(const tb_tensorset* set, size_t index, tb_tensor** out) {
  TB_REQUIRE_OUT(out);
  TB_REQUIRE(set);
  return c::GiveHandle(out, [&] { return set->get().tensor(index); });
}

const char* tb_tensorset_metadata(const tb_tensorset* set, const char* key) {
  TB_REQUIRE_OR(set, nullptr);
  TB_REQUIRE_OR(key, nullptr);
  const auto& metadata = set->get().layout().spec().metadata;
  const auto found = metadata.find(std::string_view(key));
  return found == metadata.end() ? nullptr : found->second.c_str();
}

tb_status tb_tensorset_find_tensor(const tb_tensorset* set, const char* name, tb_tensor** out) {
  TB_REQUIRE_OUT(out);
  TB_REQUIRE(set);
  TB_REQUIRE(name);
  return c::GiveHandle(out, [&] { return set->get().tensor(std::string_view(name)); });
}
