#include "media/site.h"

#include <array>

namespace pmfuse {

std::string_view name_of(FlushSite site) {
  static constexpr std::array kNames = {
      "streamed-data", "overwrite",  "mapped-data", "extent-map",  "extent-owner",
      "new-object",    "allocation", "inode-copy",  "generation",  "intent",
      "commit-word",   "retire",     "release",     "new-coffer",  "free-extent",
      "dead-client",   "unmarks",    "inherited",   "mount-state", "stale-link",
      "swept-map",     "status",     "superblock",  "format",      "repair"};
  static_assert(kNames.size() == kFlushSiteCount);
  return kNames[static_cast<std::size_t>(site)];
}

std::string_view name_of(FenceSite site) {
  static constexpr std::array kNames = {"streamed-data", "overwrite",  "mapped-data", "extent-map",
                                        "extent-owner",  "generation", "prepare",     "intent",
                                        "commit",        "retire",     "new-coffer",  "free-extent",
                                        "unmarks",       "inherited",  "mount-state", "reclaim",
                                        "status",        "superblock", "format",      "repair"};
  static_assert(kNames.size() == kFenceSiteCount);
  return kNames[static_cast<std::size_t>(site)];
}

}  // namespace pmfuse
