target_sources(tensorbroker_shm PRIVATE
  agreement.cc arithmetic.cc dtype.cc image.cc layout.cc overlap.cc patch.cc pixel_formats.cc
  quantization.cc validate_tensor.cc)
