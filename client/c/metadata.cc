// A frame's metadata.

#include "client/c/call.h"
#include "client/c/handles.h"

namespace c = tensorbroker::c;

// Each declares `found`, the region that the function's arguments name, or returns.
#define TB_REQUIRE_REGION_OR(otherwise)                             \
  TB_REQUIRE_OR(metadata, otherwise);                               \
  TB_REQUIRE_INDEX_OR(region, metadata->value->regions, otherwise); \
  auto& found = metadata->value->regions[region]
#define TB_REQUIRE_REGION() TB_REQUIRE_REGION_OR(TB_INVALID_ARGUMENT)

namespace {

bool GiveBox(const tensorbroker::Rectangle& box, double* x, double* y, double* width,
             double* height) {
  c::Give(x, box.x);
  c::Give(y, box.y);
  c::Give(width, box.width);
  c::Give(height, box.height);
  return true;
}

template <typename Value>
bool GiveIfSet(Value* out, const std::optional<Value>& value) {
  if (value) c::Give(out, *value);
  return value.has_value();
}

}  // namespace

tb_status tb_metadata_create(tb_metadata** out) {
  TB_REQUIRE_OUT(out);
  return c::Run([&] { *out = new tb_metadata; });
}

void tb_metadata_free(tb_metadata* metadata) { delete metadata; }

tb_status tb_metadata_add_region(tb_metadata* metadata, const char* label, double x, double y,
                                 double width, double height) {
  TB_REQUIRE(metadata);
  TB_REQUIRE(label);
  return c::Run([&] { metadata->value->regions.push_back({label, {x, y, width, height}}); });
}

tb_status tb_metadata_set_region_score(tb_metadata* metadata, size_t region, double score) {
  TB_REQUIRE_REGION();
  found.score = score;
  return TB_OK;
}

tb_status tb_metadata_set_region_class_id(tb_metadata* metadata, size_t region, int32_t class_id) {
  TB_REQUIRE_REGION();
  found.class_id = class_id;
  return TB_OK;
}

tb_status tb_metadata_set_region_ids(tb_metadata* metadata, size_t region, int32_t id,
                                     int32_t parent_id) {
  TB_REQUIRE_REGION();
  found.id = id;
  found.parent_id = parent_id;
  return TB_OK;
}

tb_status tb_metadata_add_region_param(tb_metadata* metadata, size_t region, const char* text) {
  TB_REQUIRE_REGION();
  TB_REQUIRE(text);
  return c::Run([&] { found.params.emplace_back(text); });
}

size_t tb_metadata_region_count(const tb_metadata* metadata) {
  TB_REQUIRE_OR(metadata, 0);
  return metadata->value->regions.size();
}

const char* tb_metadata_region_label(const tb_metadata* metadata, size_t region) {
  TB_REQUIRE_REGION_OR(nullptr);
  return found.label.c_str();
}

bool tb_metadata_region_box(const tb_metadata* metadata, size_t region, double* x, double* y,
                            double* width, double* height) {
  TB_REQUIRE_REGION_OR(false);
  return GiveBox(found.box, x, y, width, height);
}

bool tb_metadata_region_score(const tb_metadata* metadata, size_t region, double* score) {
  TB_REQUIRE_REGION_OR(false);
  return GiveIfSet(score, found.score);
}

bool tb_metadata_region_class_id(const tb_metadata* metadata, size_t region, int32_t* class_id) {
  TB_REQUIRE_REGION_OR(false);
  return GiveIfSet(class_id, found.class_id);
}

int32_t tb_metadata_region_id(const tb_metadata* metadata, size_t region) {
  TB_REQUIRE_REGION_OR(0);
  return found.id;
}

int32_t tb_metadata_region_parent_id(const tb_metadata* metadata, size_t region) {
  TB_REQUIRE_REGION_OR(0);
  return found.parent_id;
}

size_t tb_metadata_region_param_count(const tb_metadata* metadata, size_t region) {
  TB_REQUIRE_REGION_OR(0);
  return found.params.size();
}

const char* tb_metadata_region_param(const tb_metadata* metadata, size_t region, size_t index) {
  TB_REQUIRE_REGION_OR(nullptr);
  TB_REQUIRE_INDEX_OR(index, found.params, nullptr);
  return found.params[index].c_str();
}

tb_status tb_metadata_set_crop(tb_metadata* metadata, double x, double y, double width,
                               double height) {
  TB_REQUIRE(metadata);
  metadata->value->crop = {x, y, width, height};
  return TB_OK;
}

bool tb_metadata_crop(const tb_metadata* metadata, double* x, double* y, double* width,
                      double* height) {
  TB_REQUIRE_OR(metadata, false);
  return metadata->value->crop && GiveBox(*metadata->value->crop, x, y, width, height);
}

tb_status tb_metadata_add_timestamp(tb_metadata* metadata, const char* clock, uint64_t timestamp_ns,
                                    uint64_t duration_ns) {
  TB_REQUIRE(metadata);
  TB_REQUIRE(clock);
  const auto duration = duration_ns != TB_NO_DURATION ? std::optional(duration_ns) : std::nullopt;
  return c::Run([&] { metadata->value->timestamps.push_back({clock, timestamp_ns, duration}); });
}

size_t tb_metadata_timestamp_count(const tb_metadata* metadata) {
  TB_REQUIRE_OR(metadata, 0);
  return metadata->value->timestamps.size();
}

const char* tb_metadata_timestamp(const tb_metadata* metadata, size_t index, uint64_t* timestamp_ns,
                                  uint64_t* duration_ns) {
  TB_REQUIRE_OR(metadata, nullptr);
  TB_REQUIRE_INDEX_OR(index, metadata->value->timestamps, nullptr);
  const tensorbroker::ReferenceTimestamp& found = metadata->value->timestamps[index];
  c::Give(timestamp_ns, found.timestamp_ns);
  c::Give(duration_ns, found.duration_ns.value_or(TB_NO_DURATION));
  return found.clock.c_str();
}
