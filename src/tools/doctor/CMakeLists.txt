pmfuse_layer(doctor
  SOURCES advice.cpp doctor.cpp machine.cpp memmap.cpp mount_lookup.cpp old_daemons.cpp
          pool_exam.cpp pool_list.cpp report.cpp
  USES pmfuse_control pmfuse_device pmfuse_provision nlohmann_json::nlohmann_json)
target_compile_definitions(pmfuse_doctor PRIVATE PMFUSE_VERSION="${PROJECT_VERSION}")
