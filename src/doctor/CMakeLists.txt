pmfuse_layer(doctor
  SOURCES advice.cpp doctor.cpp machine.cpp memmap.cpp pool_exam.cpp report.cpp
  USES pmfuse_format)
