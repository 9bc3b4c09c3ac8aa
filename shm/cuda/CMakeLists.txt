# It needs nothing to build: the driver is opened when CUDA is first used.
target_sources(tensorbroker_shm PRIVATE barrier.cc device.cc driver.cc memory.cc)
target_link_libraries(tensorbroker_shm PRIVATE ${CMAKE_DL_LIBS})
