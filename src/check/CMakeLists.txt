pmfuse_layer(check
  SOURCES editor.cpp findings.cpp fsck.cpp fsck_coffer.cpp home_state.cpp index_builder.cpp
          lost_found.cpp mend.cpp ownership.cpp pool_survey.cpp repair.cpp space_maps.cpp
          walk_gates.cpp walk_index.cpp walk_inode.cpp walk_strays.cpp walker.cpp
  USES pmfuse_persist)

# Apart from the rest, since nlohmann-json is slow to optimise, and these run once.
pmfuse_layer(check_report SOURCES report/report.cpp USES pmfuse_check nlohmann_json::nlohmann_json)
target_compile_options(pmfuse_check_report PRIVATE -O0)
pmfuse_layer(inspect
  SOURCES inspect/atlas.cpp inspect/inode.cpp inspect/pool.cpp inspect/text.cpp
  USES pmfuse_check nlohmann_json::nlohmann_json)
target_compile_options(pmfuse_inspect PRIVATE -O0)
