# The script language and the oracle link nothing of the engine, so they cannot share a mistake
# with the engine.
pmfuse_layer(script
  SOURCES script/action.cpp script/hints.cpp script/parser.cpp
  USES pmfuse_base)

pmfuse_layer(oracle
  SOURCES oracle/coffers.cpp oracle/contract.cpp oracle/dry_run.cpp oracle/flags.cpp oracle/history.cpp
          oracle/model.cpp oracle/tree.cpp
  USES pmfuse_script)

pmfuse_layer(crashcheck
  SOURCES caller.cpp cases.cpp crash_injector.cpp crashcheck.cpp direct_client.cpp driver.cpp
          explorer.cpp images.cpp inspect.cpp maintenance.cpp mappings.cpp mount_session.cpp
          mutation.cpp observe.cpp pending_records.cpp repairs.cpp scratch_pool.cpp shortage.cpp
          checksum_cases.cpp growth_cases.cpp reshaping.cpp snapshots.cpp standby.cpp
          restart_cases.cpp usability_check.cpp
          overlap/actors.cpp overlap/orders.cpp overlap/overlap.cpp overlap/scheduler.cpp
          overlap/stage.cpp
          workloads/cleaning.cpp workloads/clones.cpp workloads/coffers.cpp
          workloads/random.cpp workloads/scenarios.cpp workloads/sequences.cpp
          workloads/workload.cpp
  USES pmfuse_oracle pmfuse_simulated pmfuse_handover pmfuse_check absl::flat_hash_set)
