// A frame's metadata, to and from the named tuples of _types.py.

#include <cmath>

#include "client/python/src/arguments.h"

namespace tensorbroker::python {
namespace {

// A whole number stays an int, which can index an array.
nb::object FromPixels(double pixels) {
  constexpr double kMostExact = 1ULL << 53;
  if (pixels == std::floor(pixels) && std::abs(pixels) < kMostExact)
    return nb::int_(static_cast<int64_t>(pixels));
  return nb::float_(pixels);
}

nb::object FromRectangle(const Rectangle& box) {
  return DataClass("Rectangle")(FromPixels(box.x), FromPixels(box.y), FromPixels(box.width),
                                FromPixels(box.height));
}

bool AddSource(nb::handle source, Sources& sources) {
  if (nb::isinstance<PyFrame>(source)) {
    const auto& frame = nb::cast<const PyFrame&>(source);  // It may be closed.
    if (!sources.timestamp_ns) sources.timestamp_ns = frame.timestamp_ns;
    sources.Add(frame.id);
    return true;
  }
  std::pair<uint64_t, uint64_t> id;
  if (!nb::try_cast(source, id)) return false;
  sources.Add(FrameId{id.first, id.second});
  return true;
}

}  // namespace

Sources ToSources(nb::handle source) {
  Sources sources;
  if (source.is_none() || AddSource(source, sources)) return sources;
  const auto refuse = [source] {
    RaiseBadArgument("source", "None, a Frame, a FrameId, or a list of those", source);
  };
  if (!nb::isinstance<nb::list>(source) && !nb::isinstance<nb::tuple>(source)) refuse();
  for (const nb::handle each : source) {
    if (sources.others.size() < kMaxSources && !AddSource(each, sources)) refuse();
  }
  return sources;
}

Rectangle ToRectangle(nb::handle box, const char* name) {
  std::vector<double> sides;
  if (!nb::try_cast(box, sides) || sides.size() != 4) {
    Raise(PyExc_ValueError,
          absl::StrCat(name, " is x, y, width and height, and not ", nb::repr(box).c_str()));
  }
  return {sides[0], sides[1], sides[2], sides[3]};
}

FrameMetadata ToMetadata(nb::handle metadata) {
  if (!nb::hasattr(metadata, "regions")) RaiseBadArgument("metadata", "a FrameMetadata", metadata);
  FrameMetadata result;
  if (const nb::object crop = FieldOf(metadata, "crop"); !crop.is_none())
    result.crop = ToRectangle(crop, "crop");
  for (const nb::handle from : metadata.attr("regions")) {
    RegionOfInterest& region = result.regions.emplace_back();
    region.box = ToRectangle(FieldOf(from, "box"), "box");
    ReadField(from, "label", region.label);
    ReadField(from, "id", region.id);
    ReadField(from, "parent_id", region.parent_id);
    ReadField(from, "params", region.params);
    ReadField(from, "score", region.score);
    ReadField(from, "class_id", region.class_id);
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
    regions.append(DataClass("RegionOfInterest")(
        region.label, FromRectangle(region.box), region.id, region.parent_id,
        nb::tuple(nb::cast(region.params)), region.score, region.class_id));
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
