#include "engine/model.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>

namespace pmfuse::model {

bool File::is_directory() const { return S_ISDIR(mode); }

std::uint32_t File::link_count() const {
  if (!is_directory()) return names;
  return 2 + std::ranges::count_if(entries,
                                   [](const auto& entry) { return entry.second->is_directory(); });
}

bool File::contains(const File& other) const {
  return this == &other || std::ranges::any_of(entries, [&](const auto& entry) {
           return entry.second->contains(other);
         });
}

int add(File& directory, const std::string& name, const FileRef& file) {
  if (!directory.entries.emplace(name, file).second) return EEXIST;
  ++file->names;
  return 0;
}

int remove(File& directory, const std::string& name, bool is_rmdir) {
  if (!directory.entries.contains(name)) return ENOENT;
  File& file = *directory.entries[name];
  if (file.is_directory() != is_rmdir) return is_rmdir ? ENOTDIR : EISDIR;
  if (!file.entries.empty()) return ENOTEMPTY;
  --file.names;
  directory.entries.erase(name);
  return 0;
}

int rename(File& from, const std::string& from_name, File& to, const std::string& to_name,
           unsigned flags) {
  if (!from.entries.contains(from_name)) return ENOENT;
  const FileRef source = from.entries[from_name];
  const FileRef target = to.entries.contains(to_name) ? to.entries[to_name] : nullptr;
  if (!target && flags == RENAME_EXCHANGE) return ENOENT;
  if (target && flags == RENAME_NOREPLACE) return EEXIST;
  if (source->contains(to)) return EINVAL;
  if (target && target->contains(from)) return flags == RENAME_EXCHANGE ? EINVAL : ENOTEMPTY;
  if (source == target) return 0;
  if (flags == RENAME_EXCHANGE) {
    std::swap(from.entries[from_name], to.entries[to_name]);
    return 0;
  }
  if (const int error = target ? remove(to, to_name, source->is_directory()) : 0) return error;
  to.entries[to_name] = source;
  from.entries.erase(from_name);
  if (flags == RENAME_WHITEOUT) add(from, from_name, std::make_shared<File>(File{.mode = S_IFCHR}));
  return 0;
}

void write(File& file, std::uint64_t offset, const std::string& data) {
  if (file.bytes.size() < offset + data.size()) file.bytes.resize(offset + data.size());
  file.bytes.replace(offset, data.size(), data);
}

void allocate(File& file, int mode, std::uint64_t offset, std::uint64_t bytes) {
  if ((mode & FALLOC_FL_KEEP_SIZE) == 0 && file.bytes.size() < offset + bytes)
    file.bytes.resize(offset + bytes);
  if ((mode & (FALLOC_FL_PUNCH_HOLE | FALLOC_FL_ZERO_RANGE)) == 0 || offset >= file.bytes.size())
    return;
  write(file, offset, std::string(std::min(bytes, file.bytes.size() - offset), '\0'));
}

}  // namespace pmfuse::model
