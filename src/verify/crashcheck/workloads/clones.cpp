// Scenarios for pages that files share (core/fs/clone.h) and for checksums (core/fs/checksums.h).
//
// A direct client cannot turn sharing on, so it shares pages only where the setup has shared some.
#include "verify/crashcheck/workloads/workload.h"

namespace pmfuse::crashcheck {

std::vector<Scenario> clone_scenarios() {
  // /a has a whole page and a part of one.
  const std::string apart = "create /a; append /a 4200; create /b; create /c";
  const std::string shared = apart + "; copy /a /b 0 0 8K";
  return {
      // The source's pages are not durable yet, and the coffer has never shared one.
      {"clone", "append /a 100; copy /a /b 0 0 8K; write /b 20 at 10; unlink /a", apart},
      {"clone-write", "write /a 20 at 4090; append /b 30; write /b 20 at 10; read /b", shared},
      {"clone-truncate",
       "truncate /b 4100; truncate /b 5000; truncate /a 100; append /a 9; read /b", shared},
      {"clone-fallocate", "punch /b 100 50; allocate /a 4K 8K; zero /b 4100 50; punch /a 0 4K",
       shared},
      // The last file that has a page takes it over, with the other's free durable or not.
      {"clone-take-over", "truncate /b 4K; sync; unlink /b; write /a 20 at 4090; write /a 9 at 0",
       shared},
      {"clone-of-clone", "copy /b /c 0 0 8K; unlink /b; copy /c /c 0 128K 4K; unlink /a", shared},
      // Over inline data, written pages, reserved space, and with a hole over a page.
      {"clone-over-content",
       "copy /a /b 0 0 4K; copy /a /c 0 0 8K; copy /a /d 0 0 4K; copy /h /c 0 0 4K",
       apart + "; append /b 40; append /c 4100; create /d; reserve /d 0 4K; create /h;"
               "truncate /h 4K"},
      // The same links come back to the same pages, with the records between still pending.
      {"clone-again", "truncate /b 0; copy /a /b 0 0 8K; copy /a /b 0 0 4K; write /a 9 at 0",
       shared},
      {"clone-unlinked", "open /b @b; unlink /b; copy @b /c 0 0 8K; unlink /a; sync; close @b",
       shared},
      {.name = "clone-full-pool",
       .script = "fill /c; write /b 9 at 0; truncate /b 9000; punch /a 9 9; unlink /a; write /b 9 "
                 "at 0",
       .setup = shared,
       .runs_short = true},
      // The caches show tags and counts that the medium may not have.
      {.name = "clone-successor",
       .script = "copy /a /b 0 0 8K; unlink /a",
       .setup = apart,
       .recut_one_in = 32,
       .kill_one_in = 12},
  };
}

std::vector<Scenario> checksum_scenarios() {
  const std::string setup = "create /a; append /a 300; create /b; append /b 40";
  std::vector<Scenario> scenarios = {
      // The sums of the appends are still on their way when the overwrites come.
      {"sum-overwrite",
       "write /a 20 at 10; append /a 30; write /a 20 at 310; append /b 9;"
       "write /b 20 at 30"},
      // The sum of the first page moves with its link, from the inode to a node.
      {"sum-tree-growth",
       "write /a 9 at 8K; write /a 20 at 10; write /a 9 at 200K; truncate /a 200;"
       "write /a 9 at 0"},
      {"sum-truncate", "truncate /a 250; append /a 20; truncate /b 9; sync; append /b 9; read /a"},
      {"sum-inline-again",
       "append /b 200; truncate /b 0; sync; append /b 20; truncate /b 0; sync;"
       "append /b 30"},
      // A successor finds a sum erased or stored in the caches only.
      {.name = "sum-successor", .script = "write /a 20 at 10; write /b 9 at 0", .kill_one_in = 4},
  };
  for (Scenario& scenario : scenarios) {
    scenario.setup = setup;
    scenario.checksums = true;
  }
  return scenarios;
}

}  // namespace pmfuse::crashcheck
