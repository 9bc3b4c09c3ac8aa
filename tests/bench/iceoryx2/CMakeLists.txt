# Builds the iceoryx2 peer if a cargo that can is present, and sets `iceoryx2_peer` to its path.

find_program(TENSORBROKER_CARGO cargo HINTS $ENV{HOME}/.cargo/bin)
file(STRINGS Cargo.toml needed REGEX "^rust-version")
string(REGEX MATCH "[0-9.]+" needed "${needed}")
execute_process(COMMAND ${TENSORBROKER_CARGO} --version OUTPUT_VARIABLE found ERROR_QUIET)
string(REGEX MATCH "[0-9.]+" found "${found}")
if(NOT found OR found VERSION_LESS needed)
  message(WARNING "The benchmark leaves out iceoryx2, which needs cargo ${needed} or later.")
  return()
endif()

set(program ${CMAKE_CURRENT_BINARY_DIR}/release/iceoryx2_peer)
add_custom_command(OUTPUT ${program}
  COMMAND ${TENSORBROKER_CARGO} build --quiet --release --locked
          --target-dir ${CMAKE_CURRENT_BINARY_DIR}
  COMMAND ${CMAKE_COMMAND} -E touch_nocreate ${program}
  DEPENDS Cargo.toml Cargo.lock src/calls.rs src/main.rs src/pipeline.rs src/ports.rs src/turns.rs
  WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR})
add_custom_target(iceoryx2_peer DEPENDS ${program})
add_custom_target(iceoryx2_lint
  COMMAND ${TENSORBROKER_CARGO} fmt --check
  COMMAND ${TENSORBROKER_CARGO} clippy --quiet --locked --target-dir ${CMAKE_CURRENT_BINARY_DIR}
          -- --deny warnings
  WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR})
add_dependencies(tensorbroker_other_linters iceoryx2_lint)
set(iceoryx2_peer ${program} PARENT_SCOPE)
