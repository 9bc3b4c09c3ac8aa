// Layouts, and the dataclasses that describe them.

#include "tensorbroker/layout.h"

#include "client/python/src/arguments.h"
#include "tensorbroker/serialize.h"

namespace tensorbroker::python {
namespace {

TensorSpec ToSpec(const nb::handle& from) {
  TensorSpec spec = {.dtype = OrRaise(ParseDType(nb::cast<std::string>(FieldOf(from, "dtype"))))};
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

LayoutSpec ToLayoutSpec(nb::handle layout) {
  if (nb::isinstance<Layout>(layout)) return nb::cast<const Layout&>(layout).spec();
  const auto is_spec = [](nb::handle each) { return nb::hasattr(each, "scale_axis"); };
  if (is_spec(layout)) return LayoutOf(ToSpec(layout));
  const auto refuse = [layout] {
    RaiseBadArgument("layout", "a Layout, a TensorSpec(shape, dtype) or a list of TensorSpecs",
                     layout);
  };
  if (!nb::isinstance<nb::iterable>(layout)) refuse();
  LayoutSpec spec;
  for (const nb::handle tensor : layout) {
    if (!is_spec(tensor)) refuse();
    spec.tensors.push_back(ToSpec(tensor));
  }
  return spec;
}

void InitLayout(Layout* self, nb::handle tensors, nb::handle metadata) {
  LayoutSpec spec = ToLayoutSpec(tensors);
  if (!metadata.is_none()) {
    if (!nb::hasattr(metadata, "items")) RaiseBadArgument("metadata", "a dict of str", metadata);
    spec.metadata.clear();
    for (const nb::handle item : metadata.attr("items")()) {
      spec.metadata.insert(
          Argument<std::pair<std::string, std::string>>(item, "an item of metadata"));
    }
  }
  new (self) Layout(OrRaise(Layout::Create(std::move(spec))));
}

nb::dict MetadataOf(const Layout& layout) {
  nb::dict metadata;
  for (const auto& [key, value] : layout.spec().metadata) metadata[nb::cast(key)] = value;
  return metadata;
}

nb::bytes Serialize(const Layout& layout) {
  const std::string bytes = SerializeLayout(layout);
  return nb::bytes(bytes.data(), bytes.size());
}

Layout Deserialize(Any serialized) {
  return OrRaise(DeserializeLayout(Argument<std::string>(serialized, "serialized")));
}

nb::tuple Pickle(const Layout& layout) {
  return nb::make_tuple(nb::module_::import_("tensorbroker._layouts").attr("deserialize"),
                        nb::make_tuple(Serialize(layout)));
}

Layout LayoutOfImage(Any format, Any width, Any height, Any row_alignment, Any height_alignment,
                     Any plane_alignment, Any buffer_per_plane) {
  const ImageOptions options = {
      .row_alignment = Argument<int64_t>(row_alignment, "row_alignment"),
      .height_alignment = Argument<int64_t>(height_alignment, "height_alignment"),
      .plane_alignment = Argument<int64_t>(plane_alignment, "plane_alignment"),
      .buffer_per_plane = Argument<Flag>(buffer_per_plane, "buffer_per_plane")};
  return OrRaise(Layout::Create(ImageLayout(
      OrRaise(ParsePixelFormat(Argument<std::string>(format, "format"))),
      Argument<int64_t>(width, "width"), Argument<int64_t>(height, "height"), options)));
}

nb::object FromImage(const std::optional<ImageTag>& image) {
  if (!image) return nb::none();
  return DataClass("Image")(PixelFormatName(image->format), image->width, image->height);
}

nb::list PartsOf(const Layout& layout) {
  nb::list parts;
  for (const PartSpec& part : layout.parts())
    parts.append(DataClass("PartSpec")(part.tensors, FromImage(part.image), part.x, part.y));
  return parts;
}

nb::list SpecsOf(const Layout& layout) {
  nb::list specs;
  for (const TensorSpec& spec : layout.tensors()) specs.append(FromSpec(spec));
  return specs;
}

Layout Packed(const Layout& layout) {
  LayoutSpec packed = layout.spec();
  packed.buffers.clear();
  packed.segments.clear();
  for (TensorSpec& tensor : packed.tensors) {
    tensor = {.dtype = tensor.dtype,
              .shape = tensor.shape,
              .name = tensor.name,
              .axes = tensor.axes,
              .quantization = tensor.quantization};
  }
  return OrRaise(Layout::Create(std::move(packed)));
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

nb::object FieldOf(nb::handle from, const char* name) {
  if (!nb::hasattr(from, name))
    RaiseBadArgument("the value", absl::StrCat("one with the field ", name), from);
  return from.attr(name);
}

Layout ToLayout(nb::handle layout) {
  if (nb::isinstance<Layout>(layout)) return nb::cast<Layout>(layout);
  return OrRaise(Layout::Create(ToLayoutSpec(layout)));
}

Permissions ToPermissions(nb::handle permissions) {
  Permissions result;
  if (permissions.is_none()) return result;
  if (!nb::hasattr(permissions, "read_users"))
    RaiseBadArgument("permissions", "None or a Permissions", permissions);
  ReadField(permissions, "read_users", result.readers.users);
  ReadField(permissions, "read_groups", result.readers.groups);
  ReadField(permissions, "write_users", result.writers.users);
  ReadField(permissions, "write_groups", result.writers.groups);
  return result;
}

void BindLayout(nb::module_& module) {
  nb::class_<Layout> type(module, "Layout", nb::is_weak_referenceable());
  DefPublic(type, "__init__", &InitLayout, "tensors"_a, nb::kw_only(), "metadata"_a = nb::none());
  const auto def_for_image = [&type](const auto&... arguments) {
    type.def_static("for_image", &LayoutOfImage, arguments...)
        .def_static("for_image", Miscall::Of(type, "for_image", arguments...));
  };
  def_for_image("format"_a, "width"_a, "height"_a, nb::kw_only(), "row_alignment"_a = 1,
                "height_alignment"_a = 1, "plane_alignment"_a = 1, "buffer_per_plane"_a = false);
  DefPublic(type, "serialize", &Serialize);
  type.def_static("deserialize", &Deserialize, "serialized"_a)
      .def_static("deserialize", Miscall::Of(type, "deserialize", "serialized"_a));
  type.def("__reduce__", &Pickle)
      .def("_packed", &Packed)
      .def_prop_ro("tensors", &SpecsOf)
      .def_prop_ro("metadata", &MetadataOf)
      .def_prop_ro("image", [](const Layout& layout) { return FromImage(layout.image()); })
      .def_prop_ro("parts", &PartsOf)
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
