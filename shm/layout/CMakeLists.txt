target_sources(tensorbroker_shm PRIVATE
  arithmetic.cc dtype.cc image.cc layout.cc patch.cc pixel_formats.cc quantization.cc validate_tensor.cc)
