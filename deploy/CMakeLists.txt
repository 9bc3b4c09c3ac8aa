# What `cmake --install` delivers. Each of these components is also a package; see packages.cmake.
# The component "core" is all of them together, and each integration installs itself.
set(components service library c_library development)

include(CMakePackageConfigHelpers)

set(CMAKE_INSTALL_DEFAULT_COMPONENT_NAME service)
file(RELATIVE_PATH bin_to_lib /${CMAKE_INSTALL_BINDIR} /${CMAKE_INSTALL_LIBDIR})
if(SKBUILD)
  set(bin_to_lib ..)
endif()
set_target_properties(tbctl PROPERTIES INSTALL_RPATH $ORIGIN/${bin_to_lib})
install(TARGETS tensorbrokerd tbctl)
install(DIRECTORY ../proto/tensorbroker DESTINATION ${CMAKE_INSTALL_DATADIR}/tensorbroker/proto)
install(DIRECTORY ../docs/ TYPE DOC)
install(FILES ../CHANGELOG.md TYPE DOC)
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
install(FILES prometheus/alerts.yml systemd/gpu.conf tensorbrokerd.conf
        DESTINATION ${CMAKE_INSTALL_DATADIR}/tensorbroker)

set(CMAKE_INSTALL_DEFAULT_COMPONENT_NAME development)
install(DIRECTORY ../client/include/ ../client/c/include/ ../shm/include/
                  ${TENSORBROKER_GENERATED_HEADERS}/ TYPE INCLUDE)
file(RELATIVE_PATH pc_to_prefix /${CMAKE_INSTALL_LIBDIR}/pkgconfig /)

# install_library(TARGET NAME COMPONENT): with its files for find_package(NAME) and pkg-config.
function(install_library target name component)
  install(TARGETS ${target} EXPORT ${name}-targets
    LIBRARY COMPONENT ${component} NAMELINK_COMPONENT development
    INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
  set(folder ${CMAKE_INSTALL_LIBDIR}/cmake/${name})
  set(made ${CMAKE_CURRENT_BINARY_DIR}/${name})
  write_basic_package_version_file(${made}-config-version.cmake COMPATIBILITY AnyNewerVersion)
  install(EXPORT ${name}-targets NAMESPACE tensorbroker:: DESTINATION ${folder})
  install(FILES ${name}-config.cmake ${made}-config-version.cmake DESTINATION ${folder})
  configure_file(${name}.pc.in ${made}.pc @ONLY)
  install(FILES ${made}.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
endfunction()
install_library(tensorbroker tensorbroker library)
install_library(tensorbroker_c tensorbroker-c c_library)

foreach(component IN LISTS components)
  install(CODE "
    execute_process(COMMAND_ERROR_IS_FATAL ANY COMMAND \"${CMAKE_COMMAND}\" -DCOMPONENT=${component}
      \"-DCMAKE_INSTALL_PREFIX=\${CMAKE_INSTALL_PREFIX}\"
      \"-DCMAKE_INSTALL_DO_STRIP=\${CMAKE_INSTALL_DO_STRIP}\"
      -P \"${CMAKE_CURRENT_BINARY_DIR}/cmake_install.cmake\")"
    COMPONENT core EXCLUDE_FROM_ALL)
endforeach()

if(PROJECT_IS_TOP_LEVEL)
  include(packages.cmake)
endif()
