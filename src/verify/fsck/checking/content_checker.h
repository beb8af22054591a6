// Checking the content of an inode that is not a directory: its file tree, or a symlink's target.
//
// The inode's attributes are the authority. Where the tree disagrees with them, the link at fault
// is recorded as one that should be null, and the pages below it stay unclaimed for salvage.
#pragma once

#include "verify/fsck/checking/context.h"

namespace pmfuse {

// Claims the inode's nodes and pages. Returns how many pages the inode keeps.
std::uint64_t check_content(CheckContext& context, Offset inode, const PmAttributes& attributes,
                            Route route);

// Once every file has been checked: each link to a page that has several must have its tag, and the
// coffer's header must say that it shares pages.
void check_sharing(CheckContext& context);

// True of a symlink whose target is missing, or has more NULs than a repair can replace.
bool is_unusable_symlink(const Pool& pool, Offset inode, const PmAttributes& attributes);

}  // namespace pmfuse
