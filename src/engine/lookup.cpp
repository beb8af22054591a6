// Finding inodes, and listing directories.
#include <shared_mutex>

#include "alloc/maps.h"
#include "engine/clients.h"
#include "engine/coffers.h"
#include "engine/engine.h"
#include "engine/reclaim.h"
#include "engine/rules.h"

namespace pmfuse {
namespace {

// Positions 0 and 1 are "." and "..". From there on a position is a key, so it needs no state.
constexpr std::uint64_t kFirstKeyPosition = 2;

Offset parent_of(const Coffer& coffer, const Node& directory) {
  return coffer.pool.checked(coffer.view().get(parent_link_of(directory.offset)).bits(),
                             kInodeBytes);
}

Stat locked_stat(const Coffer& coffer, Node& node) {
  const std::shared_lock lock(node);
  return coffer.stat_of(node);
}

// What ".." shows. A gate's moves are durable at once, so the parent coffer need not be entered.
Ino listed_parent(const Coffer& coffer, const Node& directory) {
  const Offset gate =
      directory.offset == root_inode_at(coffer.id) ? coffer.coffers.gate_of(coffer.id) : 0;
  if (gate == 0 || coffer.pool.medium().is_lost(gate, kInodeBytes))
    return coffer.ino_of(parent_of(coffer, directory));
  return coffer.ino_of(coffer.pool.medium().load(parent_link_of(gate)) & kValueMask);
}

// What an entry shows: for a gate, the root behind it.
Ino listed_target(const Coffer& coffer, Pointer target) {
  const std::optional<CofferId> child =
      target.tag() == S_IFDIR >> 12 ? coffer.coffers.coffer_behind(target.offset()) : std::nullopt;
  return coffer.ino_of(child ? root_inode_at(*child) : target.offset());
}

// The second half of a lookup that has met a gate, outside the parent coffer.
Result<Stat> cross(Coffers& coffers, const Gate& gate) {
  const Ino root = coffers.ino_of(root_inode_at(gate.coffer));
  Result<Stat> found = coffers.run(root, Operation::kLookup, [&](Coffer& child) -> Result<Stat> {
    if (child.id != gate.coffer || coffers.gate_of(child.id) != gate.inode) return refuse(ESTALE);
    Pin node = PMFUSE_TRY(child.pin(root));
    return child.keep(node);
  });
  if (!found && found.error() == ESTALE) return refuse(ENOENT);  // It has just been deleted.
  return found;
}

// An inode with no name does not count, and neither does a gate.
Result<Stat> keep_if_named(Coffer& coffer, Pin node) {
  if (!node || coffer.coffers.coffer_behind(node->offset)) return refuse(ESTALE);
  const Stat stat = locked_stat(coffer, *node);
  if (stat.link_count == 0) return refuse(ESTALE);
  node.keep();
  return stat;
}

// Only reclaim tells a file from a leaked inode.
Result<Stat> find_by_number(Coffer& coffer, Ino ino) {
  const Offset inode = coffer.offset_of(ino);
  if (inode == 0) return refuse(ESTALE);
  if (!coffer.census.is_marked(inode) || coffer.clients.left_leaks) finish_reclaim(coffer);
  if (!coffer.census.is_marked(inode)) return refuse(ESTALE);
  return keep_if_named(coffer, coffer.try_pin(inode));
}

// In a direct coffer a new inode is in the map before it is written. So one that nobody holds can
// be trusted only while no call is running.
Result<Stat> find_by_number_in_shared(Coffers& coffers, Ino ino) {
  bool is_in_doubt = false;
  Result<Stat> held = coffers.run(ino, Operation::kLookup, [&](Coffer& coffer) {
    Pin node = coffer.try_pin(coffer.offset_of(ino), Evidence::kPin);
    is_in_doubt = !node && is_allocated_inode(coffer.pool, coffer.offset_of(ino));
    return keep_if_named(coffer, std::move(node));
  });
  Cell* const cell = coffers.cell_of(coffers.coffer_of(ino));
  if (!is_in_doubt || cell == nullptr) return held;
  const Freeze freeze(coffers, *cell);
  if (!cell->coffer) return refuse(ESTALE);
  Coffer& coffer = *cell->coffer;
  const Halt halt(coffer.sharing.get());
  if (!halt) return refuse(EBUSY);
  const Sitting sitting(coffer.sharing.get());
  return coffer.run(Operation::kLookup, [&] { return find_by_number(coffer, ino); });
}

void list(const Coffer& coffer, const Node& directory, std::uint64_t position,
          absl::FunctionRef<bool(const DirectoryEntry&)> emit) {
  if (position == 0 && !emit({".", coffer.ino_of(directory.offset), S_IFDIR, 1})) return;
  if (position <= 1 && !emit({"..", listed_parent(coffer, directory), S_IFDIR, kFirstKeyPosition}))
    return;
  const std::uint64_t from_key = std::max(position, kFirstKeyPosition) - kFirstKeyPosition;
  entries_of(directory).scan(coffer.view(), from_key, [&](const NameIndex::Entry& entry) {
    if (!check_name(entry.name)) throw Damage{entry.slot.offset, "illegal name"};
    return emit({entry.name, listed_target(coffer, entry.target), entry.target.tag() << 12 & S_IFMT,
                 kFirstKeyPosition + entry.key + 1});
  });
}

}  // namespace

// Pins the inode while the directory is locked, so that it cannot be destroyed in between.
Result<Pin> find_in(Coffer& coffer, Node& directory, std::string_view name) {
  const std::shared_lock lock(directory);
  if (directory.attributes().link_count == 0) return refuse(ENOENT);
  if (name == "..") {
    Pin parent = coffer.try_pin(parent_of(coffer, directory), Evidence::kName);
    if (!parent || !parent->is_directory())
      throw Damage{directory.offset, "a directory's parent is missing"};
    return parent;
  }
  PMFUSE_TRY(check_name(name));
  const NameIndex::Place place = entries_of(directory).locate(coffer.view(), name);
  if (place.entry == 0) return refuse(ENOENT);
  return coffer.pin_target(directory, place.target);
}

Result<CofferId> coffer_behind(Coffer& parent, const Node& gate) {
  if (gate.attributes().link_count == 0) return refuse(ENOENT);
  Coffers& coffers = parent.coffers;
  const CofferId id = gate.attributes().device;
  if (coffers.coffer_behind(gate.offset) == id) return id;
  // A broken coffer may not know its own gate. A repair will need it.
  if (id == coffers.pool.root_coffer() || coffers.gate_of(id) != 0 ||
      std::ranges::count(coffers.ids(), id) == 0) {
    throw Damage{gate.offset, "a gate leads to no coffer"};
  }
  coffers.set_gate(id, gate.offset);
  return id;
}

Result<Stat> Engine::lookup(Ino directory_ino, std::string_view name) {
  Coffers& coffers = *coffers_;
  // Above a coffer's root is what is above its gate.
  if (name == ".." && coffers.has_gates()) {
    const CofferId id = coffers.coffer_of(directory_ino);
    const Offset gate =
        coffers.offset_of(directory_ino) == root_inode_at(id) ? coffers.gate_of(id) : 0;
    if (gate != 0) directory_ino = coffers.ino_of(gate);
  }
  std::optional<Gate> gate;
  Result<Stat> found =
      coffers.run(directory_ino, Operation::kLookup, [&](Coffer& coffer) -> Result<Stat> {
        Pin node = PMFUSE_TRY(coffer.pin_directory(directory_ino));
        if (name != ".") node = PMFUSE_TRY(find_in(coffer, *node, name));
        const std::shared_lock lock(*node);
        if (node->is_gate()) {
          gate = {node->offset, PMFUSE_TRY(coffer_behind(coffer, *node))};
          return refuse(EXDEV);
        }
        const Stat stat = coffer.stat_of(*node);
        node.keep();
        return stat;
      });
  return gate ? cross(coffers, *gate) : found;
}

Result<Stat> Engine::lookup_number(Ino ino) {
  if (is_shared(ino)) return find_by_number_in_shared(*coffers_, ino);
  return coffers_->run(ino, Operation::kLookup,
                       [&](Coffer& coffer) { return find_by_number(coffer, ino); });
}

void Engine::forget(Ino ino, std::uint64_t references) { coffers_->forget(ino, references); }

Result<Stat> Engine::get_attributes(Ino ino) {
  return coffers_->run(ino, Operation::kGetAttributes, [&](Coffer& coffer) -> Result<Stat> {
    const Pin node = PMFUSE_TRY(coffer.pin(ino));
    return locked_stat(coffer, *node);
  });
}

Result<> Engine::read_directory(Ino ino, std::uint64_t position,
                                absl::FunctionRef<bool(const DirectoryEntry&)> emit,
                                bool keep_times) {
  return coffers_->run(ino, Operation::kReadDirectory, [&](Coffer& coffer) -> Result<> {
    const Pin directory = PMFUSE_TRY(coffer.pin_directory(ino));
    return coffer.access(*directory, keep_times, [&]() -> Result<> {
      if (directory->attributes().link_count == 0) return refuse(ENOENT);
      list(coffer, *directory, position, emit);
      return {};
    });
  });
}

}  // namespace pmfuse
