// Making and deleting coffers. A coffer hangs from a gate: an empty directory in its parent, which
// lookup crosses. The gate's name and the link to it in the coffer's header change in one intent,
// and that is the commit point. Before it, and after its removal, the coffer is only leaked space.
//
// CofferAdmin has the calls. These are the steps of making one, in order. Each throws Damage.
#pragma once

#include "core/fs/transaction.h"
#include "volume/coffer_table.h"

namespace pmfuse {

// Makes an extent from ExtentTable::take_home() a durable coffer, which is empty and has no gate.
Result<> claim_home(Call& in_parent, CofferId id, const CofferSettings& settings,
                    const PmAttributes& root);

// A coffer keeps a backlog and its threads, so it may be refused with ENOMEM or EAGAIN.
Result<std::unique_ptr<Coffer>> open_new_coffer(CofferTable& table, CofferId id);

// Publishes a change to a gate, and returns once it is durable. It joins the directory renames, so
// that the path to the gate is durable too: an fsync inside the coffer never waits for the parent.
void publish_gate(Transaction& transaction);

}  // namespace pmfuse
