# The kernel-facing half, which the benchmarks' do-nothing server shares. It knows no engine.
pmfuse_layer(fuse_session
  SOURCES session/options.cpp session/preflight.cpp session/protocol.cpp session/session.cpp
          session/workers.cpp
  USES pmfuse_base PkgConfig::fuse3)
target_compile_definitions(pmfuse_fuse_session PUBLIC FUSE_USE_VERSION=312)

add_executable(pmfuse
  attributes.cpp background.cpp content.cpp control.cpp daemon.cpp listing.cpp main.cpp names.cpp
  options.cpp request.cpp set_id.cpp)
target_link_libraries(pmfuse PRIVATE
  pmfuse_cli pmfuse_control pmfuse_engine pmfuse_fuse_session pmfuse_mkfs
  nlohmann_json::nlohmann_json)
# JSON is slow to optimise, and on no hot path.
set_source_files_properties(control.cpp PROPERTIES COMPILE_OPTIONS -O0)
