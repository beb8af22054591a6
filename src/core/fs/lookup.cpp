// Finding inodes by name, and listing directories.
#include "core/fs/engine.h"
#include "core/fs/inode_ops.h"

namespace pmfuse {
namespace {

// Positions 0 and 1 are "." and "..". From there on a position is a key, so it needs no state.
constexpr std::uint64_t kFirstKeyPosition = 2;

// Pins the inode while the directory is locked, so that it cannot be destroyed in between.
Result<Pin> find_in(Call& call, CachedInode& directory, std::string_view name) {
  const ReadLock lock(call, directory);
  if (directory.attributes().link_count == 0) return refuse(ENOENT);
  if (name == "..") {
    Pin parent = call.try_pin(call.fs.parent_of(directory.offset), PinSource::kName);
    if (!parent || !parent->is_directory())
      throw Damage{directory.offset, "a directory's parent is missing"};
    return parent;
  }
  PMFUSE_TRY(check_name(name));
  const NameIndex::Position position = entries_of(directory).locate(call.fs.view(), name);
  if (position.entry == 0) return refuse(ENOENT);
  return call.pin_target(directory, position.target);
}

void list(const FileSystem& fs, const CachedInode& directory, std::uint64_t position,
          absl::FunctionRef<bool(const DirectoryEntry&)> emit) {
  if (position == 0 && !emit({".", fs.pool.ino_of(directory.offset), S_IFDIR, 1})) return;
  if (position <= 1 &&
      !emit({"..", fs.pool.ino_of(fs.parent_of(directory.offset)), S_IFDIR, kFirstKeyPosition})) {
    return;
  }
  const std::uint64_t from_key = std::max(position, kFirstKeyPosition) - kFirstKeyPosition;
  entries_of(directory).scan(fs.view(), from_key, [&](const NameIndex::Entry& entry) {
    if (!check_name(entry.name)) throw Damage{entry.slot.offset, "illegal name"};
    return emit({entry.name, fs.pool.ino_of(entry.target.offset()),
                 entry.target.tag() << 12 & S_IFMT, kFirstKeyPosition + entry.key + 1});
  });
}

}  // namespace

Result<Stat> Engine::lookup(Ino directory, std::string_view name) {
  Call call = PMFUSE_TRY(begin_call(directory, Operation::kLookup));
  try {
    Pin inode = PMFUSE_TRY(call.pin_directory(directory));
    if (name != ".") inode = PMFUSE_TRY(find_in(call, *inode, name));
    return call.hand_over(inode);
  } catch (...) {
    return call.fail();
  }
}

Result<Stat> Engine::hold(Ino ino, PinSource source) {
  Call call = PMFUSE_TRY(begin_call(ino, Operation::kLookup));
  try {
    Pin inode = call.try_pin(call.fs.pool.offset_of(ino), source);
    if (!inode) return refuse(ESTALE);
    return call.hand_over(inode);
  } catch (...) {
    return call.fail();
  }
}

void Engine::forget(Ino ino, std::uint64_t references) {
  if (Result<Call> call = enter(ino)) call->forget(call->fs.pool.offset_of(ino), references);
}

Result<> Engine::read_directory(Ino ino, std::uint64_t position,
                                absl::FunctionRef<bool(const DirectoryEntry&)> emit,
                                bool keep_times) {
  Call call = PMFUSE_TRY(begin_call(ino, Operation::kReadDirectory));
  try {
    const Pin directory = PMFUSE_TRY(call.pin_directory(ino));
    const ReadLock lock = lock_for_access(call, *directory, keep_times);
    if (directory->attributes().link_count == 0) return refuse(ENOENT);
    list(call.fs, *directory, position, emit);
    return {};
  } catch (...) {
    return call.fail();
  }
}

}  // namespace pmfuse
