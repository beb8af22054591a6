#include "volume/reopening.h"

#include "base/log.h"
#include "core/persist/intent.h"

namespace pmfuse {
namespace {

// Adds references to the inode, if it is still there.
bool hold_again(Call& call, const HeldInode& held) {
  try {
    const Pin inode = call.try_pin(held.inode);
    // A repair may have had to make the root anew, and it is still the root.
    if (!inode || (inode->generation != held.generation && held.inode != call.fs.root()))
      return false;
    const ReadLock lock(call, *inode);  // A shared coffer reads its state only now.
    return call.fs.inodes.acquire_cached(held.inode, held.references) != nullptr;
  } catch (const Damage& damage) {
    call.fs.health.report(damage);
    return false;
  }
}

}  // namespace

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
