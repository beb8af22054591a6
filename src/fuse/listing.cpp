// READDIR, and READDIRPLUS, which also looks up each name that it lists.

#include <vector>

#include "format/objects.h"
#include "fuse/request.h"

namespace pmfuse {
namespace {

struct Listed {
  bool is_dot_or_dot_dot() const {
    return std::string_view(name.data()) == "." || std::string_view(name.data()) == "..";
  }

  std::array<char, kNameBytesMax + 1> name;  // libfuse wants a NUL at the end.
  fuse_entry_param entry;                    // Its `ino` is 0 unless it holds a reference.
  off_t next_position;
};

// Each thread keeps these between requests, so that listing allocates nothing.
thread_local std::vector<Listed> listed;
thread_local std::vector<char> reply;

// Encodes an entry if there is room, and returns its size either way.
std::size_t encode(Request request, const Listed& item, bool plus, std::span<char> room) {
  return plus ? fuse_add_direntry_plus(request.raw(), room.data(), room.size(), item.name.data(),
                                       &item.entry, item.next_position)
              : fuse_add_direntry(request.raw(), room.data(), room.size(), item.name.data(),
                                  &item.entry.attr, item.next_position);
}

// Fills `listed` with the entries that fit in `bytes`.
Result<> collect(Request request, Ino directory, off_t position, std::size_t bytes, bool plus,
                 bool keep_times) {
  listed.clear();
  const auto add = [&](const DirectoryEntry& entry) {
    Listed item{.next_position = static_cast<off_t>(entry.next_position)};
    entry.name.copy(item.name.data(), kNameBytesMax);
    item.entry.attr.st_ino = entry.ino;
    item.entry.attr.st_mode = entry.type;
    const std::size_t needed = encode(request, item, plus, {});
    if (needed > bytes) return false;
    bytes -= needed;
    listed.push_back(item);
    return true;
  };
  return request.engine().read_directory(directory, position, add, keep_times);
}

// The kernel holds the directory's lock, so the names are still there. One whose inode is damaged
// is listed without attributes, and gives its error to whoever uses it.
void look_up_listed(Request request, Ino directory) {
  Volume& engine = request.engine();
  const CofferId coffer = engine.coffer_of(directory);
  for (Listed& item : listed) {
    if (item.is_dot_or_dot_dot()) continue;  // The kernel takes no reference to these.
    // Another coffer may be standing still, which must not hold up this one.
    if (engine.coffer_of(item.entry.attr.st_ino) != coffer) continue;
    if (engine.coffers().closed.hides(item.entry.attr.st_ino)) continue;  // Nor must an adoption.
    if (const Result<Stat> found = engine.lookup(directory, item.name.data())) {
      item.entry = request.entry_of(*found);
    }
  }
}

template <bool kPlus>
void list(Request request, Ino directory, std::size_t bytes, off_t position,
          fuse_file_info* /*file*/) {
  const bool keep_times = request.session().options().no_directory_atime || lists_without_atime();
  const Result<> collected = collect(request, directory, position, bytes, kPlus, keep_times);
  // Entries before a damaged one are delivered, and the next request meets the error again.
  if (!collected && listed.empty()) return request.reply(collected);
  if (kPlus) look_up_listed(request, directory);

  reply.resize(std::max(reply.size(), bytes));
  std::size_t used = 0;
  for (const Listed& item : listed) {
    used += encode(request, item, kPlus, std::span(reply).subspan(used));
  }
  if (fuse_reply_buf(request.raw(), reply.data(), used) == 0) return;
  for (const Listed& item : listed) {
    if (item.entry.ino != 0) request.engine().forget(item.entry.ino);
  }
}

}  // namespace

void add_listing_handlers(fuse_lowlevel_ops& handlers) {
  handlers.readdir = handle<list<false>>;
  handlers.readdirplus = handle<list<true>>;
}

}  // namespace pmfuse
