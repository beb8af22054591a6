# Calls by path over an engine, for libpmfuse and for the preload library.
pmfuse_layer(client
  SOURCES credentials.cpp file_system.cpp heat.cpp names.cpp open.cpp open_file.cpp permissions.cpp
          pivots.cpp stage.cpp walker.cpp xattrs.cpp
  USES pmfuse_engine)

add_library(libpmfuse SHARED api/boundary.cpp api/detours.cpp api/file_table.cpp api/files.cpp
            api/lifecycle.cpp api/mount.cpp api/paths.cpp api/session.cpp)
target_sources(libpmfuse PUBLIC FILE_SET HEADERS BASE_DIRS ${PROJECT_SOURCE_DIR}/include
               FILES ${PROJECT_SOURCE_DIR}/include/pmfuse/pmfuse.h)
target_compile_definitions(libpmfuse PRIVATE PMFUSE_VERSION="${PROJECT_VERSION}")
target_link_libraries(libpmfuse PRIVATE pmfuse_client pmfuse_control pmfuse_direct pmfuse_mkfs)

set(symbols ${CMAKE_CURRENT_SOURCE_DIR}/symbols.map)
target_link_options(libpmfuse PRIVATE LINKER:--version-script=${symbols})
set_target_properties(libpmfuse PROPERTIES OUTPUT_NAME pmfuse EXPORT_NAME pmfuse
                      VERSION ${PROJECT_VERSION} SOVERSION 0 LINK_DEPENDS ${symbols})
