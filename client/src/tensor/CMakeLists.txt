target_sources(tensorbroker PRIVATE lazy_storage.cc mapping.cc tensor.cc tensor_set.cc)
