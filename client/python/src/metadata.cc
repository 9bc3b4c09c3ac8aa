// A frame's metadata, to and from the named tuples of _types.py.

#include "client/python/src/arguments.h"

namespace tensorbroker::python {
namespace {

// From any sequence of four numbers.
std::optional<Rectangle> ReadRectangle(nb::handle from, const char* name) {
  std::optional<std::vector<uint32_t>> sides;
  ReadField(from, name, sides);
  if (!sides) return std::nullopt;
  if (sides->size() != 4) Raise(PyExc_ValueError, absl::StrCat(name, " is x, y, width and height"));
  return Rectangle{(*sides)[0], (*sides)[1], (*sides)[2], (*sides)[3]};
}

nb::object FromRectangle(const Rectangle& box) {
  return DataClass("Rectangle")(box.x, box.y, box.width, box.height);
}

}  // namespace

FrameMetadata ToMetadata(nb::handle metadata) {
  if (!nb::hasattr(metadata, "regions")) RaiseBadArgument("metadata", "a FrameMetadata", metadata);
  FrameMetadata result = {.crop = ReadRectangle(metadata, "crop")};
  for (const nb::handle from : metadata.attr("regions")) {
    RegionOfInterest& region = result.regions.emplace_back();
    region.box = ReadRectangle(from, "box").value_or(Rectangle());
    ReadField(from, "label", region.label);
    ReadField(from, "id", region.id);
    ReadField(from, "parent_id", region.parent_id);
    ReadField(from, "params", region.params);
  }
  for (const nb::handle from : metadata.attr("timestamps")) {
    ReferenceTimestamp& timestamp = result.timestamps.emplace_back();
    ReadField(from, "clock", timestamp.clock);
    ReadField(from, "timestamp_ns", timestamp.timestamp_ns);
    ReadField(from, "duration_ns", timestamp.duration_ns);
  }
  return result;
}

nb::object FromMetadata(const FrameMetadata& metadata) {
  nb::list regions;
  for (const RegionOfInterest& region : metadata.regions) {
    regions.append(DataClass("RegionOfInterest")(region.label, FromRectangle(region.box), region.id,
                                                 region.parent_id,
                                                 nb::tuple(nb::cast(region.params))));
  }
  nb::list timestamps;
  for (const ReferenceTimestamp& each : metadata.timestamps) {
    timestamps.append(
        DataClass("ReferenceTimestamp")(each.clock, each.timestamp_ns, each.duration_ns));
  }
  return DataClass("FrameMetadata")(
      nb::tuple(regions), metadata.crop ? FromRectangle(*metadata.crop) : nb::object(nb::none()),
      nb::tuple(timestamps));
}

}  // namespace tensorbroker::python
