// Comparing a page of a file, its inline data or a symlink's target with its checksum.
//
// A repair never works out a new sum for bytes that fail the old one, which would hide the damage.
// It corrects one wrong byte of the sum or of a target, since the rest then confirms it.
#pragma once

#include "core/structures/sums.h"
#include "verify/fsck/checking/context.h"

namespace pmfuse {

// Returns false if the bytes are known to be wrong. `attributes` are those of the block's inode.
bool check_sum(CheckContext& context, const Block& block, const PmAttributes& attributes,
               bool is_shared, Route route);

}  // namespace pmfuse
