# What gets installed, and the .deb. The target `programs` builds all of it and no tests.

include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

set(packaging ${PROJECT_SOURCE_DIR}/packaging)
set(CMAKE_INSTALL_DEFAULT_COMPONENT_NAME pmfuse)
add_custom_target(programs)

# The programs. All go in bin, since anyone may make, check and mount a pool file.
foreach(program pmfuse mkfs.pmfuse fsck.pmfuse pmfusectl pmfuse-bench)
  add_dependencies(programs ${program})
  install(TARGETS ${program})
endforeach()

# The library, and the two ways to find it. Both work wherever the prefix is moved.
add_dependencies(programs libpmfuse)
install(TARGETS libpmfuse EXPORT pmfuse FILE_SET HEADERS)
file(RELATIVE_PATH bin_to_lib ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
set_target_properties(pmfuse-bench PROPERTIES INSTALL_RPATH $ORIGIN/${bin_to_lib})

add_dependencies(programs pmfuse-preload)
install(TARGETS pmfuse-preload LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR})

set(cmake_folder ${CMAKE_INSTALL_LIBDIR}/cmake/pmfuse)
install(EXPORT pmfuse NAMESPACE pmfuse:: FILE pmfuse-config.cmake DESTINATION ${cmake_folder})
write_basic_package_version_file(pmfuse-config-version.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${PROJECT_BINARY_DIR}/pmfuse-config-version.cmake DESTINATION ${cmake_folder})

file(RELATIVE_PATH pkgconfig_to_include
     ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(${packaging}/pmfuse.pc.in pmfuse.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/pmfuse.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)

# What lets mount, umount, systemd and bash treat pmfuse like any other file system.
add_dependencies(programs mount.pmfuse umount.pmfuse)
install(TARGETS mount.pmfuse umount.pmfuse DESTINATION ${CMAKE_INSTALL_SBINDIR})
install(FILES ${packaging}/60-pmfuse.rules DESTINATION lib/udev/rules.d)
install(FILES ${packaging}/pmfuse-scrub@.service ${packaging}/pmfuse-scrub@.timer
        DESTINATION lib/systemd/system)
install(FILES ${packaging}/completion.bash RENAME pmfuse
        DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions)
configure_file(${packaging}/InstallLinks.cmake.in InstallLinks.cmake @ONLY)
install(SCRIPT ${PROJECT_BINARY_DIR}/InstallLinks.cmake)

# The manual.
file(GLOB guides CONFIGURE_DEPENDS docs/*.md docs/*.png)
install(FILES ${guides} TYPE DOC)
install(DIRECTORY examples TYPE DOC)
find_program(SCDOC scdoc)
if(SCDOC)
  file(GLOB man_sources CONFIGURE_DEPENDS docs/man/*.scd)
  file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/man)
  foreach(source IN LISTS man_sources)
    cmake_path(GET source STEM LAST_ONLY name)
    string(REGEX MATCH "[0-9]$" section ${name})
    set(page ${PROJECT_BINARY_DIR}/man/${name})
    add_custom_command(OUTPUT ${page} DEPENDS ${source} COMMAND ${SCDOC} < ${source} > ${page})
    install(FILES ${page} DESTINATION ${CMAKE_INSTALL_MANDIR}/man${section})
    list(APPEND man_pages ${page})
  endforeach()
  add_custom_target(man ALL DEPENDS ${man_pages})
  add_dependencies(programs man)
else()
  message(WARNING "scdoc was not found, so there will be no man pages")
endif()

# The .deb. dpkg-shlibdeps adds the libraries to what it depends on.
set(CPACK_GENERATOR DEB)
set(CPACK_STRIP_FILES ON)
set(CPACK_VERBATIM_VARIABLES ON)
set(CPACK_PACKAGE_CONTACT "The pmfuse project")
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "soft-updates file system for persistent memory, on FUSE")
set(CPACK_PRE_BUILD_SCRIPTS ${packaging}/deb/CompressManPages.cmake)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_DESCRIPTION
    "pmfuse keeps files on a devdax device, a file on a DAX file system, or an
ordinary file, and stays consistent across a power cut by soft updates.
This package has the daemon, its tools, and the C library with its header.")
set(CPACK_DEBIAN_PACKAGE_SECTION otherosfs)
set(CPACK_DEBIAN_PACKAGE_DEPENDS fuse3)
set(CPACK_DEBIAN_PACKAGE_SUGGESTS "daxctl, ndctl")
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_CONTROL_STRICT_PERMISSION ON)
set(CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA
    ${packaging}/deb/postinst ${packaging}/deb/triggers ${packaging}/deb/shlibs)
include(CPack)
