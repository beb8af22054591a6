// The daemon's -o options, sorted by the layer that each is for.
#pragma once

#include "core/fs/types.h"
#include "fuse/session/options.h"
#include "media/device/mapped_medium.h"

namespace pmfuse {

struct DaemonOptions {
  bool operator==(const DaemonOptions&) const = default;

  // The engine's options, with the defaults that suit the medium.
  MountOptions for_engine(const MappedMedium& medium) const;

  SessionOptions session;
  OpenOptions pool;
  std::optional<bool> checksums;  // For a pool that the mount formats.
  bool is_in_background = false;
  bool is_remount = false;
  bool marks_source = false;     // See marked_source().
  std::string record_directory;  // Empty unless the daemon records for `pmfusectl crashtest`.
  bool persists_newest_first = false;
  std::optional<CommitMode> commit;
  std::optional<unsigned> persisters;
  std::optional<std::chrono::milliseconds> persist_interval;
  bool separation = true;
  bool cleaner = true;
  std::string hot_extensions{MountOptions().hot_extensions};
  std::string cold_extensions{MountOptions().cold_extensions};
};

// Parses the arguments of every -o. Where two options disagree, the later one wins. If
// `is_sloppy`, unknown ones are skipped.
Outcome<DaemonOptions> parse_daemon_options(const std::vector<std::string>& lists,
                                            bool is_sloppy = false);

// For a remount. Fails if the list would change anything of `present` but its generic flags.
Outcome<> check_only_flags_change(const DaemonOptions& present, const std::string& list,
                                  std::uint64_t pool_bytes);

// For a restart. Fails if the list would change what the kernel, the clients or the pool rely on.
Outcome<> check_restart_can_change(const DaemonOptions& present, const std::string& list);

// The options, for --help.
extern const char* const kOptionsHelp;

}  // namespace pmfuse
