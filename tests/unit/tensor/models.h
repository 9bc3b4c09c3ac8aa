// The packed outputs of two compiled models. The figures are from manifests in
// github.com/sima-neat/core (Apache-2.0); offsets and strides are derived from their sizes.

#ifndef TENSORBROKER_TESTS_UNIT_TENSOR_MODELS_H_
#define TENSORBROKER_TESTS_UNIT_TENSOR_MODELS_H_

#include <cstdint>

#include "tensorbroker/layout.h"

namespace tensorbroker::test {

// Gives each field that the manifests leave out a value of its own, so that a mix-up shows.
inline void AddOutput(LayoutSpec& model, TensorSpec output) {
  const auto index = static_cast<int32_t>(model.tensors.size());
  output.output_slot = 100 + index;
  output.logical_index = index;
  output.backend_output_index = 200 + index;
  output.tensor_index = 300 + index;
  output.backend_name = "backend/" + output.name;
  output.segment_name = "segment/" + output.name;
  output.name_id = 3 * index;
  output.backend_name_id = 3 * index + 1;
  output.segment_name_id = 3 * index + 2;
  model.name_table.insert(model.name_table.end(),
                          {output.name, output.backend_name, output.segment_name});
  model.segments.push_back({output.segment_name, output.offset, output.size, output.buffer});
  model.tensors.push_back(output);
}

inline LayoutSpec YoloV9cSeg() {
  struct Output {
    const char* name;
    int64_t side, channels;
    uint64_t offset, size;
    int64_t tile_rows;
    double divisor;
    int64_t zero_point;
  };
  constexpr Output kOutputs[] = {
      {"bbox_0", 80, 64, 0, 409600, 1, 14.843318939132626, -68},
      {"bbox_1", 40, 64, 409600, 102400, 1, 16.935463083989685, -66},
      {"bbox_2", 20, 64, 512000, 25600, 1, 19.315652491397252, -71},
      {"class_prob_0", 80, 80, 537600, 512000, 1, 414.59578398729116, -128},
      {"class_prob_1", 40, 80, 1049600, 128000, 1, 305.8529517598215, -128},
      {"class_prob_2", 20, 80, 1177600, 32000, 1, 278.978742697213, -128},
      {"mask_coeff_0", 80, 32, 1209600, 204800, 1, 76.06003699078347, 11},
      {"mask_coeff_1", 40, 32, 1414400, 51200, 1, 60.73789876890766, 22},
      {"mask_coeff_2", 20, 32, 1465600, 12800, 1, 59.11382941064095, 41},
      {"mask", 160, 32, 1478400, 819200, 2, 34.26449075893609, -118},
  };
  LayoutSpec model = {.buffers = {{.size = 2297600}}};
  for (const Output& o : kOutputs) {
    AddOutput(model, {.dtype = DType::kInt8,
                      .shape = {1, o.side, o.side, o.channels},
                      .offset = o.offset,
                      .size = o.size,
                      .name = o.name,
                      .axes = {Axis::kN, Axis::kH, Axis::kW, Axis::kC},
                      .quantization = Quantization::FromDivisor(o.divisor, o.zero_point),
                      .tiling = Tiling{"sima", {o.tile_rows, o.side, o.channels}, true}});
  }
  return model;
}

inline LayoutSpec EfficientSam3() {
  LayoutSpec model = {.buffers = {{.size = 3200}, {.size = 14745600}}};
  AddOutput(model, {.dtype = DType::kBfloat16,
                    .shape = {1, 200, 6},
                    .strides = {3200, 16, 2},
                    .offset = 0,
                    .size = 3200,
                    .name = "MLA_0_0",
                    .padding = {{}, {}, {.after = 2}}});
  AddOutput(model, {.dtype = DType::kBfloat16,
                    .shape = {1, 192, 192, 200},
                    .offset = 0,
                    .size = 14745600,
                    .buffer = 1,
                    .name = "MLA_0_1"});
  return model;
}

}  // namespace tensorbroker::test

#endif  // TENSORBROKER_TESTS_UNIT_TENSOR_MODELS_H_
