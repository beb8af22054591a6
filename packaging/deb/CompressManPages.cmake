# Debian keeps man pages compressed. CPack runs this on the staged tree.
file(GLOB pages "${CPACK_TEMPORARY_DIRECTORY}/usr/share/man/man?/*.[0-9]")
if(pages)
  execute_process(COMMAND gzip -9 --no-name ${pages} COMMAND_ERROR_IS_FATAL ANY)
endif()
