// The CPU's access to a tensor's bytes.

#include "client/c/call.h"
#include "client/c/enums.h"
#include "client/c/handles.h"
#include "shm/status_macros.h"
#include "tensorbroker/colour.h"

namespace c = tensorbroker::c;

tb_status tb_tensor_map(const tb_tensor* tensor, tb_map_mode mode, tb_mapping** out) {
  TB_REQUIRE_OUT(out);
  TB_REQUIRE(tensor);
  TB_REQUIRE_MAP_MODE(mode);
  return c::GiveHandle(out, [&] { return tensor->value->Map(*c::ToMapMode(mode)); });
}

tb_status tb_tensorset_map(const tb_tensorset* set, size_t buffer, tb_map_mode mode,
                           tb_mapping** out) {
  TB_REQUIRE_OUT(out);
  TB_REQUIRE(set);
  TB_REQUIRE_MAP_MODE(mode);
  return c::GiveHandle(out, [&] { return set->get().MapBuffer(buffer, *c::ToMapMode(mode)); });
}

tb_status tb_tensor_map_copy_on_write(const tb_tensor* tensor, tb_mapping** out) {
  TB_REQUIRE_OUT(out);
  TB_REQUIRE(tensor);
  return c::GiveHandle(out, [&] { return tensor->value->MapCopyOnWrite(); });
}

tb_status tb_tensorset_convert_colour(const tb_tensorset* picture, tb_pixel_format order,
                                      void* pixels, size_t size) {
  TB_REQUIRE(picture);
  TB_REQUIRE(pixels);
  const bool known = order == TB_PIXEL_FORMAT_RGB || order == TB_PIXEL_FORMAT_BGR;
  TB_REQUIRE_THAT(known, order, "TB_PIXEL_FORMAT_RGB or _BGR");
  return c::Run([&]() -> absl::Status {
    const auto image = picture->get().layout().image().value_or(tensorbroker::ImageTag());
    TB_ASSIGN_OR_RETURN(
        const tensorbroker::Tensor target,
        tensorbroker::Tensor::Wrap({tensorbroker::DType::kUint8, {image.height, image.width, 3}},
                                   {.data = pixels, .size = size}));
    return ConvertColour(picture->get(), static_cast<tensorbroker::PixelFormat>(order), target);
  });
}

void* tb_mapping_data(const tb_mapping* mapping) {
  TB_REQUIRE_OR(mapping, nullptr);
  return mapping->value->data();
}

size_t tb_mapping_size(const tb_mapping* mapping) {
  TB_REQUIRE_OR(mapping, 0);
  return mapping->value->size();
}

tb_status tb_mapping_unmap(tb_mapping* mapping) {
  TB_REQUIRE(mapping);
  return c::Run([&] { return mapping->value->Unmap(); });
}

void tb_mapping_free(tb_mapping* mapping) { delete mapping; }
