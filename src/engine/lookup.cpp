// Finding inodes, and listing directories.
#include <shared_mutex>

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

// Pins the inode while the directory is locked, so that it cannot be destroyed in between.
Result<Pin> find(Coffer& coffer, Node& directory, std::string_view name) {
  const std::shared_lock lock(directory.lock);
  if (directory.attributes().link_count == 0) return refuse(ENOENT);
  if (name == "..") {
    Pin parent = coffer.try_pin(parent_of(coffer, directory));
    if (!parent || !parent->is_directory())
      throw Damage{directory.offset, "a directory's parent is missing"};
    return parent;
  }
  PMFUSE_TRY(check_name(name));
  const NameIndex::Place place = entries_of(directory).locate(coffer.view(), name);
  if (place.entry == 0) return refuse(ENOENT);
  return coffer.pin_target(directory, place.target);
}

Stat locked_stat(const Coffer& coffer, Node& node) {
  const std::shared_lock lock(node.lock);
  return coffer.stat_of(node);
}

void list(const Coffer& coffer, const Node& directory, std::uint64_t position,
          absl::FunctionRef<bool(const DirectoryEntry&)> emit) {
  if (position == 0 && !emit({".", coffer.ino_of(directory.offset), S_IFDIR, 1})) return;
  if (position <= 1 &&
      !emit({"..", coffer.ino_of(parent_of(coffer, directory)), S_IFDIR, kFirstKeyPosition}))
    return;
  const std::uint64_t from_key = std::max(position, kFirstKeyPosition) - kFirstKeyPosition;
  entries_of(directory).scan(coffer.view(), from_key, [&](const NameIndex::Entry& entry) {
    if (!check_name(entry.name)) throw Damage{entry.slot.offset, "illegal name"};
    return emit({entry.name, coffer.ino_of(entry.target.offset()),
                 entry.target.tag() << 12 & S_IFMT, kFirstKeyPosition + entry.key + 1});
  });
}

}  // namespace

Result<Stat> Engine::lookup(Ino directory_ino, std::string_view name) {
  Coffer& coffer = *coffer_;
  return coffer.run(Operation::kLookup, [&]() -> Result<Stat> {
    Pin node = PMFUSE_TRY(coffer.pin_directory(directory_ino));
    if (name != ".") node = PMFUSE_TRY(find(coffer, *node, name));
    const Stat stat = locked_stat(coffer, *node);
    node.keep();
    return stat;
  });
}

Result<Stat> Engine::lookup_number(Ino ino) {
  Coffer& coffer = *coffer_;
  return coffer.run(Operation::kLookup, [&]() -> Result<Stat> {
    const Offset inode = coffer.offset_of(ino);
    if (inode == 0) return refuse(ESTALE);
    if (!coffer.census.is_marked(inode)) Reclaimer(*this).finish();
    if (!coffer.census.is_marked(inode)) return refuse(ESTALE);
    Pin node = PMFUSE_TRY(coffer.pin(ino));
    const Stat stat = locked_stat(coffer, *node);
    if (stat.link_count == 0) return refuse(ESTALE);
    node.keep();
    return stat;
  });
}

void Engine::forget(Ino ino, std::uint64_t references) {
  Node* const node = coffer_->nodes.acquire(coffer_->offset_of(ino), [] { return nullptr; });
  if (node != nullptr) coffer_->release(*node, references + 1);
}

Result<Stat> Engine::get_attributes(Ino ino) {
  Coffer& coffer = *coffer_;
  return coffer.run(Operation::kGetAttributes, [&]() -> Result<Stat> {
    const Pin node = PMFUSE_TRY(coffer.pin(ino));
    return locked_stat(coffer, *node);
  });
}

Result<> Engine::read_directory(Ino ino, std::uint64_t position,
                                absl::FunctionRef<bool(const DirectoryEntry&)> emit,
                                bool keep_times) {
  Coffer& coffer = *coffer_;
  return coffer.run(Operation::kReadDirectory, [&]() -> Result<> {
    const Pin directory = PMFUSE_TRY(coffer.pin_directory(ino));
    return coffer.access(*directory, keep_times, [&]() -> Result<> {
      if (directory->attributes().link_count == 0) return refuse(ENOENT);
      list(coffer, *directory, position, emit);
      return {};
    });
  });
}

}  // namespace pmfuse
