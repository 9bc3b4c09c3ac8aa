# Sanitizers and the fuzzers' coverage, for every target. CMakePresets.json turns them on.

if(TENSORBROKER_SANITIZE)
  if(TENSORBROKER_BENCH)
    message(FATAL_ERROR "The benchmark replaces malloc, as sanitizers do. Build it without them.")
  endif()
  add_compile_options(-fsanitize=${TENSORBROKER_SANITIZE} -fno-sanitize-recover=all
                      -fno-omit-frame-pointer)
  add_link_options(-fsanitize=${TENSORBROKER_SANITIZE})
  if(TENSORBROKER_SANITIZE MATCHES undefined)
    # This check opens a pipe, so it reports falsely in the tests that use up every descriptor.
    add_compile_options(-fno-sanitize=vptr)
  endif()
  # An index past the end of a vector or a span can still be inside the allocation.
  add_compile_definitions(_GLIBCXX_ASSERTIONS)
endif()

if(TENSORBROKER_FUZZ)
  # Only the cheap part of -fsanitize=fuzzer-no-link, since the tests run in the same build.
  add_compile_options(-fsanitize-coverage=inline-8bit-counters,pc-table)
endif()
