// Carrying out a survey's plan, in three steps. fsck() surveys the pool again after each, so a step
// may leave bookkeeping to the next, and a run that follows a power cut is no special case.
//
// Two rules make a repair safe to interrupt. The pool is marked as damaged throughout, so no mount
// writes to it and no survey takes what is cut off for a leak. And whatever is to be kept is
// allocated in the maps before any pointer to it is changed.
//
// All of these throw Damage if the medium fails.
#pragma once

#include "check/editor.h"

namespace pmfuse {

// Makes everything that is kept consistent, and frees the rest.
void mend(Editor& editor, const Plan& plan);

// Gives the orphans and remnants of a mended pool names in lost+found, as far as there is room, and
// returns their paths. If lost+found has to be made and would take room that they need, it changes
// nothing and returns nothing; they can then go in the root instead.
enum class AdoptInto { kLostFound, kRoot };
std::optional<std::vector<std::string>> adopt(Editor& editor, const Plan& plan, AdoptInto where);

// Leaves the pool as a clean unmount does.
void finish(Editor& editor, const Plan& plan);

}  // namespace pmfuse
