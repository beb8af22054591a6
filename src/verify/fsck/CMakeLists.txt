pmfuse_layer(check
  SOURCES check_coffer.cpp findings.cpp fsck.cpp fsck_coffer.cpp pool_target.cpp
          reading/correction.cpp reading/index_listing.cpp reading/inode_recovery.cpp
          reading/ownership.cpp reading/space_maps.cpp
          checking/coffer_checker.cpp checking/content_checker.cpp checking/context.cpp
          checking/finding_log.cpp checking/home_state.cpp checking/index_checker.cpp
          checking/space_checker.cpp checking/sum_checker.cpp
          planning/plan.cpp planning/salvage.cpp
          repairing/editor.cpp repairing/index_builder.cpp repairing/lost_found.cpp
          repairing/repair.cpp
  USES pmfuse_core)

# A separate target, since nlohmann-json is slow to optimise and this code runs once.
pmfuse_layer(check_report SOURCES report/report.cpp USES pmfuse_check nlohmann_json::nlohmann_json)
target_compile_options(pmfuse_check_report PRIVATE -O0)
