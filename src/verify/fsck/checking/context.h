// What the checkers of one coffer read and add to during a walk, and the check of a single link.
#pragma once

#include "verify/fsck/checking/defects.h"
#include "verify/fsck/checking/home_state.h"
#include "verify/fsck/checking/space_checker.h"

namespace pmfuse {

struct CheckContext {
  // Checks the coffer's header and intent slots. For `contests`, see SpaceChecker.
  CheckContext(const CofferScope& checked, Contests& contests)
      : scope(checked),
        pool(checked.pool),
        home(checked),
        log(checked, home.errors),
        space(checked, log, contests),
        defects{.wrong_words = home.corrections} {}
  CheckContext(const CheckContext&) = delete;

  const CofferScope& scope;
  const Pool& pool;
  const HomeState home;
  FindingLog log;
  SpaceChecker space;
  Defects defects;
  // By extent and page, the checksum that each shared page has proved to have, as a PageSum's word.
  std::unordered_map<std::uint32_t, std::array<std::uint64_t, kPagesPerExtent>> sums_of_shared;
};

// Returns the link's durable pointer, with a wrong byte corrected, and checks its latest word.
// Returns nothing if the link is beyond correction; the caller reports that.
std::optional<Pointer> check_link(CheckContext& context, Offset link, Route route);

// Records the extent if the pointer leaves the scope. The caller still has to refuse the pointer.
void note_if_foreign(CheckContext& context, Pointer pointer);

}  // namespace pmfuse
