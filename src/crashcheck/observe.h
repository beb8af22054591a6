// Reading a mounted pool into a Tree, through the calls that a user has.
#pragma once

#include "crashcheck/oracle/contract.h"
#include "engine/engine.h"

namespace pmfuse::crashcheck {

// Changes no access time if the mount is read-only or noatime. Fails if a call does, or if the
// directories do not form a tree.
Outcome<Tree> observe(Engine& engine);
// The bytes from `begin` to the end of a file.
Result<Content> observe_content(Engine& engine, const Stat& file, std::uint64_t begin = 0);
Reported reported_in(const Stat& stat);
// Those that have a home in the extent table, with a name or not.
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

// Puts a line about where it happened before a violation.
template <class Describe>
Outcome<> within(Outcome<> outcome, const Describe& describe) {
  if (!outcome) outcome.error().message.insert(0, describe() + "\n");
  return outcome;
}

// An engine that stops without another store, unless it has been unmounted.
struct Abandon {
  void operator()(Engine* engine) const;
};
using Mount = std::unique_ptr<Engine, Abandon>;

// No threads, and a clock that shows what set_clock() last set on this thread.
MountOptions without_threads(MountOptions options);
Outcome<Mount> mount(Medium& medium, const MountOptions& options);
Outcome<> unmount(Mount engine);
void set_clock(std::int64_t seconds);

}  // namespace pmfuse::crashcheck
