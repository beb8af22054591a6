# The kernel-facing half, which the benchmarks' do-nothing server shares. It knows no engine.
pmfuse_layer(fuse_session
  SOURCES session/options.cpp session/preflight.cpp session/protocol.cpp session/session.cpp
          session/interrupts.cpp session/workers.cpp session/abort_guard.cpp session/mount_pin.cpp
          session/mount_point.cpp session/page_drops.cpp
  USES pmfuse_device PkgConfig::fuse3)
target_compile_definitions(pmfuse_fuse_session PUBLIC FUSE_USE_VERSION=312)

# The control commands. JSON is slow to optimise, and they are on no hot path.
add_library(pmfuse_commands OBJECT
  coffers/adopt.cpp
  coffers/check.cpp coffers/compact.cpp coffers/delete.cpp coffers/settings.cpp coffers/users.cpp
  coffers/dissolve.cpp control.cpp snapshots/commands.cpp
  direct_commands.cpp grow.cpp restart/commands.cpp scrub.cpp stats.cpp)
target_compile_options(pmfuse_commands PRIVATE -O0)
target_compile_definitions(pmfuse_commands PRIVATE PMFUSE_VERSION="${PROJECT_VERSION}")
target_link_libraries(pmfuse_commands PUBLIC
  pmfuse_check_report pmfuse_control pmfuse_volume pmfuse_fuse_session
  nlohmann_json::nlohmann_json)

pmfuse_layer(fuse
  SOURCES attributes.cpp callers.cpp coffer_moves.cpp copy_space.cpp daemon.cpp direct_mappings.cpp leases.cpp
          early_reads.cpp missing_names.cpp open_files.cpp watchers.cpp
          full_pool_reads.cpp storer_holds.cpp listing.cpp names.cpp opens.cpp options.cpp
          naming_order.cpp reads.cpp recorder.cpp reopen_grants.cpp request.cpp set_id.cpp
          snapshots/instant.cpp snapshots/paused_programs.cpp snapshots/store_log.cpp
          snapshots/storers.cpp
          credentials.cpp file_users.cpp flags.cpp services.cpp sharing_windows.cpp
          writable_files.cpp writes.cpp
          restart/launch.cpp restart/restarter.cpp restart/state.cpp restart/successor.cpp
          restart/trial.cpp
  USES pmfuse_commands pmfuse_handover pmfuse_provision)
target_compile_definitions(pmfuse_fuse PRIVATE PMFUSE_VERSION="${PROJECT_VERSION}")
