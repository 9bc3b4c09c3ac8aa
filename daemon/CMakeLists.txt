find_package(CLI11 CONFIG REQUIRED)
find_package(ZLIB REQUIRED)
pkg_check_modules(Systemd REQUIRED IMPORTED_TARGET libsystemd)

# All of the daemon but gRPC, so that unit tests can link it.
add_library(tensorbroker_daemon STATIC
  core.cc machine.cc sockets.cc config/config.cc config/config_text.cc
  io/acceptor.cc io/event_loop.cc io/exit_timer.cc io/exit_watch.cc io/log.cc io/signals.cc
  io/workers.cc
  ledger/access_rules.cc ledger/adoption.cc ledger/blocks.cc ledger/ledger.cc ledger/migration.cc
  ledger/pool_size.cc ledger/records.cc ledger/recovery.cc ledger/rights.cc ledger/sharing.cc
  ledger/forwarding.cc ledger/channels.cc ledger/services.cc ledger/streams.cc
  memory/allocators.cc memory/cuda_allocator.cc memory/gpu_helper.cc memory/gpu_jobs.cc
  memory/dma_buf_allocators.cc memory/headroom.cc memory/huge_pages.cc memory/imports.cc
  memory/memfd_allocator.cc memory/object_manager.cc memory/quota.cc memory/record_costs.cc
  memory/shortage.cc
  services/admin.cc services/answers.cc services/broker.cc services/broker_adoption.cc
  services/broker_services.cc services/broker_streams.cc services/forwarding.cc
  services/link.cc services/link_server.cc services/orders.cc services/pending_calls.cc
  services/refusals.cc services/reports.cc services/retired_clients.cc services/service_meter.cc
  services/service_report.cc services/stream_keeper.cc services/stream_report.cc services/watchers.cc
  state/fd_store.cc state/journal.cc state/object_store.cc)
target_link_libraries(tensorbroker_daemon PUBLIC
  tensorbroker_admin_proto tensorbroker_daemon_proto tensorbroker_proto
  absl::cord PkgConfig::Systemd ZLIB::ZLIB)
if(TARGET absl::log_sink_registry)  # Where Abseil has logging, gRPC and Protobuf may use it.
  target_link_libraries(tensorbroker_daemon PUBLIC
    absl::log_globals absl::log_initialize absl::log_sink absl::log_sink_registry)
endif()

add_executable(tensorbrokerd
  daemon.cc main.cc serve.cc io/library_logs.cc services/admin_server.cc
  services/broker_server.cc services/grpc_server.cc services/health.cc
  services/request_parser.cc)
set_source_files_properties(main.cc PROPERTIES COMPILE_OPTIONS -O0)  # CLI11 is slow to optimise.
target_link_libraries(tensorbrokerd PRIVATE
  tensorbroker_daemon tensorbroker_health_proto CLI11::CLI11 gRPC::grpc++_reflection)
