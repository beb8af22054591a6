pmfuse_test(doctor
  SOURCES doctor_test.cpp
  USES test_support pmfuse_doctor pmfuse_mkfs)
