#include "fuse/options.h"

#include "base/sizes.h"
#include "engine/temperature.h"

namespace pmfuse {

const char* const kOptionsHelp = R"(Mount options:
  size=SIZE               Create POOL with this size, such as 1G, if it is missing
  cache=MODE              writethrough (default), none or writeback
  ro                      Write nothing to the pool, even after a crash
  sync                    Make each operation durable before it returns
  relatime                When to update access times: this (default), noatime or strictatime
  allow_other             Serve all users (root's default); noallow_other serves only you
  nodirect                Admit no direct clients, which makes each open and close cheaper
  persist_interval=TIME   Such as 10ms (the default on PM) or 1s (the default with msync)
  persisters=N            Persister threads (default: one per NUMA node of the pool)
  threads=N               Request threads (default: one per CPU, from 4 to 16)
  busy_poll=N             Microseconds to poll for the next request (default 50; 0 is never)
  flush=HOW               auto (default), cacheline, none or msync
  write_split=HOW         auto (default), off, adaptive, 256 or 512
  separation=on|off       Keep metadata and hot, warm and cold data in separate extents (default on)
  hot_ext=LIST            Extensions of files that are soon rewritten or removed, such as db:tmp
  cold_ext=LIST           Extensions of files that seldom change, such as mp4:jpg
  cleaner=on|off          Compact sparse extents while idle (default on)
  io_uring                Take requests through io_uring (needs libfuse 3.18 and Linux 6.14)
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

Outcome<> take(DaemonOptions& options, const Option& option) {
  if (option.has_name("size")) {
    options.pool.create_bytes = PMFUSE_TRY(value_of(option, parse_size));
  } else if (option.has_name("flush")) {
    options.pool.flush = PMFUSE_TRY(value_of(option, parse_flush_mode));
  } else if (option.has_name("write_split")) {
    options.pool.write_split = PMFUSE_TRY(value_of(option, parse_write_split));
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
    return option.bad("there is no such option; see 'pmfuse --help'");
  }
  return {};
}

AtimeMode atime_mode_of(const SessionOptions& options) {
  if (options.no_atime) return AtimeMode::kNever;
  return options.strict_atime ? AtimeMode::kStrict : AtimeMode::kRelative;
}

}  // namespace

Outcome<DaemonOptions> parse_daemon_options(const std::vector<std::string>& lists) {
  DaemonOptions options;
  const auto take_own = [&](const Option& option) { return take(options, option); };
  options.session = PMFUSE_TRY(parse_session_options(lists, take_own));
  // The daemon cannot tell when the rings have delivered the last dirty page.
  if (options.session.io_uring && options.session.cache == CacheMode::kWriteback) {
    return problem(EINVAL, "io_uring does not go with cache=writeback; leave one of them out");
  }
  options.pool.read_only = options.session.read_only;
  return options;
}

MountOptions DaemonOptions::for_engine(const MappedMedium& medium) const {
  return {.read_only = session.read_only,
          .sync = session.sync,
          .persisters = persisters.value_or(medium.numa_node_count()),
          .persist_interval =
              persist_interval.value_or(medium.is_paged() ? kIntervalWithMsync : kIntervalOnMemory),
          .shares_direct_coffers = session.serves_direct_coffers(),
          .atime = atime_mode_of(session),
          .separate_heads = separation,
          .hot_extensions = hot_extensions,
          .cold_extensions = cold_extensions};
}

}  // namespace pmfuse
