add_executable(fsck.pmfuse main.cpp output.cpp progress.cpp)
target_link_libraries(fsck.pmfuse PRIVATE pmfuse_check pmfuse_cli nlohmann_json::nlohmann_json)
# nlohmann-json is slow to optimise, and runs once.
set_source_files_properties(output.cpp PROPERTIES COMPILE_OPTIONS -O0)
