add_executable(pmfusectl answer.cpp coffer.cpp compact.cpp
  crashcheck.cpp doctor.cpp explain.cpp inspect.cpp main.cpp stats.cpp sync.cpp)
target_link_libraries(pmfusectl PRIVATE
  pmfuse_cli pmfuse_control pmfuse_crashcheck pmfuse_doctor pmfuse_explain pmfuse_inspect nlohmann_json::nlohmann_json)
# The commands only parse and print, and JSON is slow to optimise.
target_compile_options(pmfusectl PRIVATE -O0)
