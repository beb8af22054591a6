// The coffers of a mounted pool, and the little that they share: the extent table and the
// generations. A call finds its coffer from its inode number, through the owner of that extent.
//
// Each coffer sits in a cell, whose lock has a part for each CPU. A call holds one part shared, so
// calls share no cache line. Whoever checks, changes or deletes a coffer holds them all.
//
// A thread that is in a coffer may only try to enter another, unless it is frozen in a child.
#pragma once

#include <map>
#include <unordered_map>

#include "alloc/extent_table.h"
#include "engine/coffer.h"
#include "engine/temperature.h"
#include "share/directory_changes.h"

namespace pmfuse {

// Cells are never freed, so a call may wait for one whose coffer is being deleted.
struct Cell {
  struct alignas(kLineBytes) Part {
    Lock lock;
  };

  Cell(CofferId home, unsigned cpus) : id(home), parts(cpus) {}

  const CofferId id;
  std::vector<Part> parts;
  std::unique_ptr<Coffer> coffer;
  bool is_broken = false;  // There is a coffer here, but it would not open.
  std::atomic<bool> is_shared{false};

  // References that were given back while it was frozen.
  std::mutex deferred_mutex;
  std::vector<std::pair<Offset, std::uint64_t>> deferred_forgets;
};

// A call's stay in a coffer.
class Visit {
 public:
  Visit(Cell& cell, std::shared_lock<Lock> lock) : cell_(&cell), lock_(std::move(lock)) {}

  // Takes a seat, if the coffer is shared. False if its daemon has gone.
  bool sit() { return static_cast<bool>(sitting_.emplace(cell_->coffer->sharing.get())); }
  Coffer& operator*() const { return *cell_->coffer; }
  Coffer* operator->() const { return cell_->coffer.get(); }

 private:
  Cell* cell_;
  std::shared_lock<Lock> lock_;
  std::optional<Sitting> sitting_;
};

// Waits for the calls in a cell to end, and holds back new ones.
class Freeze {
 public:
  Freeze(Coffers& coffers, Cell& cell);
  ~Freeze();
  Freeze(const Freeze&) = delete;
  Freeze& operator=(const Freeze&) = delete;

 private:
  Coffers& coffers_;
  Cell& cell_;
};

// References to inodes that a repair took away. Their numbers may be used again, so forget() must
// not take these from the newcomers.
class StaleReferences {
 public:
  void add(Offset inode, std::uint64_t references);
  // Takes up to that many, and returns how many are left over.
  std::uint64_t forget(Offset inode, std::uint64_t references);

 private:
  std::atomic<bool> is_empty_{true};
  std::mutex mutex_;
  std::unordered_map<Offset, std::uint64_t> counts_;
};

class Coffers {
 public:
  // Recovers and opens every coffer. Throws Damage if the root coffer cannot be opened.
  Coffers(Medium& medium, const PmSuperblock& superblock, const MountOptions& mount_options);
  // A direct client's: the one coffer that it has joined, with no table and no generations.
  Coffers(std::unique_ptr<Sharing> joined, const MountOptions& mount_options);
  ~Coffers();
  // Closes them all. No call may overlap or follow it.
  Result<> close();

  Offset offset_of(Ino ino) const;  // 0 for a number that no inode can have.
  Ino ino_of(Offset inode) const {
    return inode == root_inode_at(pool.root_coffer()) ? kRootIno : inode / kInodeBytes;
  }
  CofferId coffer_of(Ino ino) const;
  // The root coffer first.
  std::vector<CofferId> ids() const;
  Cell* cell_of(CofferId id) const {
    if (!extents) return all_cells_.front().get();
    return id < cells_.size() ? cells_[id].load(std::memory_order_acquire) : nullptr;
  }

  // ESTALE if there is no such coffer, EIO if it is broken, ENOTCONN if its daemon has gone.
  Result<Visit> enter(CofferId id) const;
  // The same, but EAGAIN rather than wait for a frozen one.
  Result<Visit> try_enter(CofferId id) const;
  // Never waits, and takes no seat: clients may have them all, and be waiting for the caller.
  Result<Visit> look_in(CofferId id) const;

  // Never waits for a frozen coffer, since one request can bring references from several.
  void forget(Ino ino, std::uint64_t references);
  void forget_deferred(Cell& cell);

  // Runs `body` in the inode's coffer, as Coffer::run() and Coffer::run_change() do.
  template <class Body>
  auto run(Ino ino, Operation operation, const Body& body) -> std::invoke_result_t<Body, Coffer&> {
    const Result<Visit> visit = enter(coffer_of(ino));
    if (!visit) return refuse(visit.error());
    return (*visit)->run(operation, [&] { return body(**visit); });
  }
  template <class Body>
  auto run_change(Ino ino, Operation operation, const Body& body) {
    return run(ino, operation,
               [&](Coffer& coffer) { return coffer.attempt([&] { return body(coffer); }); });
  }

  // Gates. Those in a coffer change only under its rename lock.

  bool has_gates() const { return has_gates_.load(std::memory_order_acquire); }
  std::optional<CofferId> coffer_behind(Offset gate) const;
  Offset gate_of(CofferId id) const;  // 0 for the root coffer, or if damage hides it.
  std::vector<Gate> gates_in(CofferId parent) const;
  void set_gate(CofferId id, Offset gate);
  void remove_gate(CofferId id);

  // Caches of paths.

  DirectoryChanges& changes_in(const Coffer& coffer) {
    return coffer.sharing ? coffer.sharing->block.header().directory_changes : own_changes_;
  }
  const DirectoryChanges& directory_changes() {
    return extents ? own_changes_ : changes_in(*all_cells_.front()->coffer);
  }
  void list_sharing(const Sharing& sharing, bool is_listed);
  // Tells all direct clients that the path to their coffer may have changed.
  void note_changed_approach() const;

  // A coffer's life.

  Pool pool_of(CofferId id) const {
    return {pool.medium(), pool.superblock(), id, extents->owners()};
  }
  // Its intents must have been recovered. Throws Damage.
  std::unique_ptr<Coffer> open(CofferId id);
  Cell& make_cell(CofferId id);
  // Opens it into its cell, which is frozen or not yet in use, or else marks it as broken.
  void open_into_cell(CofferId id, const std::optional<Damage>& known_damage);

  const MountOptions options;
  const Extensions extensions{options.hot_extensions, options.cold_extensions};
  const Pool pool;
  const std::unique_ptr<ExtentTable> extents;
  const std::unique_ptr<Generations> generations;
  StaleReferences stale_references;
  std::mutex creation_mutex;  // Held to create or delete one, before any cell's lock.

 private:
  static Result<Visit> seated(Result<Visit> visit);
  void open_all();
  void forget_in(const Result<Visit>& visit, Offset inode, std::uint64_t references);
  static Result<Visit> visit(Cell& cell, std::shared_lock<Lock> lock);

  DirectoryChanges own_changes_;
  std::vector<std::atomic<Cell*>> cells_;  // By id.

  std::atomic<bool> has_gates_{false};
  mutable Lock gates_lock_;  // A leaf.
  std::map<CofferId, Offset> gates_;
  std::unordered_map<Offset, CofferId> behind_;
  std::vector<const Sharing*> sharings_;

  // Last, so that the coffers' threads end before anything else does.
  std::vector<std::unique_ptr<Cell>> all_cells_;
};

}  // namespace pmfuse
