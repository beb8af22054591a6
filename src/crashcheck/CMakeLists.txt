# The oracle links nothing of the engine, so it cannot share a mistake with it.
pmfuse_layer(oracle
  SOURCES oracle/action.cpp oracle/coffers.cpp oracle/contract.cpp oracle/history.cpp
          oracle/model.cpp oracle/tree.cpp
  USES pmfuse_base)

pmfuse_layer(crashcheck
  SOURCES caller.cpp cases.cpp crashcheck.cpp direct_client.cpp driver.cpp
          explorer.cpp images.cpp inspect.cpp interrupter.cpp
          maintenance.cpp repairs.cpp
          mutation.cpp observe.cpp records.cpp rig.cpp session.cpp shortage.cpp survivor.cpp
          workloads/cleaning.cpp workloads/coffers.cpp
          workloads/random.cpp workloads/scenarios.cpp workloads/sequences.cpp
          workloads/workload.cpp
  USES pmfuse_oracle pmfuse_simulated pmfuse_engine pmfuse_check absl::flat_hash_set)
