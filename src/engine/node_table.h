// The nodes, by inode offset. A node stays while it has references or pending records.
// Each shard has its own lock, which is taken with inode locks held.
//
// In a direct coffer a live node stands for its process's pin in the InodeEntry.
#pragma once

#include <memory>
#include <vector>

#include <absl/functional/function_ref.h>

#include "engine/range_locks.h"
#include "persist/persister.h"
#include "share/sharing.h"

namespace pmfuse {

struct HeldInode {
  Offset inode;
  std::uint64_t generation;
  std::uint64_t references;
};

class NodeTable {
 public:
  NodeTable(const Persister& persister, RangeLocks& ranges, const Sharing* sharing)
      : persister_(persister), ranges_(ranges), sharing_(sharing) {}
  ~NodeTable();

  // Adds references to the node. If there is none, `load` may fill in a new one. Null if it does
  // not, or if the node is not live.
  Node* acquire(Offset inode, absl::FunctionRef<bool(Node&)> load,
                Evidence evidence = Evidence::kNumber, std::uint64_t references = 1);
  // Adds a node that is not live yet, with one reference.
  Node* insert(Offset inode);
  // Returns true if those were the last references to an inode with no name. The node is then no
  // longer live, and the caller keeps one reference, to destroy the inode with. In a direct
  // coffer it is only a suspicion, and the node is still live.
  [[nodiscard]] bool release(Node& node, std::uint64_t references);

  // If the caller has the only reference, the node stops being live, and this returns true.
  [[nodiscard]] bool retire_if_unshared(Node& node);
  // Retires every inode with no name, whatever its references. No other call may overlap.
  std::vector<Node*> take_orphans();
  std::vector<HeldInode> held() const;
  std::uint64_t size() const;

 private:
  struct alignas(kLineBytes) Shard {
    mutable Lock lock;
    std::uint32_t count = 0;
    std::vector<Node*> buckets;
    // Nodes that lost their last reference with records pending, oldest first.
    Node* first_idle = nullptr;
    Node* last_idle = nullptr;
    // Nodes come and go with every call, and reusing one is quicker than the heap.
    std::vector<std::unique_ptr<Node>> spares;

    Node*& bucket_of(Offset inode);
    Node& blank_spare();
    Node* hash_spare();
    Node* find(Offset inode);
    void hash(Node* node);
    void unhash(Node* node);
    void push_idle(Node* node);
  };

  Shard& shard_of(Offset inode);
  void evict(Shard& shard, Node* node) const;
  void evict_idle(Shard& shard) const;

  static constexpr int kShardBits = 6;

  const Persister& persister_;
  RangeLocks& ranges_;
  const Sharing* const sharing_;
  std::array<Shard, 1 << kShardBits> shards_;
};

}  // namespace pmfuse
