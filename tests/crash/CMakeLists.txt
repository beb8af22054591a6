pmfuse_test(crash
  SOURCES checker_test.cpp medium_test.cpp oracle_test.cpp overlap_test.cpp
  USES pmfuse_crashcheck)

# command_test(NAME EXPECTED ARGUMENT...) runs pmfusectl crashcheck and matches its output and status.
function(command_test name expected)
  add_test(NAME CrashcheckCommand.${name}
           COMMAND sh -c "\"$@\" 2>&1; echo status $?" sh $<TARGET_FILE:pmfusectl> crashcheck ${ARGN})
  set_tests_properties(CrashcheckCommand.${name} PROPERTIES LABELS crash TIMEOUT 300
                       PASS_REGULAR_EXPRESSION "${expected}")
endfunction()

command_test(PrintsJson "\"distinct_images\": [1-9].*\"violation\": null.*status 0"
             --only single/0 --json)
command_test(PrintsTheReplay "Replay with: .* --only single/0 --drop fence:prepare\nstatus 1"
             --only single/0 --drop fence:prepare)
command_test(RefusesAnUnknownSite "no site 'fence:none'.*status 2" --drop fence:none)
# Through the program, where all the layers are linked together.
command_test(DropsEachSite "status 0" --drop-each)
command_test(SeesAnAdoptedTreeThatIsNotFlushed "The contract is broken.*status 1"
             --only maintenance/adopt --drop flush:snapshot)
command_test(SeesAnOpenFileLoseItsName "status 0" --soak --only long/679)
