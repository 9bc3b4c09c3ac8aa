find_package(rapidcheck CONFIG REQUIRED)

tensorbroker_test(tensor_layout_test
  SOURCES agreement_test.cc layout_test.cc
  LIBRARIES tensorbroker_proto)
tensorbroker_test(tensor_test
  SOURCES memory_test.cc operations_test.cc property_test.cc values_test.cc
  LIBRARIES tensorbroker tensorbroker_shm rapidcheck)
tensorbroker_test(tensor_allocation_test
  SOURCES allocation_test.cc
  LIBRARIES tensorbroker)
