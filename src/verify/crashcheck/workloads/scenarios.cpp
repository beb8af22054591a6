// Workloads that are worth a name.
#include <algorithm>

#include <fmt/format.h>

#include "verify/crashcheck/workloads/workload.h"

namespace pmfuse::crashcheck {
namespace {

std::string for_each_number(std::string_view statement, int count) {
  std::string script;
  for (int i = 0; i < count; ++i) script += fmt::format(fmt::runtime(statement), i) + ";";
  return script;
}

std::vector<Scenario> basic_scenarios() {
  return {
      // Names.
      {"rename-over-file", "create /tmp; append /tmp 700; rename /tmp /a"},
      {"move-directory", "create /d/e/n; rename /d/e /f/e; rename /f /d/f"},
      // The last two moves share no file, and the last alone would put /u/p below itself.
      {"directory-cycle", "rename /u/p/q/r/s /t/s; rename /u/p /t/s/v/p; persist 2",
       "mkdir /t; mkdir /u; mkdir /u/p; mkdir /u/p/q; mkdir /u/p/q/r; mkdir /u/p/q/r/s;"
       "mkdir /u/p/q/r/s/v"},
      {"link-after-rename", "rename /a /d/n; link /d/n /a; unlink /d/n; link /a /f/n"},
      {"name-across-lines",
       fmt::format("create /{0}; link /{0} /d/{1}; rename /{0} /f/{2}; unlink /d/{1}",
                   std::string(24, 'x'), std::string(100, 'y'), std::string(255, 'z'))},
      {"rename-flags",
       "rename-noreplace /a /d/n; exchange /d/n /b; exchange /d/e /f; exchange /c /d; whiteout /b "
       "/d;"
       "whiteout /f /g"},
      {"special-files", "mknod /d/null; symlink /s 30; symlink /d/long 4095; rename /s /d/null"},
      {"unlinked-while-open",
       "open /a @a; unlink /a; append @a 300; sync; create /n; append /n 300; fsync @a; close @a;"
       "open /b @b; rename /n /b; append @b 10"},
      {"tmpfile",
       "tmpfile /d @t; append @t 300; link @t /d/t; tmpfile / @u; append @u 300; fsync @u"},
      // The usual way to replace a file whole, with no name to clean up after a crash.
      {"tmpfile-replaces",
       "tmpfile /d @t; append @t 5000; chmod @t 600; fsync @t; link @t /d/t; rename /d/t /a; close "
       "@t;"
       "tmpfile /f @u; append @u 300; rmdir /f; sync; close @u"},
      {"directory-growth",
       for_each_number("create /f/{}", 16) + "sync;" + for_each_number("unlink /f/{}", 16)},

      // What fsync promises.
      {"fsync-under-renamed-directory",
       "create /d/e/n; sync; rename /d /g; chmod /b 600; append /g/e/n 10; fsync /g/e/n"},
      {"fsync-after-link", "link /b /d/e/l; rename /d /f/d; create /f/d/n; fsync /b"},
      {"fsync-new-path", "mkdir /f/x; mkdir /f/x/y; create /f/x/y/n; append /a 10; fsync /f/x/y/n"},

      // Content.
      {"unaligned-tail", "append /a 3; append /a 61; append /a 3200; write /a 7 at 8400; read /a"},
      {"overwrite",
       "write /a 20 at 10; write /a 700 at 3900; write /b 30 at 3; write /a 30 at 4990"},
      {"fill-hole", "write /c 200 at 4000; chmod /c 600; write /c 10 at 10; read /c"},
      {"truncate-then-extend",
       "truncate /a 4100; truncate /a 9000; read /a; write /a 30 at 4200; truncate /b 10;"
       "append /b 20; truncate /c 0; write /c 10 at 8250; read /c"},
      {"inline-to-block",
       "append /b 152; append /b 1; truncate /b 0; append /b 30; write /b 9 at 5000"},
      {"tree-growth",
       "write /a 10 at 200K; write /a 10 at 5M; write /a 10 at 3G; write /a 10 at 20T; truncate /a "
       "200K;"
       "truncate /a 10"},
      {"large-write", "append /b 140K; punch /b 1000 135K"},
      {"fallocate",
       "allocate /a 4000 9000; write /a 10 at 9000; reserve /a 12K 12K; append /a 4000;"
       "punch /a 100 8200; zero /a 50 5000; zero /b 30 300; allocate /c 0 20K; read /a"},
      // What a mapping of a sparse file leads to. /b leaves its inode on the way.
      {"mapped-holes",
       "truncate /b 20K; reserve-holes /b 0 20K; write /b 100 at 8192; release-holes /b 0 20K;"
       "reserve-holes /c 0 12K; truncate /c 5000; write /c 10 at 10; release-holes /c 0 8K; read "
       "/b"},
      // Of the pages set aside, a crash leaves only those that were written or allocated.
      {"provisional-pages",
       "truncate /b 160K; reserve-holes /b 112K 32K; sync; reserve /b 124K 8K; append /b 10;"
       "write /b 10 at 140K"},
      {"copy-range", "copy /a /b 100 20 600; copy /c /a 8000 4900 300; copy /a /a 0 4096 100"},

      // Attributes.
      {"attributes",
       "setxattr /a security.capability 20; chown /a 1000; chmod /a 400; utimes /a 77;"
       "setxattr /b security.capability 20; append /b 5; utimes /d 88"},
      {"xattrs",
       "setxattr /b user.a 10; setxattr /b user.b 300; setxattr /b user.a 400;"
       "setxattr /b user.b 3; setxattr / trusted.c 600; removexattr /b user.a;"
       "removexattr /a user.small; removexattr /a user.spilled"},
      {.name = "large-xattr",
       .script = "setxattr /a user.large 64K; setxattr /a user.large 5000; unlink /a",
       .checksums = false},
      {"acls", "acl /a; chmod /a 640; default-acl /d; create /d/n; mkdir /d/m; mknod /d/m/null"},
      // A direct client cannot turn a feature on, so the setup does.
      {"flags",
       "chattr /a i; append /a 9; write /a 9 at 0; unlink /a; rename /b /a; chattr /a iA; chattr "
       "/b a;"
       "append /b 300; truncate /b 0; link /b /l; chattr /d adA; create /d/n; rename /d/n /n;"
       "chattr /a -; rename /a /d/a",
       "create /a; append /a 300; create /b; mkdir /d; chattr /d d"},

      // The pool.
      {.name = "new-extent",
       .script = "create /n; append /n 300; allocate /n 0 3M; mkdir /d; unlink /n",
       .setup = "",
       .pool_bytes = 4 * kExtentBytes},
      // One thread claims an extent, and another builds on the claim before the first has gone on.
      {.name = "shared-extent",
       .script = "append /a 300; append /b 300; overlap 1 2 1",
       .setup = "create /a; create /b",
       .pool_bytes = 4 * kExtentBytes,
       .cpus = 1},
      {.name = "full-pool",
       .script = "create /n; fill /n; append /a 9000; mkdir /m; truncate /a 10; truncate /a 5000;"
                 "unlink /b; create /d/m; append /d/m 9000; truncate /n 100K; append /a 300",
       .runs_short = true},
      // The file has more pages than one round frees, so the pages go in records of their own, and
      // in any order.
      {.name = "large-free",
       .script = "truncate /a 10; append /b 300; fsync /a; unlink /c; create /n; persist 3;"
                 "allocate /n 0 64K",
       .setup = "create /a; append /a 300; allocate /a 0 4200K; create /b; create /c;"
                "allocate /c 0 4200K",
       .pool_bytes = with_extents(5)},
      // With so short a backlog, the limit on generations has to move within these files.
      {.name = "generations",
       .script = for_each_number("create /f/{}", 56),
       .cpus = 1,
       .backlog_records = 2},
      {.name = "other-cpu-count", .script = for_each_number("create /d/{}", 8), .cpus = 8},

      // Recovery.
      {.name = "power-cut-in-recovery", .script = "create /f/n; rename /a /d/c", .recut_one_in = 8},
      {.name = "successor",
       .script = "chmod /a 600; write /a 80 at 10; rename /b /d/c",
       .kill_one_in = 3},
      // The caches show free space and a link's first value, while the medium may hold neither.
      {.name = "successor-reclaims",
       .script = "create /n; unlink /n; truncate /a 0",
       .kill_one_in = 2,
       .checksums = false},  // With them an unmount flushes every map.
      {.name = "epoch-wrap",
       .script = "link /a /f/l; unlink /b",
       .at_last_epoch = true,
       .recut_one_in = 16},
  };
}

const std::vector<Scenario>& scenarios() {
  static const std::vector<Scenario> kScenarios = [] {
    std::vector<Scenario> all;
    for (const auto list : {basic_scenarios, clone_scenarios, checksum_scenarios})
      std::ranges::move(list(), std::back_inserter(all));
    return all;
  }();
  return kScenarios;
}

Script persisting_each(const Script& script) {
  Script stepped;
  std::uint64_t operations = 0;
  for (const Action& action : script) {
    stepped.push_back(action);
    if (action.is_operation()) stepped.push_back({Verb::kPersist, {}, {}, {++operations}});
  }
  return stepped;
}

}  // namespace

std::vector<std::string_view> scenario_names() {
  std::vector<std::string_view> names;
  for (const Scenario& scenario : scenarios()) names.push_back(scenario.name);
  return names;
}

std::vector<Workload> scenario_workloads(std::string_view name, const Effort& effort) {
  const auto scenario = std::ranges::find(scenarios(), name, &Scenario::name);
  return scenario == scenarios().end() ? std::vector<Workload>() : workloads_of(*scenario, effort);
}

std::vector<Workload> workloads_of(const Scenario& scenario, const Effort& effort) {
  Workload workload{.script = script_of(scenario.script),
                    .effort = effort,
                    .setup = scenario.setup,
                    .pool_bytes = scenario.pool_bytes,
                    .cpus = scenario.cpus,
                    .backlog_records = scenario.backlog_records,
                    .at_last_epoch = scenario.at_last_epoch,
                    .must_go_to_plan = !scenario.runs_short,
                    .checksums = scenario.checksums};
  if (scenario.recut_one_in != 0) workload.effort.recut_one_in = scenario.recut_one_in;
  if (scenario.kill_one_in != 0) workload.effort.kill_one_in = scenario.kill_one_in;

  std::vector<Workload> workloads;
  for (const Mode mode : kModes) {
    workload.mode = mode;
    workloads.push_back(workload);
    if (mode == Mode::kSync) continue;
    workloads.push_back(workload);
    workloads.back().script = persisting_each(workload.script);
  }
  return workloads;
}

}  // namespace pmfuse::crashcheck
