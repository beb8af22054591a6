add_library(libpmfuse SHARED boundary.cpp file_table.cpp files.cpp fs_context.cpp
            kernel_fallback.cpp lifecycle.cpp mappings.cpp mount.cpp paths.cpp)
target_sources(libpmfuse PUBLIC FILE_SET HEADERS BASE_DIRS ${PROJECT_SOURCE_DIR}/include
               FILES ${PROJECT_SOURCE_DIR}/include/pmfuse/pmfuse.h)
target_compile_definitions(libpmfuse PRIVATE PMFUSE_VERSION="${PROJECT_VERSION}")
target_link_libraries(libpmfuse PRIVATE pmfuse_vfs pmfuse_control pmfuse_direct pmfuse_mmap
                      pmfuse_provision)

set(symbols ${CMAKE_CURRENT_SOURCE_DIR}/symbols.map)
# Its signal handlers stay installed, so dlclose must not unload it.
target_link_options(libpmfuse PRIVATE LINKER:--version-script=${symbols},-z,nodelete)
set_target_properties(libpmfuse PROPERTIES OUTPUT_NAME pmfuse EXPORT_NAME pmfuse
                      VERSION ${PROJECT_VERSION} SOVERSION 0 LINK_DEPENDS ${symbols})
