// Scenarios for the cleaner. In each setup the data lands in the one free extent, away from the
// metadata, so that extent is sparse and the home extent has room for that data.
#include "verify/crashcheck/workloads/workload.h"

namespace pmfuse::crashcheck {

const std::vector<Scenario>& cleaning_scenarios() {
  static const std::string kSparse = "create /a; append /a 5000; create /b; append /b 300";
  // Every kind of page: written, unwritten, far out in a tree, a symlink's and an xattr's.
  static const std::string kEveryKind =
      "create /a; append /a 300; reserve /a 4096 8192; write /a 10 at 40G; symlink /s 300;"
      "setxattr /a user.large 600; mkdir /d; setxattr /d user.large 600";
  // A page with three links, one with two, and one that has been left with a single link.
  static const std::string kShared =
      "create /a; append /a 8300; create /b; copy /a /b 0 0 12K; truncate /a 8K; create /c;"
      "copy /a /c 0 0 4K";
  constexpr std::uint64_t kPoolBytes = with_extents(1);
  static const std::vector<Scenario> kScenarios = {
      {"compact", "compact /; read /a", kEveryKind, kPoolBytes},
      {"idle", "unlink /a; unlink /b; sync; clean", kSparse, kPoolBytes},

      // A move waits in the backlog, between other operations on its file.
      {"after-writes",
       "write /a 20 at 10; append /a 30; append /b 4000; move /; fsync /a; fsync /b", kSparse,
       kPoolBytes},
      {"before-writes",
       "move /; write /a 20 at 10; write /a 20 at 4090; fsync /a; append /b 30; fsync /b", kSparse,
       kPoolBytes},
      // The second write sees the time of the first, so the second write leaves no record of its
      // own.
      {"between-overwrites", "write /a 20 at 10; move /; write /a 20 at 20; fsync /a", kSparse,
       kPoolBytes},
      {"after-truncate", "truncate /a 4200; move /; truncate /a 9000; read /a; write /a 10 at 4300",
       kSparse, kPoolBytes},
      {"before-truncate", "move /; truncate /a 100; append /a 50; punch /b 0 4096; read /a",
       kSparse, kPoolBytes},
      {"unwritten", "move /; write /a 10 at 4100; setxattr /a user.large 700; unlink /s; read /a",
       kEveryKind, kPoolBytes},
      {"unlinked", "open /a @a; unlink /a; move /; append @a 10; rename /b /a; close @a; compact /",
       kSparse, kPoolBytes},

      // The emptied extent goes to another coffer, which needs space.
      {"becomes-home", "append /a 10; coffer /k async 0; create /k/a; append /k/a 300", kSparse,
       kPoolBytes},
      {"becomes-data", "write /a 10 at 10; allocate /k/a 0 3M; write /k/a 10 at 2500K",
       "coffer /k async 0; create /k/a;" + kSparse, with_extents(2)},
      {"comes-back", "compact /; append /a 4000; unlink /b; compact /", kSparse, kPoolBytes},
      // Also run by a client, which has the extent mapped all along.
      {"emptied", "truncate /a 0; compact /; allocate /a 0 2M; append /a 5000; read /a",
       "create /a; allocate /a 0 2M; append /a 5000", with_extents(2)},
      {"lower-quota", "append /k/a 10; set-coffer /k async 2M",
       "coffer /k async 0; create /k/a; append /k/a 5000", with_extents(2)},
      // A direct coffer's allocator fills the home extent first.
      {"direct-coffer", "write /k/a 10 at 2M; compact /k; append /k/a 10; coffer /j async 0",
       "coffer /k direct 0; create /k/a; allocate /k/a 0 2M; append /k/a 5000; punch /k/a 0 2M",
       with_extents(2)},

      {"shared", "compact /; write /b 9 at 0; read /a", kShared, kPoolBytes},
      {"shared-pending", "truncate /c 0; move /; write /a 9 at 4K; unlink /b; fsync /a", kShared,
       kPoolBytes},
      {.name = "power-cut-in-recovery",
       .script = "compact /",
       .setup = kSparse,
       .pool_bytes = kPoolBytes,
       .recut_one_in = 8},
      {.name = "successor",
       .script = "compact /",
       .setup = kSparse,
       .pool_bytes = kPoolBytes,
       .kill_one_in = 2},
  };
  return kScenarios;
}

}  // namespace pmfuse::crashcheck
