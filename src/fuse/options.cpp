#include "fuse/options.h"

#include <algorithm>

#include "base/log.h"
#include "base/printable.h"
#include "base/sizes.h"
#include "core/fs/temperature.h"

namespace pmfuse {

const char* const kOptionsHelp = R"(Mount options:
  size=SIZE               Create POOL with this size, such as 1G, if it is missing
  grow_limit=SIZE         The most that 'pmfusectl grow' can give POOL during this mount
  checksums=on|off        Whether a pool that this mount formats checks file data (default on)
  cache=MODE              writethrough (default), none or writeback
  ro                      Write nothing to the pool, even after a crash
  remount                 Change the generic flags of the mount at MOUNTPOINT, such as ro or rw
  sync                    Make each operation durable before it returns
  relatime                When to update access times: this (default), noatime or strictatime
  allow_other             Serve all users (root's default); noallow_other serves only you
  nodirect                Admit no direct clients
  commit=MODE             ordered (fences; the default on PM) or batched (one intent for a round)
  persist_interval=TIME   Wait this long before persisting, even if requests pause: 1ms to 3600s
  persisters=N            Persister threads (default: one per NUMA node of the pool)
  threads=N               Request threads (default: one per CPU, from 4 to 16)
  busy_poll=N             Microseconds to poll for the next request (default 50; 0 is never)
  flush=HOW               auto (default), cacheline, none or msync
  write_split=HOW         auto (default), off, adaptive, 256 or 512
  separation=on|off       Keep metadata and hot, warm and cold data in separate extents (default on)
  hot_ext=LIST            Extensions of files that are soon rewritten or removed, such as db:tmp
  cold_ext=LIST           Extensions of files that seldom change, such as mp4:jpg
  cleaner=on|off          Compact sparse extents while idle (default on)
The generic options of mount(8) work too. Unmount with 'fusermount3 -u MOUNTPOINT'.)";

namespace {

using std::chrono::milliseconds;

constexpr milliseconds kIntervalOnMemory{10};
// A batch costs a write to a disk and a wait for it, so batches should be few.
constexpr milliseconds kIntervalWithMsync{1000};
constexpr unsigned kIntervalSecondsMax = 3600;

Outcome<milliseconds> interval_of(const Option& option) {
  std::string_view text = option.text();
  unsigned unit_ms = 1;
  if (text.ends_with("ms")) {
    text.remove_suffix(2);
  } else if (text.ends_with('s')) {
    text.remove_suffix(1);
    unit_ms = 1000;
  }
  const Outcome<unsigned> count = Option(text).number(1, kIntervalSecondsMax * 1000 / unit_ms);
  if (!count) return option.bad("give whole milliseconds or seconds, from 1ms to 3600s");
  return milliseconds(*count * unit_ms);
}

template <class T>
Outcome<T> value_of(const Option& option, Outcome<T> (*parse)(std::string_view)) {
  Outcome<T> value = parse(option.value());
  if (!value) return option.bad(value.error().message);
  return value;
}

Outcome<bool> is_on(const Option& option) {
  if (option.value() != "on" && option.value() != "off") return option.bad("give on or off");
  return option.value() == "on";
}

Outcome<std::string> extensions_of(const Option& option) {
  if (is_extension_list(option.value())) return std::string(option.value());
  return option.bad("give extensions without their dots, separated by colons");
}

// False if there is no such option.
Outcome<bool> take(DaemonOptions& options, const Option& option) {
  if (option.text() == "remount") {
    options.is_remount = true;
  } else if (option.has_name("size")) {
    options.pool.create_bytes = PMFUSE_TRY(value_of(option, parse_size));
  } else if (option.has_name("grow_limit")) {
    options.pool.grow_limit_bytes = PMFUSE_TRY(value_of(option, parse_size));
    if (*options.pool.grow_limit_bytes > kPoolBytesMax) return option.bad("give at most 64T");
  } else if (option.has_name("checksums")) {
    options.checksums = PMFUSE_TRY(is_on(option));
  } else if (option.has_name("flush")) {
    options.pool.flush = PMFUSE_TRY(value_of(option, parse_flush_mode));
  } else if (option.has_name("write_split")) {
    options.pool.write_split = PMFUSE_TRY(value_of(option, parse_write_split));
  } else if (option.has_name("commit")) {
    options.commit = commit_mode_named(option.value());
    if (!options.commit) return option.bad("give ordered or batched");
  } else if (option.has_name("persisters")) {
    options.persisters = PMFUSE_TRY(option.number(1, 16));
  } else if (option.has_name("persist_interval")) {
    options.persist_interval = PMFUSE_TRY(interval_of(option));
  } else if (option.has_name("separation")) {
    options.separation = PMFUSE_TRY(is_on(option));
  } else if (option.has_name("cleaner")) {
    options.cleaner = PMFUSE_TRY(is_on(option));
  } else if (option.has_name("hot_ext")) {
    options.hot_extensions = PMFUSE_TRY(extensions_of(option));
  } else if (option.has_name("cold_ext")) {
    options.cold_extensions = PMFUSE_TRY(extensions_of(option));
  } else {
    return false;
  }
  return true;
}

// On a remount, mount(8) passes back what the kernel shows of the mount.
bool is_shown_by_kernel(const Option& option) {
  return option.has_name("user_id") || option.has_name("group_id") || option.has_name("seclabel");
}

bool restart_can_change(const Option& option) {
  constexpr std::string_view kChangeable[] = {
      "threads",     "busy_poll",  "commit",  "persisters", "persist_interval",
      "write_split", "separation", "hot_ext", "cold_ext",   "cleaner"};
  return std::ranges::any_of(kChangeable,
                             [&](std::string_view name) { return option.has_name(name); });
}

AtimeMode atime_mode_of(const SessionOptions& options) {
  if (options.no_atime) return AtimeMode::kNever;
  return options.strict_atime ? AtimeMode::kStrict : AtimeMode::kRelative;
}

}  // namespace

Outcome<DaemonOptions> parse_daemon_options(const std::vector<std::string>& lists, bool is_sloppy) {
  DaemonOptions options;
  const bool is_remount = std::ranges::count(split_options(lists), "remount", &Option::text) != 0;
  const auto take_own = [&](const Option& option) -> Outcome<> {
    if (PMFUSE_TRY(take(options, option)) || (is_remount && is_shown_by_kernel(option))) return {};
    if (!is_sloppy) return option.bad("there is no such option; see 'pmfuse --help'");
    log(LogLevel::kInfo, "ignoring the unknown option '{}'", printable(option.text()));
    return {};
  };
  options.session = PMFUSE_TRY(parse_session_options(lists, take_own));
  options.pool.read_only = options.session.read_only;
  options.pool.may_grow = true;
  return options;
}

Outcome<> check_only_flags_change(const DaemonOptions& present, const std::string& list,
                                  std::uint64_t pool_bytes) {
  const std::vector<std::string> lists = {list};
  DaemonOptions wanted = present;
  std::optional<Option> culprit;
  for (const Option& option : split_options(lists)) {
    if (!PMFUSE_TRY(take_session_option(wanted.session, option))) PMFUSE_TRY(take(wanted, option));
    wanted.session.set_generic_flags(present.session.generic_flags());
    // The kernel may show a label in other words than it was given.
    const auto is_no_change = [&](const std::string& text) {
      return is_security_label(text) || std::ranges::count(present.session.for_libfuse, text) != 0;
    };
    if (std::ranges::all_of(wanted.session.for_libfuse, is_no_change))
      wanted.session.for_libfuse = present.session.for_libfuse;
    if (wanted.pool.create_bytes == pool_bytes)
      wanted.pool.create_bytes = present.pool.create_bytes;
    wanted.is_remount = present.is_remount;
    // A later option may take an earlier one back.
    if (wanted == present) {
      culprit.reset();
    } else if (!culprit) {
      culprit = option;
    }
  }
  if (!culprit) return {};
  return culprit->bad(restart_can_change(*culprit)
                          ? "a remount cannot change it; use 'pmfusectl restart -o'"
                          : "a remount cannot change it; unmount and mount again");
}

Outcome<> check_restart_can_change(const DaemonOptions& present, const std::string& list) {
  const std::vector<std::string> lists = {list};
  for (const Option& option : split_options(lists)) {
    DaemonOptions wanted = present;
    if (!PMFUSE_TRY(take_session_option(wanted.session, option)) &&
        !PMFUSE_TRY(take(wanted, option)))
      return option.bad("there is no such option; see 'pmfuse --help'");
    if (wanted == present || restart_can_change(option)) continue;
    return option.bad(wanted.session.generic_flags() != present.session.generic_flags()
                          ? "a restart cannot change it; use 'mount -o remount'"
                          : "a restart cannot change it; unmount and mount again");
  }
  return {};
}

MountOptions DaemonOptions::for_engine(const MappedMedium& medium) const {
  return {
      .read_only = session.read_only,
      .sync = session.sync,
      .sync_may_end = true,
      // Where a fence is a write to a disk, dependent records had better share one.
      .commit = commit.value_or(medium.is_paged() ? CommitMode::kBatched : CommitMode::kOrdered),
      .persisters = persisters.value_or(record_directory.empty() ? medium.numa_node_count() : 1),
      .persister_cpus = medium.near_cpus(),
      .persist_interval =
          persist_interval.value_or(medium.is_paged() ? kIntervalWithMsync : kIntervalOnMemory),
      // A batch would hide the states between its operations from a crash test.
      .shares_rounds = record_directory.empty(),
      .persists_newest_first = persists_newest_first,
      // With one persister and one queue, a trace does not depend on which CPU has served each
      // request.
      .cpus = record_directory.empty() ? 0U : 1U,
      .atime = atime_mode_of(session),
      .has_stable_buffers = true,
      .separate_heads = separation,
      .hot_extensions = hot_extensions,
      .cold_extensions = cold_extensions};
}

}  // namespace pmfuse
