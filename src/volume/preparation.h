// What comes before a change to the bounds of a coffer. It is done while the coffer still serves,
// so that the freeze that follows is short. The caller is in no call.
#pragma once

#include "volume/coffer_table.h"

namespace pmfuse {

// Finishes reclaim unless there are clients, and persists what is pending. EROFS if the coffer
// takes no changes, and EBUSY if a client is stopped in a call.
Result<> prepare_to_freeze(CofferTable& table, CofferId id);
// The rest of that, for a frozen coffer whose clients are halted. Afterwards the medium shows all
// that the coffer has, and nothing else.
Result<> settle_frozen(Call& call);

// Gives the pool those of the coffer's extents that hold nothing.
void give_back_free_extents(CofferTable& table, CofferId id);

// For an error of any of these, or of entering the coffer.
Problem why_not_changed(int error);
// The same for work on one tree, where EIO need not mean that the coffer has stopped.
Problem why_tree_work_failed(int error);

}  // namespace pmfuse
