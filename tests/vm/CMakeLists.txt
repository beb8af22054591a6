# Tests that boot machines of their own. They run only with `ctest -C vm`: see tools/test.sh --vm.
foreach(name script power_cut nfs systemd devices pmdk numa grow)
  # A quick run leaves out the repeat, so that each test runs on one kernel.
  set(repeat_on newest)
  if(name MATCHES "^(nfs|devices)$")
    set(repeat_on 6.1)
  endif()
  foreach(kernel 6.1 newest)
    set(test vm.${name}.${kernel})
    add_test(NAME ${test} COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/${name}_test.sh CONFIGURATIONS vm)
    set_tests_properties(${test} PROPERTIES LABELS "vm;kernel-${kernel}" TIMEOUT 900
      ENVIRONMENT "PMFUSE_BUILD_DIR=${PROJECT_BINARY_DIR};PMFUSE_VM_KERNEL=${kernel}")
  endforeach()
  set_property(TEST vm.${name}.${repeat_on} APPEND PROPERTY LABELS repeat)
endforeach()
# This needs a boot of its own, and vm.devices grows a pool too.
set_property(TEST vm.grow.6.1 APPEND PROPERTY LABELS repeat)
