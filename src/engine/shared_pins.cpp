// References in a direct coffer. A process counts its own in its nodes, and pins an inode's shared
// entry while it has any. An inode with no name is destroyed by whoever drops the last pin.
#include "alloc/maps.h"
#include "engine/clients.h"
#include "engine/coffers.h"

namespace pmfuse {

// Another process may be changing the inode, so this reads only what never changes. The rest is
// read, and all of it checked, when the node is first locked.
bool Coffer::load_shared(Offset inode, Evidence evidence, Node& node) {
  if (!is_allocated_inode(pool, inode)) return false;
  pool.check_readable(inode, kInodeBytes);
  InodeEntry& entry = sharing->entry(inode);
  if (!entry.pin(sharing->client, evidence)) return false;
  const Medium& medium = pool.medium();
  const std::uint64_t selector = medium.load(inode);
  node.offset = inode;
  node.generation = generation_of(selector);
  node.birth_time = medium.load(inode + offsetof(PmInode, birth_time));
  node.type = medium.load(twin_at(inode, twin_of(selector) % 2)) & S_IFMT;
  node.is_shared = true;
  node.version.store(entry.version.load(std::memory_order_relaxed) - 1, std::memory_order_relaxed);
  node.is_live.store(true, std::memory_order_relaxed);
  census.report_inode(inode);
  return true;
}

void Coffer::release_shared(Node& node, std::uint64_t references) {
  for (; nodes.release(node, references); references = 1) {
    InodeEntry& entry = sharing->entry(node.offset);
    try {
      // Whoever has it locked has pinned it since, and the next round leaves it to them.
      const std::unique_lock lock(node, std::try_to_lock);
      if (!lock) {
        if (!sharing->steward->is_alive()) entry.suspect_orphan(false);
      } else if (node.attributes().link_count != 0) {
        entry.suspect_orphan(false);
      } else if (nodes.retire_if_unshared(node)) {
        destroy(node);
      }
    } catch (const Damage& damage) {
      health.report(damage);
      entry.suspect_orphan(false);
    }
  }
}

// Whoever drops the last pin of an orphan destroys it.
void Coffer::destroy_stray_orphans() {
  if (!clients.left_orphans.exchange(false)) return;
  sharing->block.for_each_entry([&](Offset inode, const InodeEntry& entry) {
    try {
      if (entry.is_stray_orphan()) try_pin(inode, Evidence::kOrphan);
    } catch (const Damage& damage) {
      health.report(damage);
    }
  });
}

// Ends the clients' calls for good, and makes the maps exact. False if they may show a leak.
bool Coffer::settle_clients() {
  if (!sharing->halt(kHaltPatience) || clients.numbers != 0) return false;
  const Sitting sitting(sharing.get());
  for (const HeldInode& held : held_inodes()) {
    if (const Pin node = try_pin(held.inode)) release(*node, held.references);
  }
  destroy_stray_orphans();
  for (const std::uint32_t extent : coffers.extents->extents_of(id))
    pool.medium().flush(FlushSite::kUnmarks, extent * kExtentBytes, kPageBytes);
  return pool.medium().fence(FenceSite::kUnmarks) && !clients.left_leaks;
}

}  // namespace pmfuse
