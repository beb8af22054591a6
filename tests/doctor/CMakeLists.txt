pmfuse_test(doctor
  SOURCES pool_list_test.cpp doctor_test.cpp numa_test.cpp
  USES test_support pmfuse_doctor pmfuse_provision)
