# The .deb files that `cpack` makes. A library's package is named for its SONAME and holds nothing
# else, so that programs of different releases each keep the library that they were built with.

set(CPACK_GENERATOR DEB)
set(CPACK_PACKAGE_CONTACT "The tensorbroker maintainers")
set(CPACK_OUTPUT_CONFIG_FILE ${PROJECT_BINARY_DIR}/CPackConfig.cmake)
set(CPACK_COMPONENTS_ALL ${components})
set(CPACK_DEB_COMPONENT_INSTALL ON)
set(CPACK_STRIP_FILES ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION libs)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS_PRIVATE_DIRS ${CMAKE_LIBRARY_OUTPUT_DIRECTORY})
set(CPACK_DEBIAN_PACKAGE_CONTROL_STRICT_PERMISSION ON)
set(scripts ${CMAKE_CURRENT_LIST_DIR}/debian)

set(library libtensorbroker${TENSORBROKER_SOVERSION})
set(CPACK_DEBIAN_LIBRARY_PACKAGE_NAME ${library})
set(CPACK_DEBIAN_LIBRARY_DESCRIPTION "The C++ library.")
set(CPACK_DEBIAN_LIBRARY_PACKAGE_CONTROL_EXTRA ${scripts}/triggers)

set(c_library libtensorbroker-c1)
set(CPACK_DEBIAN_C_LIBRARY_PACKAGE_NAME ${c_library})
set(CPACK_DEBIAN_C_LIBRARY_DESCRIPTION "The C library.")
set(CPACK_DEBIAN_C_LIBRARY_PACKAGE_CONTROL_EXTRA ${scripts}/triggers)

set(CPACK_DEBIAN_SERVICE_PACKAGE_NAME tensorbroker)
set(CPACK_DEBIAN_SERVICE_DESCRIPTION "The daemon as a systemd service, and tbctl.")
set(CPACK_DEBIAN_SERVICE_PACKAGE_SECTION misc)
set(CPACK_DEBIAN_SERVICE_PACKAGE_DEPENDS
    "acl, init-system-helpers, systemd, ${library} (>= ${PROJECT_VERSION})")
foreach(file conffiles postinst postrm prerm)
  list(APPEND CPACK_DEBIAN_SERVICE_PACKAGE_CONTROL_EXTRA ${scripts}/${file})
endforeach()

set(CPACK_DEBIAN_DEVELOPMENT_PACKAGE_NAME libtensorbroker-dev)
set(CPACK_DEBIAN_DEVELOPMENT_DESCRIPTION "The headers, for C and C++.")
set(CPACK_DEBIAN_DEVELOPMENT_PACKAGE_SECTION libdevel)
set(CPACK_DEBIAN_DEVELOPMENT_PACKAGE_DEPENDS
    "${library} (= ${PROJECT_VERSION}), ${c_library} (= ${PROJECT_VERSION})")
set(CPACK_DEBIAN_DEVELOPMENT_PACKAGE_RECOMMENDS libabsl-dev)  # C needs none.
# Release 0.1.0 was one package, which had the headers too.
set(CPACK_DEBIAN_DEVELOPMENT_PACKAGE_REPLACES "tensorbroker (<< 0.2.0)")
set(CPACK_DEBIAN_DEVELOPMENT_PACKAGE_BREAKS "tensorbroker (<< 0.2.0)")

include(CPack)
