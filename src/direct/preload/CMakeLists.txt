add_library(pmfuse-preload MODULE
  absent_libraries.cpp shadows.cpp
  call_stats.cpp convert.cpp descriptor_table.cpp direct_coffer.cpp file_locks.cpp heap.cpp
  interpose.cpp mount_paths.cpp mount_table.cpp no_teardown.cpp own_fmt.cpp route.cpp signals.cpp
  calls/attributes.cpp calls/children.cpp calls/content.cpp calls/controls.cpp calls/copies.cpp
  calls/descriptors.cpp calls/directories.cpp calls/kernel.cpp calls/mappings.cpp calls/names.cpp calls/open.cpp
  calls/paths.cpp calls/process.cpp calls/stdio.cpp calls/syscall.cpp calls/waits.cpp
  calls/xattrs.cpp)
target_link_libraries(pmfuse-preload PRIVATE pmfuse_vfs pmfuse_attach pmfuse_mmap)
# With _FORTIFY_SOURCE, glibc's inline read and its like take the symbols that the wrappers need.
# Some distributions define it through -Wp, which a plain -U does not undo.
target_compile_options(pmfuse-preload PRIVATE -U_FORTIFY_SOURCE -Wp,-U_FORTIFY_SOURCE)
set_source_files_properties(own_fmt.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

# Every program of a process tree loads this library, so it brings as few libraries as it can, and has a C++
# runtime that no program's can clash with.
set(symbols ${CMAKE_CURRENT_SOURCE_DIR}/symbols.map)
target_link_options(pmfuse-preload PRIVATE -static-libstdc++
  LINKER:--version-script=${symbols},--exclude-libs,ALL,-Bsymbolic,--gc-sections,--as-needed
  LINKER:-z,defs,-z,nodelete)
set_target_properties(pmfuse-preload PROPERTIES LINK_DEPENDS ${symbols})
