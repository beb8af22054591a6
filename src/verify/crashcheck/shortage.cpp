#include "verify/crashcheck/shortage.h"

#include <algorithm>

#include <fmt/format.h>

#include "verify/crashcheck/observe.h"

namespace pmfuse::crashcheck {
namespace {

// An operation needs at most this much beyond its data: tree nodes, entries, inodes.
constexpr std::uint64_t kOverheadPages = 24;

// A file in the coffer that has to find the space.
std::string_view path_that_needs_space(const Action& action) {
  using enum Verb;
  if (action.verb == kCopy) return action.other;
  const bool takes_file = action.verb == kTmpfile || action.verb == kLink ||
                          (action.verb > kWhiteout && action.verb != kCoffer);
  return takes_file ? action.path : split_path(action.path).first;
}

// The space that an action must have all at once. A write can make do with less.
std::uint64_t bytes_needed_by(const Action& action) {
  using enum Verb;
  if (action.verb == kCoffer) return kExtentBytes;
  if (action.verb == kSetxattr) return action.numbers[0];
  return action.verb >= kAllocate && action.verb <= kFill ? action.numbers[1] : 0;
}

Outcome<bool> may_need_space(Volume& engine, const Action& action, Caller& caller) {
  using enum Verb;
  constexpr std::array kNeedNoSpace = {kUnlink, kRmdir, kDeleteCoffer, kPurgeCoffer};
  if (action.verb != kTruncate) return std::ranges::count(kNeedNoSpace, action.verb) == 0;
  const Stat file = PMFUSE_TRY(must("stat", caller.find(action.path)));
  return action.numbers[0] > file.size_bytes && PMFUSE_TRY(has_shared_tail(engine, file));
}

bool has_free_extent(Volume& engine) {
  const std::uint64_t pool_bytes = engine.size_bytes();
  std::uint64_t taken = root_coffer_of(pool_bytes);
  for (const CofferInfo& coffer : engine.admin().list_coffers()) taken += coffer.extents;
  return taken < pool_bytes / kExtentBytes;
}

}  // namespace

Outcome<> expect_lack_of_space(Volume& engine, const Action& action, int error, Caller& caller) {
  using enum Verb;
  if (!is_lack_of_space(error) || !PMFUSE_TRY(may_need_space(engine, action, caller)))
    return failed_call("the operation", error);
  if (action.verb == kCoffer && error == ENOSPC && !has_free_extent(engine)) return {};

  const CofferInfo coffer = PMFUSE_TRY(
      must("describing a coffer", coffer_of(engine, caller, path_that_needs_space(action))));
  const std::uint64_t owned_bytes = coffer.extents * kExtentBytes;
  if (action.verb == kSetCoffer) {
    const std::uint64_t quota = settings_in(action).quota_bytes;
    if (error == EDQUOT && quota != 0 && owned_bytes > quota) return {};
    return failed_call("the operation", error);
  }
  if ((error == EDQUOT) != (owned_bytes == coffer.settings.quota_bytes))
    return failed_call("the operation", error);

  const Space space = PMFUSE_TRY(must("statfs", engine.space(coffer.root)));
  if (space.available_pages < bytes_needed_by(action) / kPageBytes + kOverheadPages) return {};
  return violation(fmt::format("no space, with {} pages available", space.available_pages));
}

}  // namespace pmfuse::crashcheck
