// Findings as text.
#include <array>

#include <fmt/format.h>

#include "verify/fsck/fsck.h"

namespace pmfuse {

std::string_view name_of(FindingKind kind) {
  constexpr std::array kNames = {"superblock", "state",   "allocation", "bookkeeping",
                                 "coffer",     "inode",   "directory",  "content",
                                 "xattr",      "cut_off", "media"};
  static_assert(kNames.size() == static_cast<std::size_t>(FindingKind::kMedia) + 1);
  return kNames[static_cast<std::size_t>(kind)];
}

std::string describe(const Finding& finding) {
  const std::string range = finding.bytes == 0 ? ""
                                               : fmt::format(" in bytes {} to {}", finding.position,
                                                             finding.position + finding.bytes - 1);
  return fmt::format("{}{}{}{} (at {:#x}; remedy: {})", printable(finding.path),
                     finding.path.empty() ? "" : ": ", finding.what, range, finding.offset,
                     finding.remedy);
}

}  // namespace pmfuse
