#include "engine/node_table.h"

#include <mutex>

namespace pmfuse {
namespace {

constexpr std::size_t kSparesMax = 64;  // In each shard.

// The top bits pick the shard, and the middle ones the bucket.
std::uint64_t hash_of(Offset inode) { return inode / kInodeBytes * 0x9e3779b97f4a7c15ULL; }

}  // namespace

NodeTable::~NodeTable() {
  for (Shard& shard : shards_) {
    for (Node* node = shard.first_idle; node != nullptr;) {
      const Node* const idle = std::exchange(node, node->next_idle);
      if (!idle->is_hashed) delete idle;
    }
    for (Node* node : shard.buckets) {
      while (node != nullptr) delete std::exchange(node, node->next_in_bucket);
    }
  }
}

NodeTable::Shard& NodeTable::shard_of(Offset inode) {
  return shards_[hash_of(inode) >> (64 - kShardBits)];
}

Node*& NodeTable::Shard::bucket_of(Offset inode) {
  return buckets[hash_of(inode) << kShardBits >> (64 - std::countr_zero(buckets.size()))];
}

Node& NodeTable::Shard::blank_spare() {
  if (spares.empty()) return *spares.emplace_back(std::make_unique<Node>());
  std::destroy_at(spares.back().get());
  return *std::construct_at(spares.back().get());
}

Node* NodeTable::Shard::hash_spare() {
  Node* const node = spares.back().release();
  spares.pop_back();
  hash(node);
  return node;
}

Node* NodeTable::Shard::find(Offset inode) {
  Node* node = buckets.empty() ? nullptr : bucket_of(inode);
  while (node != nullptr && node->offset != inode) node = node->next_in_bucket;
  return node;
}

void NodeTable::Shard::hash(Node* node) {
  const auto push = [this](Node* pushed) {
    pushed->next_in_bucket = std::exchange(bucket_of(pushed->offset), pushed);
  };
  if (++count > buckets.size()) {
    for (Node* old :
         std::exchange(buckets, std::vector<Node*>(std::max<std::size_t>(8, buckets.size() * 2)))) {
      while (old != nullptr) push(std::exchange(old, old->next_in_bucket));
    }
  }
  push(node);
  node->is_hashed = true;
}

void NodeTable::Shard::unhash(Node* node) {
  Node** link = &bucket_of(node->offset);
  while (*link != node) link = &(*link)->next_in_bucket;
  *link = node->next_in_bucket;
  node->is_hashed = false;
  --count;
}

void NodeTable::Shard::push_idle(Node* node) {
  node->is_in_idle_list = true;
  node->next_idle = nullptr;
  (first_idle == nullptr ? first_idle : last_idle->next_idle) = node;
  last_idle = node;
}

Node* NodeTable::acquire(Offset inode, absl::FunctionRef<bool(Node&)> load, Evidence evidence,
                         std::uint64_t references) {
  Shard& shard = shard_of(inode);
  const std::scoped_lock lock(shard.lock);
  Node* node = shard.find(inode);
  // Another process may have made a new inode where this one is still letting go of the old.
  const bool may_be_outdated =
      sharing_ != nullptr && evidence != Evidence::kNumber && node != nullptr && !node->is_live;
  if (node == nullptr || may_be_outdated) {
    // An inode with no node has no pending record, so the medium has its latest state.
    if (!load(shard.blank_spare())) return nullptr;
    if (node != nullptr) shard.unhash(node);
    node = shard.hash_spare();
  }
  if (!node->is_live.load(std::memory_order_acquire)) return nullptr;
  node->references += references;
  return node;
}

Node* NodeTable::insert(Offset inode) {
  Shard& shard = shard_of(inode);
  const std::scoped_lock lock(shard.lock);
  if (Node* const previous = shard.find(inode)) {
    if (previous->is_live) throw Damage{inode, "an inode in use is free in its map"};
    shard.unhash(previous);  // Its last holder or the idle list will delete it.
  }
  Node& node = shard.blank_spare();
  node.offset = inode;
  node.references = 1;
  node.is_shared = sharing_ != nullptr;
  return shard.hash_spare();
}

bool NodeTable::release(Node& node, std::uint64_t references) {
  Shard& shard = shard_of(node.offset);
  const std::scoped_lock lock(shard.lock);
  node.references -= std::min(references, node.references);
  if (node.references != 0) return false;
  if (sharing_ != nullptr) {
    if (node.is_live && !sharing_->entry(node.offset).unpin(sharing_->client)) {
      node.references = 1;
      return true;
    }
    evict(shard, &node);
    return false;
  }
  // With no reference left nobody can hold the node's lock, so its state may be read without.
  if (node.is_live.load(std::memory_order_relaxed) && node.attributes().link_count == 0) {
    node.is_live.store(false, std::memory_order_relaxed);
    node.references = 1;
    return true;
  }
  node.was_used_again = node.is_in_idle_list;
  if (node.is_in_idle_list) return false;
  if (persister_.is_known_durable(node.last_record)) {
    evict(shard, &node);
  } else {
    shard.push_idle(&node);
    evict_idle(shard);
  }
  return false;
}

void NodeTable::evict(Shard& shard, Node* node) const {
  ranges_.revoke(*node);
  if (node->is_hashed) shard.unhash(node);
  std::unique_ptr<Node> spare(node);
  if (shard.spares.size() < kSparesMax) shard.spares.push_back(std::move(spare));
}

void NodeTable::evict_idle(Shard& shard) const {
  while (Node* const node = shard.first_idle) {
    const bool must_wait = node->references == 0 && !persister_.is_known_durable(node->last_record);
    // One that is always being changed must not hold up those behind it.
    if (must_wait && !node->was_used_again) return;
    node->was_used_again = false;
    shard.first_idle = node->next_idle;
    node->is_in_idle_list = false;
    if (must_wait) {
      shard.push_idle(node);
    } else if (node->references == 0) {
      evict(shard, node);
    }
  }
}

bool NodeTable::retire_if_unshared(Node& node) {
  const std::scoped_lock lock(shard_of(node.offset).lock);
  if (node.references != 1) return false;
  if (sharing_ != nullptr) {
    InodeEntry& entry = sharing_->entry(node.offset);
    const bool is_orphan = node.attributes().link_count == 0;
    if (!(is_orphan ? entry.retire_orphan(sharing_->client) : entry.retire_named(sharing_->client)))
      return false;
  }
  node.is_live.store(false, std::memory_order_relaxed);
  return true;
}

std::vector<Node*> NodeTable::take_orphans() {
  std::vector<Node*> orphans;
  for (Shard& shard : shards_) {
    const std::scoped_lock lock(shard.lock);
    for (Node* const first : shard.buckets) {
      for (Node* node = first; node != nullptr; node = node->next_in_bucket) {
        if (!node->is_live || node->attributes().link_count != 0) continue;
        node->is_live = false;
        orphans.push_back(node);
      }
    }
  }
  return orphans;
}

std::vector<HeldInode> NodeTable::held() const {
  std::vector<HeldInode> held;
  for (const Shard& shard : shards_) {
    const std::scoped_lock lock(shard.lock);
    for (const Node* const first : shard.buckets) {
      for (const Node* node = first; node != nullptr; node = node->next_in_bucket) {
        if (node->references != 0 && node->is_live)
          held.push_back({node->offset, node->generation, node->references});
      }
    }
  }
  return held;
}

std::uint64_t NodeTable::size() const {
  std::uint64_t size = 0;
  for (const Shard& shard : shards_) {
    const std::scoped_lock lock(shard.lock);
    size += shard.count;
  }
  return size;
}

}  // namespace pmfuse
