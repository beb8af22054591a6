# The page's files become string constants, so that the program needs nothing beside it.
foreach(file page.html style.css terms.js draw.js stepper.js)
  file(READ page/${file} ${file})
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS page/${file})
endforeach()
configure_file(page/embed.h.in explain_page.h @ONLY)

pmfuse_layer(explain
  SOURCES allowed.cpp caches.cpp cuts.cpp drawing.cpp explain.cpp limits.cpp listing.cpp
          page.cpp runner.cpp symbol_map.cpp text.cpp wording.cpp
  USES pmfuse_crashcheck absl::strings nlohmann_json::nlohmann_json)
target_include_directories(pmfuse_explain PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
# Only the listing runs for each crash image, and the rest is slow to optimise.
target_compile_options(pmfuse_explain PRIVATE -Og)
set_source_files_properties(listing.cpp PROPERTIES COMPILE_OPTIONS -O2)
set_source_files_properties(page.cpp PROPERTIES COMPILE_OPTIONS -O0)
