target_sources(tensorbroker_objects PRIVATE
  array_mapping.cc colour.cc copy.cc device_memory.cc dlpack.cc element.cc lazy_storage.cc
  mapping.cc print.cc
  process_storage.cc quantize.cc set_views.cc strided.cc tensor.cc tensor_set.cc view.cc
  view_storage.cc)

# At -O2, GCC vectorises only loops whose length it knows, and no comparison that could trap.
set_source_files_properties(quantize.cc TARGET_DIRECTORY tensorbroker_objects PROPERTIES
  COMPILE_OPTIONS "$<$<NOT:$<CONFIG:Debug>>:-O3>;-fno-trapping-math")
