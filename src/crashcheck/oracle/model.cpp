#include "crashcheck/oracle/model.h"

#include <sys/stat.h>

#include <algorithm>
#include <cerrno>

namespace pmfuse::crashcheck {
namespace {

constexpr std::nullopt_t kRefused = std::nullopt;

void set_permissions(File& file, std::uint32_t permissions) {
  file.mode = (file.mode & S_IFMT) | permissions;
  const auto acl = file.xattrs.find(kAccessAcl);
  if (acl != file.xattrs.end()) acl->second = acl_of(permissions);
}

void drop_privileges(File& file) { file.xattrs.erase("security.capability"); }

bool is_below(const std::string& path, const std::string& directory) {
  return path.starts_with(directory + "/");
}

}  // namespace

std::optional<Change> Model::apply(const Action& action, const Facts& facts) {
  using enum Verb;
  switch (action.verb) {
    case kCreate:
    case kMkdir:
    case kMknod:
    case kSymlink:
      return make(action, facts);
    case kLink:
      return link(action);
    case kUnlink:
    case kRmdir:
      return remove(action);
    case kRename:
    case kRenameNoreplace:
    case kExchange:
    case kWhiteout:
      return rename(action, facts);
    case kTmpfile:
    case kOpen:
    case kClose:
      return use_handle(action, facts);
    case kWrite:
    case kAppend:
    case kCopy:
      return write(action, facts);
    case kAllocate:
    case kReserve:
    case kPunch:
    case kZero:
    case kFill:
      return allocate(action, facts);
    case kCoffer:
      return make_coffer(action, facts);
    case kSetCoffer:
      return set_coffer(action);
    case kDeleteCoffer:
    case kPurgeCoffer:
      return delete_coffer(action);
    default:
      return set_attribute(action, facts);
  }
}

std::optional<FileId> Model::find(const std::string& path) const {
  if (!is_handle(path)) return tree_.find(path);
  const auto found = handles_.find(path);
  return found == handles_.end() ? std::nullopt : std::optional(found->second);
}

bool Model::is_directory(FileId id) const { return S_ISDIR(tree_.files.at(id).mode); }

std::optional<Model::Place> Model::place_of(std::string_view path) const {
  const auto [parent, name] = split_path(path);
  const std::optional<FileId> directory = tree_.find(parent);
  if (!directory || !is_directory(*directory) || name.size() > 255) return std::nullopt;
  return Place{*directory, std::string(name), tree_.find(path)};
}

File& Model::add_file(FileId id, FileId directory, std::uint32_t mode) {
  File& added = tree_.files[id] = {.mode = mode, .coffer = file(directory).coffer};
  if (!S_ISLNK(mode) && file(directory).xattrs.contains(kDefaultAcl)) {
    added.mode &= S_IFMT | kAclMode;
    added.xattrs.emplace(kAccessAcl, acl_of(added.mode));
    if (S_ISDIR(mode)) added.xattrs.emplace(kDefaultAcl, acl_of(kAclMode));
  }
  return added;
}

// A directory's name brings its "." and ".." with it.
void Model::add_name(const Place& place, FileId id) {
  file(place.directory).entries[place.name] = id;
  file(id).link_count += is_directory(id) ? 2 : 1;
  if (is_directory(id)) ++file(place.directory).link_count;
}

void Model::remove_name(const Place& place) {
  file(place.directory).entries.erase(place.name);
  file(*place.file).link_count -= is_directory(*place.file) ? 2 : 1;
  if (is_directory(*place.file)) --file(place.directory).link_count;
}

std::optional<Change> Model::make(const Action& action, const Facts& facts) {
  const std::optional<Place> place = place_of(action.path);
  if (!place || place->file) return kRefused;
  const FileId id = facts.new_file;
  if (action.verb == Verb::kSymlink) {
    const std::uint64_t bytes = action.numbers[0];
    if (bytes == 0 || bytes > 4095) return kRefused;
    File& symlink = add_file(id, place->directory, S_IFLNK | 0777);
    symlink.size_bytes = bytes;
    symlink.content.write(0, data_of(facts.serial, 0, bytes));
  } else if (action.verb == Verb::kMknod) {
    add_file(id, place->directory, S_IFCHR | kFileMode).device = kDevice;
  } else {
    add_file(id, place->directory,
             action.verb == Verb::kMkdir ? S_IFDIR | kDirectoryMode : S_IFREG | kFileMode);
  }
  add_name(*place, id);
  return Change{{place->directory, id}};
}

std::optional<Change> Model::link(const Action& action) {
  const std::optional<FileId> id = find(action.path);
  const std::optional<Place> place = place_of(action.other);
  if (!id || is_directory(*id) || !place || place->file) return kRefused;
  if (file(*id).link_count == 0 && std::ranges::count(linkable_, *id) == 0) return kRefused;
  if (file(*id).coffer != file(place->directory).coffer) return Change{.error = EXDEV};
  std::erase(linkable_, *id);
  add_name(*place, *id);
  return Change{{place->directory, *id}};
}

std::optional<Change> Model::remove(const Action& action) {
  const std::optional<Place> place = place_of(action.path);
  if (!place || !place->file || is_directory(*place->file) != (action.verb == Verb::kRmdir) ||
      !file(*place->file).entries.empty()) {
    return kRefused;
  }
  if (tree_.is_coffer(*place->file)) return Change{.error = EBUSY};
  remove_name(*place);
  return Change{{place->directory, *place->file}};
}

bool Model::may_rename(const Action& action, const Place& from, const Place& to) const {
  if (!from.file || is_below(action.other, action.path) || is_below(action.path, action.other))
    return false;
  if (action.verb == Verb::kExchange) return to.file.has_value();
  if (!to.file) return true;
  return action.verb != Verb::kRenameNoreplace &&
         (from.file == to.file || (is_directory(*from.file) == is_directory(*to.file) &&
                                   tree_.files.at(*to.file).entries.empty()));
}

std::optional<Change> Model::rename(const Action& action, const Facts& facts) {
  const std::optional<Place> from = place_of(action.path);
  const std::optional<Place> to = place_of(action.other);
  if (!from || !to || !may_rename(action, *from, *to)) return kRefused;
  if (from->file == to->file) return Change{};
  if (file(from->directory).coffer != file(to->directory).coffer) return Change{.error = EXDEV};
  if (to->file && tree_.is_coffer(*to->file) && action.verb != Verb::kExchange)
    return Change{.error = EBUSY};

  Change change{{from->directory}};
  if (to->directory != from->directory) change.touched.push_back(to->directory);
  const auto move = [&](FileId id, const Place& place) {
    add_name(place, id);
    if (!is_directory(id)) return;
    change.renamed_directories.push_back(id);
    change.moves_directory = to->directory != from->directory;
  };
  for (const Place& place : {*from, *to}) {
    if (!place.file) continue;
    // A coffer's name belongs to its parent, like a mount point, so nothing inside is touched.
    if (!tree_.is_coffer(*place.file)) change.touched.push_back(*place.file);
    remove_name(place);
  }
  move(*from->file, *to);
  if (action.verb == Verb::kExchange) move(*to->file, *from);
  if (action.verb == Verb::kWhiteout) {
    add_file(facts.new_file, from->directory, S_IFCHR);
    add_name(*from, facts.new_file);
    change.touched.push_back(facts.new_file);
  }
  return change;
}

std::optional<Change> Model::use_handle(const Action& action, const Facts& facts) {
  const std::optional<FileId> id = find(action.path);
  if (!id || handles_.contains(action.other)) return kRefused;
  if (action.verb == Verb::kClose) {
    handles_.erase(action.path);
    return Change{{*id}};
  }
  if (action.verb == Verb::kOpen) {
    handles_[action.other] = *id;
    return Change{};
  }
  if (!is_directory(*id) || file(*id).link_count == 0) return kRefused;
  add_file(facts.new_file, *id, S_IFREG | kFileMode);
  handles_[action.other] = facts.new_file;
  linkable_.push_back(facts.new_file);
  return Change{{facts.new_file}};
}

std::optional<Change> Model::set_attribute(const Action& action, const Facts& facts) {
  const std::optional<FileId> id = find(action.path);
  if (!id) return kRefused;
  File& target = file(*id);
  if (!S_ISREG(target.mode) && !S_ISDIR(target.mode)) return kRefused;
  const std::uint64_t number = action.numbers[0];
  switch (action.verb) {
    case Verb::kChmod:
      set_permissions(target, static_cast<std::uint32_t>(number));
      break;
    case Verb::kChown:
      target.uid = target.gid = static_cast<std::uint32_t>(number);
      if (S_ISREG(target.mode)) drop_privileges(target);
      break;
    case Verb::kTruncate:
      if (!S_ISREG(target.mode)) return kRefused;
      target.content.zero(number, target.size_bytes);
      target.size_bytes = number;
      drop_privileges(target);
      break;
    case Verb::kSetxattr:
      target.xattrs[action.other] = data_of(facts.serial, 0, number);
      break;
    case Verb::kRemovexattr:
      if (target.xattrs.erase(action.other) == 0) return kRefused;
      break;
    case Verb::kAcl:
      target.xattrs.emplace(kAccessAcl, "");
      set_permissions(target, kAclMode);
      break;
    case Verb::kDefaultAcl:
      if (!S_ISDIR(target.mode)) return kRefused;
      target.xattrs.emplace(kDefaultAcl, acl_of(kAclMode));
      break;
    case Verb::kRead:
      if (!S_ISREG(target.mode)) return kRefused;
      break;
    default:  // Only times change.
      break;
  }
  return Change{{*id}};
}

std::optional<Change> Model::write(const Action& action, const Facts& facts) {
  const std::optional<FileId> source = find(action.path);
  const std::optional<FileId> id = action.verb == Verb::kCopy ? find(action.other) : source;
  if (!source || !id || !S_ISREG(file(*source).mode) || !S_ISREG(file(*id).mode)) return kRefused;
  File& target = file(*id);
  const auto [first, second, third] = action.numbers;
  std::uint64_t offset = first;
  std::string data;
  if (action.verb == Verb::kCopy) {
    const File& from = file(*source);
    offset = second;
    data = from.content.read(first,
                             std::min(third, from.size_bytes - std::min(first, from.size_bytes)));
    if (source == id && first < offset + data.size() && offset < first + data.size())
      return kRefused;
  } else if (action.verb == Verb::kAppend) {
    offset = target.size_bytes;
    data = data_of(facts.serial, offset, first);
  } else {
    data = data_of(facts.serial, offset, second);
  }
  data.resize(std::min(data.size(), facts.bytes_done.value_or(data.size())));
  if (data.empty()) return Change{};
  target.content.write(offset, data);
  target.size_bytes = std::max(target.size_bytes, offset + data.size());
  drop_privileges(target);
  return Change{{*id}, Change::Data{offset, offset + data.size(), offset + 1}};
}

std::optional<Change> Model::allocate(const Action& action, const Facts& facts) {
  const std::optional<FileId> id = find(action.path);
  if (!id || !S_ISREG(file(*id).mode)) return kRefused;
  if (action.verb != Verb::kFill && action.numbers[1] == 0) return kRefused;
  File& target = file(*id);
  const std::uint64_t begin = action.numbers[0];
  const std::uint64_t end = begin + facts.bytes_done.value_or(action.numbers[1]);
  const bool zeroes = action.verb == Verb::kPunch || action.verb == Verb::kZero;
  if (zeroes) target.content.zero(begin, end);
  if (action.verb != Verb::kReserve && action.verb != Verb::kPunch && end > begin)
    target.size_bytes = std::max(target.size_bytes, end);
  drop_privileges(target);
  return Change{{*id}, Change::Data{begin, zeroes ? end : begin, begin}};
}

}  // namespace pmfuse::crashcheck
