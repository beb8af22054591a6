#include "systems/pmemobj/pmemobj_file_system.h"

#include <sys/stat.h>

#include <ctime>
#include <mutex>
#include <shared_mutex>

#include "systems/pmemobj/flush_meter.h"

namespace pmfuse::bench {
namespace {

std::uint64_t now_ns() {
  timespec now{};
  clock_gettime(CLOCK_REALTIME_COARSE, &now);
  return now.tv_sec * 1'000'000'000ULL + now.tv_nsec;
}

constexpr std::uint64_t pages_in(std::uint64_t bytes) {
  return (bytes + kPageBytes - 1) / kPageBytes;
}

// The part of a read or a write that falls in one page.
struct Piece {
  std::uint64_t page_index;
  std::size_t in_page;
  std::size_t in_buffer;
  std::size_t bytes;
};

template <class Visit>
void for_each_piece(std::uint64_t offset, std::size_t bytes, const Visit& visit) {
  for (std::size_t done = 0; done < bytes;) {
    const std::size_t in_page = (offset + done) % kPageBytes;
    const std::size_t piece = std::min<std::size_t>(bytes - done, kPageBytes - in_page);
    visit(Piece{(offset + done) / kPageBytes, in_page, done, piece});
    done += piece;
  }
}

}  // namespace

PmemobjFileSystem::PmemobjFileSystem(const std::string& path, Heap::Start start)
    : heap_(path, start, sizeof(ObjInode)) {}

Lock& PmemobjFileSystem::lock_of(Handle handle) {
  return stripes_[(static_cast<std::uint64_t>(handle) * 0x9e3779b97f4a7c15 >> 32) % stripes_.size()]
      .lock;
}

Handle PmemobjFileSystem::look_up(Handle directory, std::string_view name) {
  const std::shared_lock lock(lock_of(directory));
  const Offset inode = entries_of(directory).find(name);
  if (inode == 0) fail(ENOENT, "look up", name);
  return handle_of(inode);
}

Handle PmemobjFileSystem::open(Handle directory, Name name) { return look_up(directory, name); }

std::uint64_t PmemobjFileSystem::stat(Handle directory, Name path) {
  Handle found = directory;
  for (std::string_view rest = path; !rest.empty();) found = look_up(found, take_component(rest));
  const std::shared_lock lock(lock_of(found));
  return inode_of(found).size;
}

void PmemobjFileSystem::chmod(Handle directory, Name path, std::uint32_t permissions) {
  const Handle file = open_path(directory, path);
  const std::scoped_lock lock(lock_of(file));
  Transaction transaction(heap_);
  std::uint32_t& mode = transaction.change(inode_of(file).mode);
  mode = (mode & S_IFMT) | permissions;
  transaction.commit();
}

void PmemobjFileSystem::list(Handle directory, Visit visit) {
  const std::shared_lock lock(lock_of(directory));
  entries_of(directory).for_each([&](const ObjEntry& entry) {
    visit(entry.name(), S_ISDIR(heap_.at<ObjInode>(entry.inode).mode));
  });
}

Handle PmemobjFileSystem::make(Handle directory, Name name, std::uint32_t mode) {
  const std::scoped_lock lock(lock_of(directory));
  if (entries_of(directory).find(name) != 0) fail(EEXIST, "create", name);
  Transaction transaction(heap_);
  const Offset inode = transaction.allocate(sizeof(ObjInode));
  const std::uint64_t now = now_ns();
  heap_.at<ObjInode>(inode) = {.mode = mode, .modify_time_ns = now};
  entries_of(directory).insert(transaction, name, inode);
  inode_of(directory).modify_time_ns = now;  // Changing the entries has logged the whole inode.
  transaction.commit();
  return handle_of(inode);
}

Handle PmemobjFileSystem::create(Handle directory, Name name) {
  return make(directory, name, S_IFREG | 0644);
}

void PmemobjFileSystem::mkdir(Handle directory, Name name) {
  make(directory, name, S_IFDIR | 0755);
}

void PmemobjFileSystem::erase(Transaction& transaction, Handle directory, Name name,
                              bool is_directory) {
  const Handle victim = handle_of(entries_of(directory).find(name));
  if (victim == Handle{}) fail(ENOENT, "remove", name);
  const ObjInode& inode = inode_of(victim);
  if (S_ISDIR(inode.mode) != is_directory) fail(is_directory ? ENOTDIR : EISDIR, "remove", name);
  if (is_directory) {
    if (inode.size != 0) fail(ENOTEMPTY, "remove", name);
    entries_of(victim).free_buckets(transaction);
  } else {
    pages_of(victim).cut(transaction, 0, pages_in(inode.size));
  }
  entries_of(directory).erase(transaction, name);
  inode_of(directory).modify_time_ns = now_ns();
  transaction.free(static_cast<std::uint64_t>(victim));
}

void PmemobjFileSystem::remove(Handle directory, Name name, bool is_directory) {
  const std::scoped_lock lock(lock_of(directory));
  Transaction transaction(heap_);
  erase(transaction, directory, name, is_directory);
  transaction.commit();
}

void PmemobjFileSystem::rmdir(Handle directory, Name name) { remove(directory, name, true); }
void PmemobjFileSystem::unlink(Handle directory, Name name) { remove(directory, name, false); }

void PmemobjFileSystem::rename(Handle from, Name from_name, Handle to, Name to_name) {
  const auto [low, high] = std::minmax({&lock_of(from), &lock_of(to)});
  const std::scoped_lock first(*low);
  std::unique_lock second(*high, std::defer_lock);
  if (high != low) second.lock();

  const Offset inode = entries_of(from).find(from_name);
  if (inode == 0) fail(ENOENT, "rename", from_name);
  const Offset replaced = entries_of(to).find(to_name);
  if (replaced == inode) return;
  Transaction transaction(heap_);
  if (replaced != 0) erase(transaction, to, to_name, false);
  entries_of(from).erase(transaction, from_name);
  entries_of(to).insert(transaction, to_name, inode);
  inode_of(from).modify_time_ns = inode_of(to).modify_time_ns = now_ns();
  transaction.commit();
}

std::size_t PmemobjFileSystem::read(Handle file, std::uint64_t offset,
                                    std::span<std::byte> buffer) {
  const std::shared_lock lock(lock_of(file));
  const std::uint64_t size = inode_of(file).size;
  const std::size_t bytes = std::min<std::uint64_t>(buffer.size(), size - std::min(size, offset));
  for_each_piece(offset, bytes, [&](const Piece& piece) {
    if (const Offset page = pages_of(file).find(piece.page_index)) {
      std::memcpy(&buffer[piece.in_buffer], &heap_.at<char>(page + piece.in_page), piece.bytes);
    } else {
      std::memset(&buffer[piece.in_buffer], 0, piece.bytes);
    }
  });
  return bytes;
}

// Needs no transaction, and lets other writers in.
bool PmemobjFileSystem::try_overwrite(Handle file, std::uint64_t offset,
                                      std::span<const std::byte> data) {
  const std::shared_lock lock(lock_of(file));
  const ObjInode& inode = inode_of(file);
  bool possible = offset + data.size() <= inode.size && inode.modify_time_ns == now_ns();
  if (!possible) return false;
  for_each_piece(offset, data.size(), [&](const Piece& piece) {
    const Offset page = pages_of(file).find(piece.page_index);
    possible = possible && page != 0;
    if (possible) heap_.stream(page + piece.in_page, &data[piece.in_buffer], piece.bytes);
  });
  heap_.fence();
  return possible;
}

// What lies beyond the size in the last page is junk, until a larger size is about to show it.
void PmemobjFileSystem::zero_tail(Handle file, std::uint64_t until) {
  const std::uint64_t size = inode_of(file).size;
  const std::uint64_t end = std::min(until, pages_in(size) * kPageBytes);
  if (end <= size) return;
  if (const Offset page = pages_of(file).find(size / kPageBytes))
    heap_.stream(page + size % kPageBytes, nullptr, end - size);
}

void PmemobjFileSystem::write(Handle file, std::uint64_t offset, std::span<const std::byte> data) {
  if (data.empty() || try_overwrite(file, offset, data)) return;
  const std::scoped_lock lock(lock_of(file));
  Transaction transaction(heap_);
  ObjInode& inode = transaction.change(inode_of(file));
  zero_tail(file, offset);
  for_each_piece(offset, data.size(), [&](const Piece& piece) {
    Offset& page = pages_of(file).make_slot(transaction, piece.page_index);
    if (page == 0) {
      transaction.change(page) = transaction.allocate_page_to_stream();
      const std::size_t end = piece.in_page + piece.bytes;
      heap_.stream(page, nullptr, piece.in_page);
      if (offset + data.size() < inode.size) heap_.stream(page + end, nullptr, kPageBytes - end);
    }
    heap_.stream(page + piece.in_page, &data[piece.in_buffer], piece.bytes);
  });
  inode.size = std::max(inode.size, offset + data.size());
  inode.modify_time_ns = now_ns();
  transaction.commit();
}

void PmemobjFileSystem::truncate(Handle file, std::uint64_t size_bytes) {
  const std::scoped_lock lock(lock_of(file));
  Transaction transaction(heap_);
  ObjInode& inode = transaction.change(inode_of(file));
  zero_tail(file, size_bytes);
  if (size_bytes < inode.size)
    pages_of(file).cut(transaction, pages_in(size_bytes), pages_in(inode.size));
  inode.size = size_bytes;
  inode.modify_time_ns = now_ns();
  transaction.commit();
}

std::optional<Traffic> PmemobjFileSystem::traffic() { return Traffic{libpmem_counts()}; }

}  // namespace pmfuse::bench
