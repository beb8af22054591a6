// Moving the shared pages (core/fs/clone.h) out of an extent, so that they stay shared.
//
// All the files that have them (sharers.h) are locked first, and a page moves only if as many links
// have been found as its count says. So a busy file or a lack of room leaves a page as it was. The
// first link to each page moves like any other (relocate.h). Once that is durable the other links
// follow it, which needs no space.
//
// Each file has records of its own, so after a crash some may have the old pages and some the new.
// Their bytes are the same, and at most one extent's worth of sharing is lost.
#pragma once

#include "volume/cleaner/relocate.h"

namespace pmfuse {

// Like move_pages(), for the pages that have a count.
Relocation move_shared_pages(Call& call, std::uint32_t extent);

}  // namespace pmfuse
