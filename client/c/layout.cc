// Building and encoding a layout.

#include <string>
#include <utility>

#include "client/c/call.h"
#include "client/c/enums.h"
#include "client/c/handles.h"
#include "tensorbroker/serialize.h"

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

tb_status tb_layout_serialize(const tb_layout* layout, void* bytes, size_t capacity, size_t* size) {
  TB_REQUIRE(layout);
  TB_REQUIRE_ARRAY(bytes, capacity);
  TB_REQUIRE(size);
  return c::Run([&] {
    const absl::StatusOr<tensorbroker::Layout> checked =
        tensorbroker::Layout::Create(layout->value);
    if (!checked.ok()) return checked.status();
    const std::string serialized = tensorbroker::SerializeLayout(*checked);
    *size = serialized.size();
    if (capacity >= *size) serialized.copy(static_cast<char*>(bytes), *size);
    return absl::OkStatus();
  });
}

tb_status tb_layout_deserialize(const void* bytes, size_t size, tb_layout** out) {
  TB_REQUIRE_OUT(out);
  TB_REQUIRE_ARRAY(bytes, size);
  return c::Run([&] {
    const auto layout = tensorbroker::DeserializeLayout({static_cast<const char*>(bytes), size});
    if (layout.ok()) *out = new tb_layout{layout->spec()};
    return layout.status();
  });
}

tb_status tb_tensorset_layout(const tb_tensorset* set, tb_layout** out) {
  TB_REQUIRE_OUT(out);
  TB_REQUIRE(set);
  return c::Run([&] { *out = new tb_layout{set->get().layout().spec()}; });
}
