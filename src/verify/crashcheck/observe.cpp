#include "verify/crashcheck/observe.h"

#include <sys/stat.h>
#include <unistd.h>

#include <cstring>

#include <fmt/format.h>

#include "core/structures/file_tree.h"
#include "direct/daemon/shareable_coffer.h"
#include "volume/coffer_table.h"

namespace pmfuse::crashcheck {
namespace {

// Of a longer file, only what SEEK_DATA points to is read.
constexpr std::uint64_t kReadWholeBytes = 128 << 10;

thread_local std::int64_t clock_seconds = 0;

Result<> read_range(Volume& engine, Ino ino, std::uint64_t begin, std::uint64_t end,
                    Content& content) {
  PMFUSE_TRY(engine.read_in_place(ino, begin, end - begin, [&](std::span<const iovec> pieces) {
    for (const iovec& piece : pieces) {
      content.write(begin, {static_cast<const char*>(piece.iov_base), piece.iov_len});
      begin += piece.iov_len;
    }
  }));
  if (begin != end) return refuse(ENODATA);
  return {};
}

class Observer {
 public:
  explicit Observer(Volume& engine) : engine_(engine) {}

  Outcome<Tree> run() && {
    const Stat root = PMFUSE_TRY(must("stat of the root", engine_.get_attributes(kRootIno)));
    tree_.root = root.generation;
    PMFUSE_TRY(visit(root, kRootIno, kRootCoffer));
    if (engine_.admin().list_coffers().size() != coffers_) return violation("a coffer has no name");
    return std::move(tree_);
  }

 private:
  Outcome<> visit(const Stat& stat, Ino parent, FileId parents_coffer) {
    const auto [found, is_new] = tree_.files.try_emplace(stat.generation);
    File& file = found->second;
    if (!is_new) {
      if (file.reported.ino != stat.ino) return violation("two files have one generation");
      if (S_ISDIR(stat.mode)) return violation("a directory has two names");
      return {};
    }
    file = {stat.mode, stat.link_count, stat.uid, stat.gid, stat.device, stat.flags};
    file.reported = PMFUSE_TRY(reported_in(engine_, stat));
    file.coffer = parents_coffer;
    if (stat.ino == kRootIno || engine_.coffer_of(stat.ino) != engine_.coffer_of(parent))
      PMFUSE_TRY(read_coffer(stat, parent, file));
    PMFUSE_TRY(read_xattrs(stat.ino, file));
    if (S_ISDIR(stat.mode)) return read_entries(stat.ino, parent, file);
    file.size_bytes = stat.size_bytes;
    if (S_ISREG(stat.mode)) file.content = PMFUSE_TRY(must("read", observe_content(engine_, stat)));
    if (S_ISLNK(stat.mode))
      file.content.write(0, PMFUSE_TRY(must("readlink", engine_.read_link(stat.ino))));
    return {};
  }

  Outcome<> read_coffer(const Stat& root, Ino parent, File& file) {
    const CofferInfo info = PMFUSE_TRY(
        must("describing a coffer", engine_.admin().describe_coffer(engine_.coffer_of(root.ino))));
    if (info.root != root.ino || info.parent != engine_.coffer_of(parent))
      return violation("a name leads into another coffer");
    if (info.state != CofferState::kServing) return violation("the coffer is damaged");
    const auto& [quota_bytes, mode, checksums] = info.settings;
    if (quota_bytes != 0 && info.extents * kExtentBytes > quota_bytes)
      return violation(
          fmt::format("the coffer has {} extents, which is over its quota", info.extents));
    ++coffers_;
    if (root.ino != kRootIno) file.coffer = root.generation;
    file.settings = {mode == CofferMode::kDirect ? Settings::kDirect
                     : mode == CofferMode::kSync ? Settings::kSync
                                                 : Settings::kAsync,
                     quota_bytes};
    return {};
  }

  Outcome<> read_xattrs(Ino ino, File& file) {
    const std::string names = PMFUSE_TRY(must("listxattr", engine_.list_xattrs(ino)));
    for (const char* name = names.c_str(); *name != '\0'; name += std::strlen(name) + 1) {
      std::string value = PMFUSE_TRY(must("getxattr", engine_.get_xattr(ino, name)));
      if (!file.xattrs.emplace(name, std::move(value)).second)
        return violation(fmt::format("the xattr {} is listed twice", name));
    }
    return {};
  }

  Outcome<> read_entries(Ino ino, Ino parent, File& directory) {
    std::vector<std::pair<std::string, DirectoryEntry>> listed;
    listed.reserve(8);
    PMFUSE_TRY(must("readdir", engine_.read_directory(ino, 0, [&](const DirectoryEntry& entry) {
      listed.emplace_back(entry.name, entry);
      return true;
    })));
    for (const auto& [name, entry] : listed) {
      if (name == ".." && entry.ino != parent) return violation("'..' is not the parent");
      if (name == "." || name == "..") continue;
      const auto where = [&key = name] { return fmt::format("at the name '{}':", key); };
      PMFUSE_TRY(within(read_entry(ino, name, entry, directory), where));
    }
    return {};
  }

  Outcome<> read_entry(Ino ino, const std::string& name, const DirectoryEntry& entry,
                       File& directory) {
    const Stat stat = PMFUSE_TRY(must("lookup", engine_.lookup(ino, name)));
    if (stat.ino != entry.ino || (stat.mode & S_IFMT) != entry.type)
      return violation("readdir and lookup disagree");
    if (!directory.entries.emplace(name, stat.generation).second)
      return violation("it is listed twice");
    PMFUSE_TRY(visit(stat, ino, directory.coffer));
    engine_.forget(stat.ino);
    return {};
  }

  Volume& engine_;
  Tree tree_;
  std::size_t coffers_ = 0;
};

}  // namespace

Outcome<Tree> observe(Volume& engine) { return Observer(engine).run(); }

Result<Content> observe_content(Volume& engine, const Stat& file, std::uint64_t begin) {
  Content content;
  while (begin < file.size_bytes) {
    std::uint64_t end = file.size_bytes;
    if (end - begin > kReadWholeBytes) {
      const Result<std::uint64_t> data = engine.seek(file.ino, begin, SEEK_DATA);
      if (!data && data.error() == ENXIO) break;
      begin = PMFUSE_TRY(data);
      end = std::min<std::uint64_t>(PMFUSE_TRY(engine.seek(file.ino, begin, SEEK_HOLE)),
                                    begin + kReadWholeBytes);
    }
    PMFUSE_TRY(read_range(engine, file.ino, begin, end, content));
    begin = end;
  }
  return content;
}

Outcome<std::uint64_t> count_provisional_pages(Volume& engine, const Stat& stat) {
  if (!S_ISREG(stat.mode) || stat.sectors < kPageBytes / 512) return 0;
  Call call =
      PMFUSE_TRY(must("entering a coffer", engine.coffers().enter(engine.coffer_of(stat.ino))));
  try {
    std::uint64_t pages = 0;
    const auto count = [&](const pmfuse::Run& run) {
      if (run.first.tag() == kProvisionalTag) pages += run.count;
      return true;
    };
    FileTree(call.fs.pool.offset_of(stat.ino)).scan(call.fs.view(), 0, FileTree::kIndexEnd, count);
    return pages;
  } catch (...) {
    return failed_call("reading a file's tree", call.fail().value());
  }
}

Outcome<bool> has_shared_tail(Volume& engine, const Stat& stat) {
  if (stat.size_bytes % kPageBytes == 0) return false;
  Call call =
      PMFUSE_TRY(must("entering a coffer", engine.coffers().enter(engine.coffer_of(stat.ino))));
  try {
    const FileTree tree(call.fs.pool.offset_of(stat.ino));
    return tree.page(call.fs.view(), stat.size_bytes / kPageBytes).tag() == kSharedTag;
  } catch (...) {
    return failed_call("reading a file's tree", call.fail().value());
  }
}

Outcome<Reported> reported_in(Volume& engine, const Stat& stat) {
  const auto nanoseconds = [](Time time) {
    return time.seconds * 1'000'000'000 + time.nanoseconds;
  };
  const std::uint64_t provisional = PMFUSE_TRY(count_provisional_pages(engine, stat));
  return Reported{stat.ino,
                  stat.sectors - provisional * (kPageBytes / 512),
                  {nanoseconds(stat.access_time), nanoseconds(stat.modify_time),
                   nanoseconds(stat.change_time), nanoseconds(stat.birth_time)}};
}

std::vector<CofferId> coffers_on(const Medium& medium) {
  std::vector<CofferId> coffers;
  for (CofferId id = 0; id < medium.size_bytes() / kExtentBytes; ++id) {
    if (medium.load(first_table_word_at(id)) == seal(id)) coffers.push_back(id);
  }
  return coffers;
}

tl::unexpected<Problem> failed_call(std::string_view what, int error) {
  return violation(fmt::format("{} failed: {}", what, strerrordesc_np(error)));
}

void Abandon::operator()(Volume* engine) const {
  engine->abandon();
  delete engine;
}

MountOptions without_threads(MountOptions options) {
  options.persisters = 0;
  options.clock = [] { return Time{clock_seconds}; };
  return options;
}

Outcome<Mount> mount(Medium& medium, const MountOptions& options, bool admits_clients) {
  Outcome<std::unique_ptr<Volume>> engine = Volume::mount(
      medium, without_threads(options), admits_clients ? shareable_coffers : private_coffers);
  if (!engine) return violation("the pool does not mount: " + engine.error().message);
  return Mount(engine->release());
}

Outcome<> unmount(Mount engine) {
  const std::unique_ptr<Volume> unmounting(engine.release());
  return must("unmount", unmounting->unmount());
}

void set_clock(std::int64_t seconds) { clock_seconds = seconds; }

}  // namespace pmfuse::crashcheck
