// A libpmemobj pool and its transactions, with objects named by their offsets.
#pragma once

#include <libpmemobj.h>

#include <cstdint>
#include <string>

#include "media/medium.h"

namespace pmfuse::bench {

class Heap {
 public:
  enum class Start { kCreate, kReopen };

  // To create one, the file or device must exist and begin with zeros. The pool is faulted in.
  Heap(const std::string& path, Start start, std::size_t root_bytes);
  ~Heap() { pmemobj_close(pool_); }
  Heap(const Heap&) = delete;
  Heap& operator=(const Heap&) = delete;

  Offset root() const { return root_.off; }  // Zeroed when the pool was created.
  template <class T>
  T& at(Offset offset) const {
    return *reinterpret_cast<T*>(reinterpret_cast<std::byte*>(pool_) + offset);
  }
  std::uint64_t count_objects() const;  // Without the root.

  // Outside any transaction; durable after the next fence or commit. A null `from` writes zeros.
  void stream(Offset offset, const void* from, std::size_t bytes) const;
  void fence() const { pmemobj_drain(pool_); }

 private:
  friend class Transaction;

  PMEMobjpool* pool_;
  PMEMoid root_{};
  unsigned page_class_ = 0;
};

// Undone unless it is committed.
class Transaction {
 public:
  explicit Transaction(const Heap& heap);
  ~Transaction();
  Transaction(const Transaction&) = delete;
  Transaction& operator=(const Transaction&) = delete;

  // Logs the old value, and returns the object to be changed.
  template <class T>
  T& change(T& object) {
    snapshot(&object, sizeof object);
    return object;
  }
  // These two are flushed at the commit.
  Offset allocate(std::size_t bytes) { return allocate(bytes, 0); }
  Offset allocate_zeroed_page();
  Offset allocate_page_to_stream();
  void free(Offset object);
  void commit();

 private:
  void snapshot(const void* at, std::size_t bytes);
  Offset allocate(std::size_t bytes, std::uint64_t flags);

  const Heap& heap_;
};

}  // namespace pmfuse::bench
