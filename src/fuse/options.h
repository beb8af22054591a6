// The daemon's -o options, sorted by the layer that each is for.
#pragma once

#include "engine/types.h"
#include "fuse/session/options.h"
#include "media/mapped_medium.h"

namespace pmfuse {

struct DaemonOptions {
  // The engine's options, with the defaults that suit the medium.
  MountOptions for_engine(const MappedMedium& medium) const;

  SessionOptions session;
  OpenOptions pool;
  std::optional<unsigned> persisters;
  std::optional<std::chrono::milliseconds> persist_interval;
  bool separation = true;
  bool cleaner = true;
  std::string hot_extensions{MountOptions().hot_extensions};
  std::string cold_extensions{MountOptions().cold_extensions};
};

// Parses the arguments of every -o. Where two options disagree, the later one wins.
Outcome<DaemonOptions> parse_daemon_options(const std::vector<std::string>& lists);

// The options, for --help.
extern const char* const kOptionsHelp;

}  // namespace pmfuse
