// What the libpmemobj baseline keeps in its pool. The shapes follow pmfuse's, a radix tree of pages
// for each inode and a growing hash table for each directory, so that the two differ in how they
// persist and not in their algorithms. Callers hold the inode's lock.
#pragma once

#include <string_view>

#include <absl/functional/function_ref.h>

#include "systems/pmemobj/heap.h"

namespace pmfuse::bench {

struct ObjInode {
  Offset tree;  // With height 0, a data page.
  std::uint32_t height;
  std::uint32_t mode;
  std::uint64_t size;    // A file's bytes, or a directory's entries.
  std::uint64_t splits;  // How many buckets a directory has added.
  std::uint64_t modify_time_ns;
};

struct ObjEntry {  // The name follows it.
  Offset next;
  Offset inode;
  std::uint32_t hash;
  std::uint32_t name_bytes;

  std::string_view name() const { return {reinterpret_cast<const char*>(this + 1), name_bytes}; }
};

class PageTree {
 public:
  PageTree(const Heap& heap, ObjInode& inode) : heap_(heap), inode_(inode) {}

  Offset find(std::uint64_t index) const;  // 0 for a hole.
  // The word that points to the page, after making the nodes above it.
  Offset& make_slot(Transaction& transaction, std::uint64_t index);
  // Frees the pages from `first` on. None lies at or after `end`.
  void cut(Transaction& transaction, std::uint64_t first, std::uint64_t end);

 private:
  void cut(Transaction& transaction, Offset node, unsigned height, std::uint64_t first,
           std::uint64_t end);

  const Heap& heap_;
  ObjInode& inode_;
};

// Linear hashing: the table grows by one bucket at a time, so no transaction is ever large. The
// buckets lie in the inode's pages.
class HashDirectory {
 public:
  HashDirectory(const Heap& heap, ObjInode& inode) : heap_(heap), inode_(inode) {}

  Offset find(std::string_view name) const;  // The inode, or 0.
  void insert(Transaction& transaction, std::string_view name, Offset inode);
  void erase(Transaction& transaction, std::string_view name);
  void for_each(absl::FunctionRef<void(const ObjEntry&)> visit) const;
  void free_buckets(Transaction& transaction);

 private:
  std::uint64_t bucket_count() const;
  std::uint64_t bucket_of(std::uint32_t hash) const;
  Offset* find_bucket(std::uint64_t bucket) const;
  Offset& make_bucket(Transaction& transaction, std::uint64_t bucket);
  Offset* find_link(std::string_view name) const;
  void split(Transaction& transaction);

  const Heap& heap_;
  ObjInode& inode_;
};

}  // namespace pmfuse::bench
