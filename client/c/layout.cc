// Building a layout.

#include <utility>

#include "client/c/call.h"
#include "client/c/enums.h"
#include "client/c/handles.h"

namespace c = tensorbroker::c;

tb_status tb_layout_create(tb_layout** out) {
  TB_REQUIRE_OUT(out);
  return c::Run([&] { *out = new tb_layout; });
}

uint32_t tb_pixel_format_drm_fourcc(tb_pixel_format format) {
  return tensorbroker::DrmFourcc(static_cast<tensorbroker::PixelFormat>(format));
}

tb_status tb_layout_create_image(tb_pixel_format format, int64_t width, int64_t height,
                                 const tb_image_options* options, tb_layout** out) {
  TB_REQUIRE_OUT(out);
  TB_REQUIRE_THAT(c::ToPixelFormat(format), format, "a TB_PIXEL_FORMAT_ other than NONE");
  return c::Run([&] {
    tensorbroker::LayoutSpec spec = tensorbroker::ImageLayout(*c::ToPixelFormat(format), width,
                                                              height, c::ValueOrDefault(options));
    if (!spec.error.ok()) return spec.error;
    *out = new tb_layout{std::move(spec)};
    return absl::OkStatus();
  });
}

void tb_layout_free(tb_layout* layout) { delete layout; }

tb_status tb_layout_add_tensor(tb_layout* layout, const char* name, tb_dtype dtype,
                               const int64_t* shape, size_t rank) {
  return tb_layout_add_tensor_at(layout, name, dtype, shape, rank, nullptr, 0, TB_NEXT_OFFSET);
}

tb_status tb_layout_add_tensor_at(tb_layout* layout, const char* name, tb_dtype dtype,
                                  const int64_t* shape, size_t rank, const int64_t* strides,
                                  size_t buffer, uint64_t offset) {
  static_assert(TB_NEXT_OFFSET == tensorbroker::kNextOffset);
  TB_REQUIRE(layout);
  TB_REQUIRE_DTYPE(dtype);
  TB_REQUIRE_ARRAY(shape, rank);
  TB_REQUIRE_THAT(rank <= tensorbroker::kMaxRank, rank, "at most 8");
  return c::Run([&] {
    tensorbroker::TensorSpec spec = {.dtype = *c::ToDType(dtype),
                                     .shape = {shape, shape + rank},
                                     .offset = offset,
                                     .buffer = buffer};
    if (name != nullptr) spec.name = name;
    if (strides != nullptr) spec.strides.assign(strides, strides + rank);
    layout->value.tensors.push_back(std::move(spec));
  });
}

tb_status tb_layout_set_metadata(tb_layout* layout, const char* key, const char* value) {
  TB_REQUIRE(layout);
  TB_REQUIRE(key);
  TB_REQUIRE(value);
  return c::Run([&] { layout->value.metadata[key] = value; });
}
