#include "media/site.h"

#include <array>

namespace pmfuse {

std::string_view name_of(FlushSite site) {
  static constexpr std::array kNames = {
      "streamed-data", "overwrite",    "mapped-data", "erased-sum",  "first-share", "undone-share",
      "extent-map",    "extent-owner", "new-object",  "allocation",  "inode-copy",  "generation",
      "intent",        "commit-word",  "retire",      "release",     "new-coffer",  "free-extent",
      "snapshot",      "dissolve",     "new-owner",   "dead-client", "unmarks",     "inherited",
      "mount-state",   "stale-link",   "swept-map",   "map-sum",     "new-sum",     "status",
      "superblock",    "pool-size",    "grown-table", "old-backup",  "format",      "repair"};
  static_assert(kNames.size() == kFlushSiteCount);
  return kNames[static_cast<std::size_t>(site)];
}

std::string_view name_of(FenceSite site) {
  static constexpr std::array kNames = {
      "streamed-data", "overwrite",    "mapped-data", "erased-sum", "first-share", "undone-share",
      "extent-map",    "extent-owner", "generation",  "prepare",    "intent",      "commit",
      "retire",        "new-coffer",   "free-extent", "snapshot",   "dissolve",    "new-owner",
      "unmarks",       "inherited",    "mount-state", "reclaim",    "map-sum",     "status",
      "superblock",    "pool-size",    "old-backup",  "format",     "repair"};
  static_assert(kNames.size() == kFenceSiteCount);
  return kNames[static_cast<std::size_t>(site)];
}

}  // namespace pmfuse
