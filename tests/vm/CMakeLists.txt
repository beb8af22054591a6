# Tests that boot machines of their own. They run only with `ctest -C vm`: see tools/test.sh --vm.
foreach(name script power_cut nfs systemd)
  add_test(NAME vm.${name} COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/${name}_test.sh CONFIGURATIONS vm)
  set_tests_properties(vm.${name} PROPERTIES LABELS vm TIMEOUT 900
                       ENVIRONMENT PMFUSE_BUILD_DIR=${PROJECT_BINARY_DIR})
endforeach()
