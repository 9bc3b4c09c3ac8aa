// Runs an ONNX model on each frame of "input", and forwards it on "outputs" with the model's
// outputs beside it, each under its own name. ONNX Runtime reads and writes shared memory, with no
// copy.

#include <onnxruntime_cxx_api.h>

#include <algorithm>
#include <string>
#include <vector>

#include "stage.h"

namespace tb = tensorbroker;
using examples::OrExit;

using TypePair = std::pair<tb::DType, ONNXTensorElementDataType>;
constexpr TypePair kTypes[] = {{tb::DType::kFloat32, ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT},
                               {tb::DType::kFloat16, ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT16},
                               {tb::DType::kFloat64, ONNX_TENSOR_ELEMENT_DATA_TYPE_DOUBLE},
                               {tb::DType::kInt8, ONNX_TENSOR_ELEMENT_DATA_TYPE_INT8},
                               {tb::DType::kUint8, ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT8},
                               {tb::DType::kInt32, ONNX_TENSOR_ELEMENT_DATA_TYPE_INT32},
                               {tb::DType::kInt64, ONNX_TENSOR_ELEMENT_DATA_TYPE_INT64},
                               {tb::DType::kBool, ONNX_TENSOR_ELEMENT_DATA_TYPE_BOOL}};

// Converts between tensorbroker's types and ONNX's. `from` and `to` select the columns of kTypes.
auto ConvertType(auto value, auto from, auto to) {
  const auto* const found = std::ranges::find(kTypes, value, from);
  if (found == std::end(kTypes)) {
    OrExit(absl::UnimplementedError("a tensor has a type that this example's table lacks"));
  }
  return (*found).*to;
}

tb::LayoutSpec OutputLayout(const Ort::Session& session) {
  tb::LayoutSpec layout;
  for (const std::string& name : session.GetOutputNames()) {
    const Ort::TypeInfo type = session.GetOutputTypeInfo(layout.tensors.size());
    const auto info = type.GetTensorTypeAndShapeInfo();
    std::vector<int64_t> shape = info.GetShape();
    if (!shape.empty() && shape[0] < 0) shape[0] = 1;  // A variable batch size becomes 1.
    if (std::ranges::count(shape, -1) != 0) {
      OrExit(absl::InvalidArgumentError("output " + name +
                                        " has no fixed shape; export the model with fixed sizes"));
    }
    layout.tensors.push_back(
        {.dtype = ConvertType(info.GetElementType(), &TypePair::second, &TypePair::first),
         .shape = shape,
         .name = name});
  }
  return layout;
}

// An ONNX tensor over the mapping's memory, with no copy. The mapping must outlive it.
Ort::Value AsValue(const tb::TensorMapping& mapping) {
  return Ort::Value::CreateTensor(
      Ort::MemoryInfo::CreateCpu(OrtDeviceAllocator, OrtMemTypeDefault), mapping.data(),
      mapping.size(), mapping.shape().data(), mapping.shape().size(),
      ConvertType(mapping.dtype(), &TypePair::first, &TypePair::second));
}

void Infer(Ort::Session& session, const tb::Frame& frame, const tb::Loan& loan) {
  const tb::Tensor input = OrExit(frame.tensor("input"));
  if (!input.is_contiguous()) OrExit(absl::InvalidArgumentError("the input is not contiguous"));
  std::vector<tb::TensorMapping> mappings;
  Ort::IoBinding binding(session);
  mappings.push_back(OrExit(input.Map(tb::MapMode::kRead)));
  binding.BindInput(session.GetInputNames().at(0).c_str(), AsValue(mappings.back()));
  for (size_t i = 0; i < loan.size(); ++i) {
    const tb::Tensor output = OrExit(loan.tensor(i));
    mappings.push_back(OrExit(output.Map(tb::MapMode::kReadWrite)));
    binding.BindOutput(output.name().c_str(), AsValue(mappings.back()));
  }
  session.Run(Ort::RunOptions(), binding);
}

int main(int argc, char** argv) try {
  if (argc != 2) OrExit(absl::InvalidArgumentError("usage: pipeline_infer MODEL.onnx"));
  const Ort::Env environment;
  Ort::SessionOptions options;
  options.AddConfigEntry("session.intra_op.allow_spinning", "0");  // Other stages need the cores.
  Ort::Session session(environment, argv[1], options);
  examples::RunStage(
      "input", "outputs", OutputLayout(session),
      [&](const tb::Frame& frame, const tb::Loan& loan) { Infer(session, frame, loan); });
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
