pmfuse_test(engine
  SOURCES adopt_test.cpp churn.cpp sharing_test.cpp
          coffers_test.cpp content_test.cpp fixture.cpp locks_test.cpp model_test.cpp names_test.cpp
          persister_test.cpp reclaim_test.cpp space_test.cpp stress_test.cpp xattrs_test.cpp
          checksums_test.cpp clone_test.cpp
          cleaner_test.cpp large_frees_test.cpp mapping_test.cpp placement_test.cpp shared_pages_test.cpp
          snapshot_test.cpp
          dissolve_test.cpp
  USES pmfuse_direct pmfuse_check pmfuse_oracle)
