#include "volume/reopening.h"

#include "base/log.h"
#include "core/persist/intent.h"
#include "volume/carried_inode.h"

namespace pmfuse {

Reopening::Reopening(CofferTable& table, CofferEntry& entry) : table_(table), entry_(entry) {
  if (entry.coffer) held_ = entry.coffer->fs().held_inodes();
}

void Reopening::finish() {
  const CofferId id = entry_.id;
  entry_.coffer.reset();
  table_.extents.reread(id);
  std::optional<Damage> damage;
  try {
    recover_intents(table_.pool_of(id), id, table_.options.read_only);
  } catch (const Damage& found) {
    damage = found;
  }
  try {
    table_.open_into_entry(id, damage);
  } catch (const std::system_error&) {
    log(LogLevel::kWarning, "coffer {} is sync until the next mount, for want of a thread", id);
    table_.open_into_entry(id, damage, /*with_threads=*/false);
  }
  Result<Call> call = entry_.get().and_then([](Coffer* coffer) { return coffer->begin_call(); });
  for (const HeldInode& held : held_) {
    if (!call || !hold_again(*call, held)) table_.stale_references.add(held.inode, held.references);
  }
}

}  // namespace pmfuse
