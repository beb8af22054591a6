// Showing that the checker can fail. For each flush and each fence in the code there is a case that
// goes wrong without that site. The switches have no default, so a new site does not compile until
// it has a case.
#include <fmt/format.h>

#include "verify/crashcheck/crashcheck.h"

namespace pmfuse::crashcheck {
namespace {

const char* case_that_needs(FlushSite site) {
  using enum FlushSite;
  switch (site) {
    case kStreamedData:
    case kNewObject:
    case kAllocation:
    case kInodeCopy:
    case kIntent:
    case kCommitWord:
    case kRelease:
    case kMountState:
      return "scenario/rename-over-file";
    case kGeneration:
      return "scenario/generations";
    case kOverwrite:
      return "scenario/overwrite";
    case kErasedSum:
      return "scenario/sum-overwrite";
    case kFirstShare:
      return "scenario/clone";
    case kUndoneShare:
      return "maintenance/undone-share";
    case kMappedData:
      return "maintenance/mapping";
    case kExtentMap:
    case kExtentOwner:
      return "scenario/new-extent";
    case kRetire:
      return "scenario/link-after-rename";
    case kSnapshot:
      return "maintenance/snapshot";
    case kDissolve:
    case kNewOwner:
      return "maintenance/dissolve";
    case kMapSum:
      return "maintenance/map-sums";
    case kNewCoffer:
      return "coffer/create";
    case kFreeExtent:
      return "coffer/home-becomes-home";
    case kDeadClient:
      return "client/single/22";
    case kUnmarks:
      return "direct/scenario/large-xattr";
    case kInherited:
      return "scenario/successor";
    case kStaleLink:
    case kSweptMap:
      return "scenario/successor-reclaims";
    case kNewSum:
      return "maintenance/known-sums";
    case kStatus:
      return "maintenance/status";
    case kSuperblock:
      return "maintenance/feature";
    case kPoolSize:
    case kGrownTable:
    case kOldBackup:
      return "maintenance/grow";
    case kFormat:
      return "maintenance/format";
    case kRepair:
      return "maintenance/repair";
  }
  return "";
}

const char* case_that_needs(FenceSite site) {
  using enum FenceSite;
  switch (site) {
    case kStreamedData:
    case kPrepare:
    case kIntent:
    case kCommit:
    case kMountState:
      return "scenario/rename-over-file";
    case kOverwrite:
      return "scenario/overwrite";
    case kErasedSum:
      return "scenario/sum-overwrite";
    case kFirstShare:
      return "scenario/clone";
    case kUndoneShare:
      return "maintenance/undone-share";
    case kMappedData:
      return "maintenance/mapping";
    case kExtentMap:
      return "scenario/new-extent";
    case kExtentOwner:
      return "scenario/shared-extent";
    case kRetire:
      return "scenario/link-after-rename";
    case kSnapshot:
      return "maintenance/snapshot";
    case kDissolve:
    case kNewOwner:
      return "maintenance/dissolve";
    case kMapSum:
      return "maintenance/map-sums";
    case kNewCoffer:
      return "coffer/create";
    case kFreeExtent:
      return "coffer/home-becomes-home";
    case kGeneration:
      return "scenario/generations";
    case kUnmarks:
      return "direct/scenario/large-xattr";
    case kInherited:
      return "scenario/successor";
    case kReclaim:
      return "scenario/successor-reclaims";
    case kStatus:
      return "maintenance/status";
    case kSuperblock:
      return "maintenance/feature";
    case kPoolSize:
    case kOldBackup:
      return "maintenance/grow";
    case kFormat:
      return "maintenance/format";
    case kRepair:
      return "maintenance/repair";
  }
  return "";
}

}  // namespace

std::vector<Site> all_sites() {
  std::vector<Site> sites;
  sites.reserve(kFlushSiteCount + kFenceSiteCount);
  for (int i = 0; i < kFlushSiteCount; ++i) sites.emplace_back(static_cast<FlushSite>(i));
  for (int i = 0; i < kFenceSiteCount; ++i) sites.emplace_back(static_cast<FenceSite>(i));
  return sites;
}

std::string name_of(Site site) {
  if (const auto* flush = std::get_if<FlushSite>(&site))
    return fmt::format("flush:{}", pmfuse::name_of(*flush));
  return fmt::format("fence:{}", pmfuse::name_of(std::get<FenceSite>(site)));
}

Outcome<Site> site_named(std::string_view name) {
  if (name.empty()) return Site();
  std::string names;
  std::string meant;
  for (const Site site : all_sites()) {
    const std::string full = name_of(site);
    if (full == name) return site;
    names += " " + full;
    if (full.substr(full.find(':') + 1) == name)
      meant += fmt::format("{}'{}'", meant.empty() ? "" : " or ", full);
  }
  if (!meant.empty())
    return problem(EINVAL, fmt::format("there is no site '{}'; did you mean {}?", name, meant));
  return problem(EINVAL, fmt::format("there is no site '{}'; the sites are:{}", name, names));
}

Outcome<Report> check_without(Site site, Options options) {
  const auto* flush = std::get_if<FlushSite>(&site);
  // With another seed the likeliest case may pass, so the other families get their turn.
  options.only = {
      flush != nullptr ? case_that_needs(*flush) : case_that_needs(std::get<FenceSite>(site)),
      "scenario", "coffer", "direct", "client"};
  options.dropped = site;
  options.images = 0;
  options.jobs = 1;
  return check(options);
}

}  // namespace pmfuse::crashcheck
