# pmfuse-bench, and the baselines that it compares with. `run` and harness/ drive it.

pmfuse_layer(bench_workloads
  SOURCES systems/file_system.cpp workloads/calls.cpp workloads/filebench.cpp
          workloads/fixtures.cpp workloads/fxmark.cpp workloads/neighbour.cpp
          workloads/paths.cpp workloads/population.cpp workloads/sharing.cpp
          workloads/trial.cpp workloads/workload.cpp
  USES pmfuse_base)
target_include_directories(pmfuse_bench_workloads PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})

# The daemon's own parser, so that -o means the same to the engine in process and to the floor.
pmfuse_layer(bench_options
  SOURCES ${PROJECT_SOURCE_DIR}/src/fuse/options.cpp
  USES pmfuse_volume pmfuse_fuse_session)

pmfuse_layer(bench_systems
  SOURCES systems/engine_file_system.cpp systems/library_file_system.cpp
          systems/posix_file_system.cpp systems/server.cpp systems/system.cpp systems/testbed.cpp
  USES libpmfuse pmfuse_bench_options pmfuse_bench_workloads pmfuse_control pmfuse_volume
       pmfuse_provision)

pkg_check_modules(pmemobj IMPORTED_TARGET libpmemobj)
if(pmemobj_FOUND)
  target_sources(pmfuse_bench_systems PRIVATE
    systems/pmemobj/flush_meter.cpp systems/pmemobj/heap.cpp
    systems/pmemobj/pmemobj_file_system.cpp systems/pmemobj/structures.cpp)
  target_compile_definitions(pmfuse_bench_systems PUBLIC PMFUSE_HAVE_PMEMOBJ)
  target_link_libraries(pmfuse_bench_systems PUBLIC PkgConfig::pmemobj ${CMAKE_DL_LIBS})
endif()

add_executable(pmfuse-bench driver/main.cpp driver/output.cpp driver/plan.cpp driver/recovery.cpp
                            driver/ageing.cpp)
target_link_libraries(pmfuse-bench PRIVATE pmfuse_bench_systems pmfuse_cli)

add_executable(pmfuse-floor floor/handlers.cpp floor/main.cpp)
target_include_directories(pmfuse-floor PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(pmfuse-floor PRIVATE pmfuse_bench_options pmfuse_cli pmfuse_control)

add_executable(pmfuse-window window/main.cpp)
target_link_libraries(pmfuse-window PRIVATE pmfuse_device pmfuse_format)

add_dependencies(pmfuse-bench pmfuse pmfuse-floor)

pkg_check_modules(mapping_libraries IMPORTED_TARGET libpmem2 libpmemobj lmdb)
if(mapping_libraries_FOUND)
  add_executable(pmfuse-mmap mmap/main.cpp mmap/workloads.cpp)
  target_link_libraries(pmfuse-mmap PRIVATE pmfuse_bench_workloads PkgConfig::mapping_libraries)
  add_dependencies(pmfuse-bench pmfuse-mmap)
endif()

# Debian's LevelDB has no file for pkg-config.
find_library(leveldb_library leveldb)
find_path(leveldb_headers leveldb/c.h)
if(leveldb_library AND leveldb_headers)
  add_executable(pmfuse-leveldb databases/leveldb.cpp)
  target_include_directories(pmfuse-leveldb SYSTEM PRIVATE ${leveldb_headers})
  target_link_libraries(pmfuse-leveldb PRIVATE pmfuse_base ${leveldb_library})
  add_dependencies(pmfuse-bench pmfuse-leveldb)
endif()

# These only set things up and print, and compile faster without optimisation.
set_source_files_properties(driver/main.cpp driver/output.cpp driver/plan.cpp floor/main.cpp
                            systems/server.cpp systems/testbed.cpp PROPERTIES COMPILE_OPTIONS -O0)
