#include "core/fs/inode_cache.h"

namespace pmfuse {
namespace {

constexpr std::size_t kSparesMax = 64;  // In each shard.

// The top bits pick the shard, and the middle ones the bucket.
std::uint64_t hash_of(Offset offset) { return offset / kInodeBytes * 0x9e3779b97f4a7c15ULL; }

}  // namespace

InodeCache::~InodeCache() {
  for (Shard& shard : shards_) {
    for (CachedInode* inode = shard.first_idle; inode != nullptr;) {
      const CachedInode* const idle = std::exchange(inode, inode->next_idle);
      if (!idle->is_hashed) delete idle;
    }
    for (CachedInode* inode : shard.buckets) {
      while (inode != nullptr) {
        show(*inode, false);
        delete std::exchange(inode, inode->next_in_bucket);
      }
    }
  }
}

// A dead inode can stay here long after its slot has passed to another coffer. So it gives up its
// bit as it dies, and never touches it again.
void InodeCache::show(CachedInode& inode, bool is_shown) const {
  if (inode.is_shown != is_shown) cached_.set(inode.offset, is_shown);
  inode.is_shown = is_shown;
}

InodeCache::Shard& InodeCache::shard_of(Offset offset) {
  return shards_[hash_of(offset) >> (64 - kShardBits)];
}

CachedInode*& InodeCache::Shard::bucket_of(Offset offset) {
  return buckets[hash_of(offset) << kShardBits >> (64 - std::countr_zero(buckets.size()))];
}

// All that a new CachedInode needs is allocated here, so that std::bad_alloc leaves the shard as it
// was.
CachedInode& InodeCache::Shard::blank_spare() {
  if (count == buckets.size()) grow();
  if (spares.empty()) return *spares.emplace_back(std::make_unique<CachedInode>());
  std::destroy_at(spares.back().get());
  return *std::construct_at(spares.back().get());
}

CachedInode* InodeCache::Shard::hash_spare() {
  CachedInode* const inode = spares.back().release();
  spares.pop_back();
  hash(inode);
  inode->is_hashed = true;
  ++count;
  return inode;
}

CachedInode* InodeCache::Shard::find(Offset offset) {
  CachedInode* inode = buckets.empty() ? nullptr : bucket_of(offset);
  while (inode != nullptr && inode->offset != offset) inode = inode->next_in_bucket;
  return inode;
}

void InodeCache::Shard::grow() {
  const std::size_t size = std::max<std::size_t>(8, buckets.size() * 2);
  for (CachedInode* old : std::exchange(buckets, std::vector<CachedInode*>(size))) {
    while (old != nullptr) hash(std::exchange(old, old->next_in_bucket));
  }
}

void InodeCache::Shard::hash(CachedInode* inode) {
  inode->next_in_bucket = std::exchange(bucket_of(inode->offset), inode);
}

void InodeCache::Shard::unhash(CachedInode* inode) {
  CachedInode** link = &bucket_of(inode->offset);
  while (*link != inode) link = &(*link)->next_in_bucket;
  *link = inode->next_in_bucket;
  inode->is_hashed = false;
  --count;
}

void InodeCache::Shard::push_idle(CachedInode* inode) {
  inode->is_in_idle_list = true;
  inode->next_idle = nullptr;
  (first_idle == nullptr ? first_idle : last_idle->next_idle) = inode;
  last_idle = inode;
}

CachedInode* InodeCache::acquire(Offset offset, absl::FunctionRef<bool(CachedInode&)> load,
                                 bool replace_dead) {
  Shard& shard = shard_of(offset);
  const LockGuard lock(shard.lock);
  CachedInode* inode = shard.find(offset);
  if (inode == nullptr || (replace_dead && !inode->is_live)) {
    // An inode that is not cached has no pending record, so the medium has its latest state.
    if (!load(shard.blank_spare())) return nullptr;
    if (inode != nullptr) shard.unhash(inode);
    inode = shard.hash_spare();
  }
  if (!inode->is_live.load(std::memory_order_acquire)) return nullptr;
  show(*inode, true);
  ++inode->references;
  return inode;
}

CachedInode* InodeCache::acquire_cached(Offset offset, std::uint64_t references) {
  Shard& shard = shard_of(offset);
  const LockGuard lock(shard.lock);
  CachedInode* const inode = shard.find(offset);
  if (inode == nullptr || !inode->is_live.load(std::memory_order_acquire)) return nullptr;
  show(*inode, true);
  inode->references += references;
  return inode;
}

CachedInode* InodeCache::insert(Offset offset) {
  Shard& shard = shard_of(offset);
  const LockGuard lock(shard.lock);
  if (CachedInode* const previous = shard.find(offset)) {
    if (previous->is_live) throw Damage{offset, "an inode in use is free in its map"};
    shard.unhash(previous);  // Its last holder or the idle list will delete it.
  }
  CachedInode& inode = shard.blank_spare();
  inode.offset = offset;
  inode.references = 1;
  show(inode, true);
  return shard.hash_spare();
}

bool InodeCache::release(CachedInode& inode, std::uint64_t references,
                         absl::FunctionRef<bool()> needs_more_work) {
  Shard& shard = shard_of(inode.offset);
  const LockGuard lock(shard.lock);
  inode.references -= std::min(references, inode.references);
  if (inode.references != 0) return false;
  if (inode.is_live.load(std::memory_order_relaxed) && needs_more_work()) {
    if (!inode.is_live.load(std::memory_order_relaxed)) show(inode, false);
    inode.references = 1;
    return true;
  }
  inode.was_used_again = inode.is_in_idle_list;
  if (inode.is_in_idle_list) return false;
  if (persister_.is_known_durable(inode.last_record)) {
    evict(shard, &inode);
  } else {
    shard.push_idle(&inode);
    evict_idle(shard);
  }
  return false;
}

void InodeCache::evict(Shard& shard, CachedInode* inode) const {
  ranges_.revoke(*inode);
  if (inode->is_hashed) {
    shard.unhash(inode);
    show(*inode, false);
  }
  std::unique_ptr<CachedInode> spare(inode);
  if (keeps_spares_ && shard.spares.size() < kSparesMax) shard.spares.push_back(std::move(spare));
  if (!keeps_spares_ && shard.count == 0) shard.buckets = std::vector<CachedInode*>();
}

void InodeCache::evict_idle(Shard& shard) const {
  while (CachedInode* const inode = shard.first_idle) {
    const bool must_wait =
        inode->references == 0 && !persister_.is_known_durable(inode->last_record);
    // An inode that is always being changed must not hold up those behind it in the list.
    if (must_wait && !inode->was_used_again) return;
    inode->was_used_again = false;
    shard.first_idle = inode->next_idle;
    inode->is_in_idle_list = false;
    if (must_wait) {
      shard.push_idle(inode);
    } else if (inode->references == 0) {
      evict(shard, inode);
    }
  }
}

void InodeCache::trim() {
  for (Shard& shard : shards_) {
    const LockGuard lock(shard.lock);
    evict_idle(shard);
  }
}

bool InodeCache::retire_if_only_reference(CachedInode& inode,
                                          absl::FunctionRef<bool()> may_retire) {
  const LockGuard lock(shard_of(inode.offset).lock);
  if (inode.references != 1 || !may_retire()) return false;
  inode.is_live.store(false, std::memory_order_relaxed);
  show(inode, false);
  return true;
}

std::vector<CachedInode*> InodeCache::take_orphans() {
  std::vector<CachedInode*> orphans;
  for (Shard& shard : shards_) {
    const LockGuard lock(shard.lock);
    for (CachedInode* const first : shard.buckets) {
      for (CachedInode* inode = first; inode != nullptr; inode = inode->next_in_bucket) {
        if (!inode->is_live || inode->attributes().link_count != 0) continue;
        inode->is_live = false;
        show(*inode, false);
        orphans.push_back(inode);
      }
    }
  }
  return orphans;
}

void InodeCache::for_each_held(absl::FunctionRef<void(const CachedInode&)> visit) const {
  for (const Shard& shard : shards_) {
    const LockGuard lock(shard.lock);
    for (const CachedInode* const first : shard.buckets) {
      for (const CachedInode* inode = first; inode != nullptr; inode = inode->next_in_bucket) {
        if (inode->references != 0 && inode->is_live) visit(*inode);
      }
    }
  }
}

std::uint64_t InodeCache::size() const {
  std::uint64_t size = 0;
  for (const Shard& shard : shards_) {
    const LockGuard lock(shard.lock);
    size += shard.count;
  }
  return size;
}

}  // namespace pmfuse
