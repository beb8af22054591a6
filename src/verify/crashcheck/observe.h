// Reading a mounted pool into a Tree, through the calls that a user has.
#pragma once

#include "verify/crashcheck/oracle/contract.h"
#include "volume/volume.h"

namespace pmfuse::crashcheck {

// Changes no access time if the mount is read-only or noatime. Fails if a call does, or if the
// directories do not form a tree.
Outcome<Tree> observe(Volume& engine);
// The bytes from `begin` to the end of a file.
Result<Content> observe_content(Volume& engine, const Stat& file, std::uint64_t begin = 0);
// Its block count leaves out provisional pages, which a crash may take away at any time.
Outcome<Reported> reported_in(Volume& engine, const Stat& stat);
Outcome<std::uint64_t> count_provisional_pages(Volume& engine, const Stat& stat);
// Whether the file ends inside a shared page, so that even growing by a hole takes a new page.
Outcome<bool> has_shared_tail(Volume& engine, const Stat& stat);
// The coffers that have a home in the extent table, with a name or not.
std::vector<CofferId> coffers_on(const Medium& medium);

tl::unexpected<Problem> failed_call(std::string_view what, int error);

// Turns the refusal of a call that has to succeed into a violation.
template <class T>
Outcome<T> must(std::string_view what, Result<T> result) {
  if (!result) return failed_call(what, result.error());
  if constexpr (std::is_void_v<T>) {
    return {};
  } else {
    return *std::move(result);
  }
}

// If `outcome` is a violation, starts its message with a line that says where the violation
// happened.
template <class Describe>
Outcome<> within(Outcome<> outcome, const Describe& describe) {
  if (!outcome) outcome.error().message.insert(0, describe() + "\n");
  return outcome;
}

// Destroys an engine without letting the engine make another store, as a crash would.
struct Abandon {
  void operator()(Volume* engine) const;
};
using Mount = std::unique_ptr<Volume, Abandon>;

// No threads, and a clock that shows what set_clock() last set on this thread.
MountOptions without_threads(MountOptions options);
Outcome<Mount> mount(Medium& medium, const MountOptions& options, bool admits_clients = false);
Outcome<> unmount(Mount engine);
void set_clock(std::int64_t seconds);

}  // namespace pmfuse::crashcheck
