add_executable(pmfusectl answer.cpp coffer.cpp compact.cpp
  crashcheck.cpp crashtest.cpp doctor.cpp explain.cpp grow.cpp health.cpp inspect.cpp main.cpp problems.cpp
  prometheus.cpp restart.cpp run.cpp scrub.cpp job.cpp stats.cpp sync.cpp
  clone.cpp file_copy.cpp paths.cpp snapshot.cpp tree_walk.cpp)
target_link_libraries(pmfusectl PRIVATE
  pmfuse_cli pmfuse_control pmfuse_crashcheck pmfuse_crashtest pmfuse_device pmfuse_doctor
  pmfuse_explain pmfuse_inspect nlohmann_json::nlohmann_json)
# The commands only parse and print, and JSON is slow to optimise.
target_compile_options(pmfusectl PRIVATE -O0)
# Where `run` finds the preload library once both are installed.
include(GNUInstallDirs)
file(RELATIVE_PATH bin_to_lib ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
target_compile_definitions(pmfusectl PRIVATE PMFUSE_BIN_TO_LIB="${bin_to_lib}")
