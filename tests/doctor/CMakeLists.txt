pmfuse_test(doctor
  SOURCES doctor_test.cpp
  USES pmfuse_doctor pmfuse_mkfs)
