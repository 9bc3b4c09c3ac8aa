# Runs while installing: writes the service units for this prefix, and a config if there is none.

set(prefix "${CMAKE_INSTALL_PREFIX}")
# CPack stages a package for /usr in a folder of its own.
set(final_prefix "${prefix}")
if(prefix MATCHES "/_CPack_Packages/.*/usr$")
  set(final_prefix /usr)
endif()
# As GNUInstallDirs has it, /usr's config is in /etc.
set(etc etc)
if(final_prefix STREQUAL /usr)
  set(etc ../etc)
endif()
cmake_path(SET config NORMALIZE "${final_prefix}/${etc}/tensorbroker/tensorbrokerd.conf")
cmake_path(SET config_dir NORMALIZE "${prefix}/${etc}/tensorbroker")

cmake_path(GET config PARENT_PATH final_config_dir)

foreach(unit tensorbroker.service tensorbroker-bridge.service)
  configure_file("${source_dir}/systemd/${unit}.in" "${binary_dir}/${unit}" @ONLY)
  file(INSTALL "${binary_dir}/${unit}" DESTINATION "${prefix}/lib/systemd/system")
endforeach()
if(NOT EXISTS "$ENV{DESTDIR}${config_dir}/tensorbrokerd.conf")
  file(INSTALL "${source_dir}/tensorbrokerd.conf" DESTINATION "${config_dir}")
endif()
