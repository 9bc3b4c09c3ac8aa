# What `cmake --install` and `cpack` deliver. The component "core" is the daemon, tbctl, the
# library and its headers; each integration installs itself.
include(CMakePackageConfigHelpers)

file(RELATIVE_PATH bin_to_lib /${CMAKE_INSTALL_BINDIR} /${CMAKE_INSTALL_LIBDIR})
set_target_properties(tbctl PROPERTIES INSTALL_RPATH $ORIGIN/${bin_to_lib})
set(CMAKE_INSTALL_DEFAULT_COMPONENT_NAME core)

install(TARGETS tensorbrokerd tbctl)
install(TARGETS tensorbroker EXPORT tensorbroker-targets INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(DIRECTORY ../client/include/ ../shm/include/ TYPE INCLUDE)
install(DIRECTORY ../proto/tensorbroker DESTINATION ${CMAKE_INSTALL_DATADIR}/tensorbroker/proto)
install(DIRECTORY ../docs/ TYPE DOC)

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/tensorbroker)
write_basic_package_version_file(tensorbroker-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(EXPORT tensorbroker-targets NAMESPACE tensorbroker:: DESTINATION ${package_dir})
install(FILES tensorbroker-config.cmake ${CMAKE_CURRENT_BINARY_DIR}/tensorbroker-config-version.cmake
        DESTINATION ${package_dir})

file(RELATIVE_PATH pc_to_prefix /${CMAKE_INSTALL_LIBDIR}/pkgconfig /)
configure_file(tensorbroker.pc.in tensorbroker.pc @ONLY)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/tensorbroker.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)

# The unit names the daemon by its whole path, and the prefix is known only when installing.
install(CODE "
  set(bindir \"${CMAKE_INSTALL_BINDIR}\")
  set(docdir \"${CMAKE_INSTALL_DOCDIR}\")
  set(source_dir \"${CMAKE_CURRENT_SOURCE_DIR}\")
  set(binary_dir \"${CMAKE_CURRENT_BINARY_DIR}\")
  include(\"${CMAKE_CURRENT_SOURCE_DIR}/install-service.cmake\")")
install(FILES systemd/tensorbroker.socket systemd/tensorbroker-admin.socket
        DESTINATION lib/systemd/system)
install(FILES systemd/sysusers.conf DESTINATION lib/sysusers.d RENAME tensorbroker.conf)
install(FILES systemd/70-tensorbroker.rules DESTINATION lib/udev/rules.d)
install(FILES systemd/gpu.conf tensorbrokerd.conf DESTINATION ${CMAKE_INSTALL_DATADIR}/tensorbroker)

if(PROJECT_IS_TOP_LEVEL)
  set(CPACK_GENERATOR DEB)
  set(CPACK_PACKAGE_CONTACT "The tensorbroker maintainers")
  set(CPACK_INSTALL_CMAKE_PROJECTS "${PROJECT_BINARY_DIR};${PROJECT_NAME};core;/")
  set(CPACK_OUTPUT_CONFIG_FILE ${PROJECT_BINARY_DIR}/CPackConfig.cmake)
  set(CPACK_STRIP_FILES ON)
  set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
  set(CPACK_DEBIAN_PACKAGE_SECTION libs)
  set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
  set(CPACK_DEBIAN_PACKAGE_DEPENDS "acl, init-system-helpers, systemd")
  set(CPACK_DEBIAN_PACKAGE_SUGGESTS libabsl-dev)
  set(CPACK_DEBIAN_PACKAGE_CONTROL_STRICT_PERMISSION ON)
  foreach(file conffiles postinst postrm prerm)
    list(APPEND CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA ${CMAKE_CURRENT_SOURCE_DIR}/debian/${file})
  endforeach()
  include(CPack)
endif()
