// Layouts, and the dataclasses that describe them.

#include "client/python/src/binding.h"

namespace tensorbroker::python {
namespace {

using nb::literals::operator""_a;

TensorSpec ToSpec(const nb::handle& from) {
  TensorSpec spec = {.dtype = OrRaise(ParseDType(nb::cast<std::string>(from.attr("dtype"))))};
  ReadField(from, "shape", spec.shape);
  ReadField(from, "name", spec.name);
  ReadField(from, "strides", spec.strides);
  ReadField(from, "offset", spec.offset);
  ReadField(from, "buffer", spec.buffer);
  ReadField(from, "output_slot", spec.output_slot);
  ReadField(from, "scales", spec.quantization.scales);
  ReadField(from, "zero_points", spec.quantization.zero_points);
  ReadField(from, "scale_axis", spec.quantization.axis);
  return spec;
}

nb::object NoneIfUnset(int value) { return value < 0 ? nb::object(nb::none()) : nb::int_(value); }

void InitLayout(Layout* self, const nb::iterable& tensors) {
  LayoutSpec spec;
  for (const nb::handle tensor : tensors) spec.tensors.push_back(ToSpec(tensor));
  new (self) Layout(OrRaise(Layout::Create(std::move(spec))));
}

Layout LayoutOfImage(const std::string& format, int64_t width, int64_t height,
                     int64_t row_alignment, int64_t height_alignment, int64_t plane_alignment,
                     Flag buffer_per_plane) {
  return OrRaise(Layout::Create(ImageLayout(OrRaise(ParsePixelFormat(format)), width, height,
                                            {.row_alignment = row_alignment,
                                             .height_alignment = height_alignment,
                                             .plane_alignment = plane_alignment,
                                             .buffer_per_plane = buffer_per_plane})));
}

nb::object ImageOf(const Layout& layout) {
  const std::optional<ImageTag>& image = layout.image();
  if (!image) return nb::none();
  return DataClass("Image")(PixelFormatName(image->format), image->width, image->height);
}

nb::list SpecsOf(const Layout& layout) {
  nb::list specs;
  for (const TensorSpec& spec : layout.tensors()) specs.append(FromSpec(spec));
  return specs;
}

}  // namespace

nb::object DataClass(const char* name) {
  return nb::module_::import_("tensorbroker._types").attr(name);
}

nb::object FromSpec(const TensorSpec& spec) {
  return DataClass("TensorSpec")(spec.shape, DTypeName(spec.dtype), spec.name, spec.strides,
                                 spec.offset, spec.buffer, NoneIfUnset(spec.output_slot),
                                 spec.quantization.scales, spec.quantization.zero_points,
                                 NoneIfUnset(spec.quantization.axis));
}

Permissions ToPermissions(const std::optional<nb::object>& permissions) {
  Permissions result;
  if (!permissions) return result;
  ReadField(*permissions, "read_users", result.readers.users);
  ReadField(*permissions, "read_groups", result.readers.groups);
  ReadField(*permissions, "write_users", result.writers.users);
  ReadField(*permissions, "write_groups", result.writers.groups);
  return result;
}

void BindLayout(nb::module_& module) {
  nb::class_<Layout>(module, "Layout", "Which tensors lie where in one or several buffers.",
                     nb::is_weak_referenceable())
      .def("__init__", &InitLayout, "tensors"_a)
      .def_static("for_image", &LayoutOfImage, "format"_a, "width"_a, "height"_a, nb::kw_only(),
                  "row_alignment"_a = 1, "height_alignment"_a = 1, "plane_alignment"_a = 1,
                  "buffer_per_plane"_a.none() = false)
      .def_prop_ro("tensors", &SpecsOf)
      .def_prop_ro("image", &ImageOf)
      .def_prop_ro("drm_fourcc",
                   [](const Layout& layout) {
                     return layout.image() ? std::optional(DrmFourcc(layout.image()->format))
                                           : std::nullopt;
                   })
      .def_prop_ro("drm_modifier", &DrmModifier)
      .def_prop_ro("nbytes", &Layout::total_bytes)
      .def(
          "__eq__", [](const Layout& a, const Layout& b) { return a == b; }, nb::is_operator())
      .def("__repr__", [](const Layout& layout) { return "<Layout " + layout.ToString() + ">"; })
      .attr("__hash__") = nb::none();
}

}  // namespace tensorbroker::python
