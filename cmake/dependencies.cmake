# The libraries that the daemon, tbctl and libtensorbroker need.

find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)
find_package(Boost 1.74 CONFIG REQUIRED)
find_package(absl CONFIG REQUIRED)
pkg_check_modules(nghttp2 REQUIRED IMPORTED_TARGET GLOBAL libnghttp2)
# The archive, since the shared library would bring libjpeg into every client.
find_library(TENSORBROKER_YUV_ARCHIVE libyuv.a REQUIRED)

# A current Protobuf has a config of its own, which gRPC's loads. Debian's has none.
find_package(Protobuf CONFIG QUIET)
if(NOT Protobuf_FOUND)
  find_package(Protobuf MODULE REQUIRED)
endif()

# Debian 11's and Ubuntu 22.04's gRPC has no config.
find_package(gRPC CONFIG QUIET)
if(NOT gRPC_FOUND)
  pkg_check_modules(grpc REQUIRED IMPORTED_TARGET GLOBAL grpc++ grpc)
  add_library(gRPC::grpc++ ALIAS PkgConfig::grpc)
  add_library(gRPC::grpc++_reflection INTERFACE IMPORTED GLOBAL)
  target_link_libraries(gRPC::grpc++_reflection INTERFACE grpc++_reflection PkgConfig::grpc)
endif()

find_program(TENSORBROKER_PROTOC protoc REQUIRED)
find_program(TENSORBROKER_GRPC_PLUGIN grpc_cpp_plugin REQUIRED)
