# The kernel-facing half, which the benchmarks' do-nothing server shares. It knows no engine.
pmfuse_layer(fuse_session
  SOURCES session/options.cpp session/preflight.cpp session/protocol.cpp session/session.cpp
          session/workers.cpp
  USES pmfuse_base PkgConfig::fuse3)
target_compile_definitions(pmfuse_fuse_session PUBLIC FUSE_USE_VERSION=312)

# The control commands. JSON is slow to optimise, and they are on no hot path.
add_library(pmfuse_commands OBJECT
  coffers/check.cpp coffers/compact.cpp coffers/delete.cpp coffers/settings.cpp coffers/users.cpp
  control.cpp
  direct_commands.cpp)
target_compile_options(pmfuse_commands PRIVATE -O0)
target_link_libraries(pmfuse_commands PUBLIC
  pmfuse_check_report pmfuse_cli pmfuse_control pmfuse_engine pmfuse_fuse_session
  nlohmann_json::nlohmann_json)

add_executable(pmfuse
  admissions.cpp attributes.cpp background.cpp content.cpp daemon.cpp listing.cpp main.cpp names.cpp
  opens.cpp options.cpp request.cpp set_id.cpp shared_names.cpp shared_opens.cpp)
target_link_libraries(pmfuse PRIVATE pmfuse_commands pmfuse_direct pmfuse_mkfs)
