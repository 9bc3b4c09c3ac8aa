# Writes tensorbroker/internal/abseil_release.h, with which the public headers refuse another Abseil.

set(TENSORBROKER_GENERATED_HEADERS ${PROJECT_BINARY_DIR}/include)

# Sets the variable MACRO to what absl/base/HEADER defines it as, or else to its own name. The
# library is compiled with the result, so a wrong one fails the build.
function(tensorbroker_read_abseil_macro header macro)
  get_target_property(folders absl::base INTERFACE_INCLUDE_DIRECTORIES)
  string(REGEX REPLACE "\\$<BUILD_INTERFACE:([^>]*)>" "\\1" folders "${folders}")
  find_file(tensorbroker_abseil_header absl/base/${header} HINTS ${folders}
            NO_CMAKE_PATH NO_CMAKE_ENVIRONMENT_PATH NO_CMAKE_FIND_ROOT_PATH NO_CACHE REQUIRED)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${tensorbroker_abseil_header})
  file(READ ${tensorbroker_abseil_header} text)
  set(${macro} ${macro} PARENT_SCOPE)
  if(text MATCHES "\n#define ${macro} +([A-Za-z0-9_]+)")
    set(${macro} ${CMAKE_MATCH_1} PARENT_SCOPE)
  endif()
endfunction()

tensorbroker_read_abseil_macro(options.h ABSL_OPTION_INLINE_NAMESPACE_NAME)
tensorbroker_read_abseil_macro(config.h ABSL_LTS_RELEASE_VERSION)
configure_file(${CMAKE_CURRENT_LIST_DIR}/abseil_release.h.in
               ${TENSORBROKER_GENERATED_HEADERS}/tensorbroker/internal/abseil_release.h @ONLY)
