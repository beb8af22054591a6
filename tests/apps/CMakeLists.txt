# Real programs on a mount, one script each. app.sh says how to run their longer forms.
file(GLOB scripts CONFIGURE_DEPENDS *_test.sh)
foreach(script IN LISTS scripts)
  string(REGEX REPLACE "^.*/(.*)_test.sh$" "apps.\\1" name ${script})
  add_test(NAME ${name} COMMAND ${script})
  set_tests_properties(${name} PROPERTIES LABELS apps TIMEOUT 1800 SKIP_RETURN_CODE 77
    ENVIRONMENT PMFUSE_BUILD_DIR=${PROJECT_BINARY_DIR})
endforeach()
