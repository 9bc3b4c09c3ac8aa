find_package(OpenCL REQUIRED)

tensorbroker_integration(opencl
  SOURCES cl_tensor.cc device.cc imported_memory.cc importer.cc own_buffer.cc probe.cc
  LIBRARIES OpenCL::OpenCL)
target_compile_definitions(tensorbroker_opencl PRIVATE CL_USE_DEPRECATED_OPENCL_1_2_APIS)
