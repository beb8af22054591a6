// What a user does with a pool after a crash: write to each coffer, extend each file, delete
// everything, and expect all the space back.
#pragma once

#include "crashcheck/dice.h"
#include "crashcheck/inspect.h"
#include "engine/engine.h"

namespace pmfuse::crashcheck {

// `tree` is what the engine shows. The dice decide when reclaim runs, and which coffers are emptied
// before they are deleted.
Outcome<> use_and_empty(Engine& engine, const Medium& medium, const Tree& tree,
                        const Inspection& inspection, Dice& dice);

}  // namespace pmfuse::crashcheck
