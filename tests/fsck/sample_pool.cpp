#include "fsck/sample_pool.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <set>

#include <fmt/format.h>

#include "base/check.h"
#include "core/fs/flags.h"
#include "format/checksum.h"
#include "format/home.h"
#include "format/superblock.h"
#include "verify/fsck/reading/correction.h"
#include "verify/fsck/reading/index_listing.h"
#include "verify/fsck/reading/inode_recovery.h"
#include "verify/fsck/reading/space_maps.h"
#include "volume/coffer_table.h"
#include "volume/mapping/mapping.h"
#include "volume/snapshot/snapshot.h"

namespace pmfuse {
namespace {

std::atomic<std::int64_t> ticks{0};

std::span<const std::byte> bytes_of(std::string_view text) {
  return std::as_bytes(std::span(text));
}

void populate(Volume& engine, Ino top) {
  const auto file = [&](Ino directory, const std::string& name, std::size_t bytes) {
    return put_file(engine, directory, name, pattern_for(name, bytes)).value();
  };
  const auto directory = [&](Ino parent, std::string_view name) {
    return engine.create(parent, name, S_IFDIR | 0755).value().ino;
  };
  file(top, "small", 100);
  const Ino page = file(top, "page", 3000);
  file(top, "big", 34 * kPageBytes + 5);
  const Ino sparse = file(top, "sparse", kPageBytes);
  PMFUSE_CHECK(engine.write(sparse, 1 << 23, bytes_of(pattern_for("far", 500))));
  const Ino reserved = file(top, "reserved", kPageBytes);
  PMFUSE_CHECK(engine.allocate(reserved, FALLOC_FL_KEEP_SIZE, 0, 3 * kPageBytes));
  PMFUSE_CHECK(engine.symlink(top, "link", "small"));
  PMFUSE_CHECK(engine.symlink(top, "longlink", std::string(300, 'x')));
  PMFUSE_CHECK(engine.create(top, "fifo", S_IFIFO | 0644));

  const Ino attrs = file(top, "attrs", 10);
  PMFUSE_CHECK(engine.set_xattr(attrs, "user.inline", "1"));
  PMFUSE_CHECK(engine.set_xattr(attrs, "user.slot", pattern_for("slot", 200)));
  PMFUSE_CHECK(engine.set_xattr(attrs, "user.paged", pattern_for("paged", 5000)));

  const Ino dir = directory(top, "dir");
  file(dir, "a", 5000);
  file(dir, std::string(200, 'n'), 20);
  PMFUSE_CHECK(engine.link(page, dir, "hard"));
  file(directory(dir, "sub"), "deep", 6000);
  directory(top, "empty");
  const Ino many = directory(top, "many");
  for (int i = 0; i < 40; ++i) file(many, fmt::format("f{}", i), 30);

  // So that this file's two twins both describe all its data.
  PMFUSE_CHECK(engine.sync());
  PMFUSE_CHECK(engine.set_attributes(page, {.mode = 0600}));
}

void fill(Volume& engine) {
  const Ino full = engine.create(kRootIno, "full", S_IFDIR | 0755).value().ino;
  const Ino filler = put_file(engine, full, "filler", "").value();
  const std::string page = pattern_for("filler", kPageBytes);
  for (FilePosition at = 0; engine.write(filler, at, bytes_of(page)).value_or(0) != 0;)
    at += kPageBytes;
  int serial = 0;
  while (put_file(engine, full, std::to_string(serial++), "")) {
  }
  for (const std::size_t length : {250, 200, 80, 10}) {
    while (engine.link(filler, full, fmt::format("{:0{}}", serial++, length))) {
    }
  }
}

// The caller gets a reference to the inode.
Ino add_coffer(Volume& engine, Ino directory, std::string_view name,
               const CofferSettings& settings = {}) {
  PMFUSE_CHECK(engine.admin().create_coffer(directory, name, 0755, {}, settings));
  return engine.lookup(directory, name).value().ino;
}

// Returns the root of /box.
Ino populate_coffers(Volume& engine) {
  PMFUSE_CHECK(put_file(engine, kRootIno, "top", pattern_for("top", 100)));
  const Ino box = add_coffer(engine, kRootIno, "box", {.quota_bytes = kBoxQuotaBytes});
  populate(engine, box);
  const Ino inner = add_coffer(engine, find_path(engine, "/box/dir").value(), "inner",
                               {.mode = CofferMode::kSync});
  PMFUSE_CHECK(put_file(engine, inner, "note", pattern_for("note", 6000)));
  PMFUSE_CHECK(engine.create(inner, "hollow", S_IFDIR | 0755));
  const Ino direct = add_coffer(engine, kRootIno, "direct", {.mode = CofferMode::kDirect});
  PMFUSE_CHECK(put_file(engine, direct, "file", pattern_for("file", 3000)));
  PMFUSE_CHECK(engine.sync());

  for (const char* name : {"gone", "gone too"}) {
    const Ino gone = add_coffer(engine, kRootIno, name);
    engine.forget(put_file(engine, gone, "old", pattern_for("old", 9000)).value());
    PMFUSE_CHECK(engine.sync());
    engine.forget(gone);
  }
  for (const char* name : {"gone", "gone too"})
    PMFUSE_CHECK(engine.admin().delete_coffer(kRootIno, name, true));
  PMFUSE_CHECK(put_file(engine, add_coffer(engine, kRootIno, "again"), "new", "text"));
  return box;
}

// Leaves a deleted file, and a rename whose intent is committed.
PoolImage crash(SimulatedMedium& medium, Volume& engine, Ino top) {
  PMFUSE_CHECK(put_file(engine, top, "deleted", pattern_for("deleted", 2 * kPageBytes)));
  PMFUSE_CHECK(engine.sync() && engine.unlink(top, "deleted") && engine.sync());
  const Ino sub = engine.lookup(engine.lookup(top, "dir").value().ino, "sub").value().ino;
  std::optional<PoolImage> image;
  medium.observe([&](const MediumEvent& event) {
    if (event.site == Site(FenceSite::kIntent)) image.emplace(medium);
  });
  PMFUSE_CHECK(engine.rename(top, "fifo", sub, "moved"));
  PMFUSE_CHECK(engine.sync() && image);
  medium.observe({});
  engine.abandon();
  return *image;
}

// The larger samples have grown to their size, so the tests of damage cover such pools too.
void format_and_grow(Medium& medium) {
  PMFUSE_CHECK(format_pool(medium, {.label = "sample", .seed = 1, .bytes_max = kSampleBytes}));
  PMFUSE_CHECK(grow_pool(medium, medium.size_bytes()));
}

PoolImage make_mapped_sample(bool crashes) {
  SimulatedMedium medium(kWholeSampleBytes);
  format_and_grow(medium);
  const std::unique_ptr<Volume> engine = mount_sample(medium);
  add_whole_files(*engine);
  if (crashes) {
    leave_files_mapped(*engine);
    engine->abandon();
  } else {
    PMFUSE_CHECK(engine->unmount());
  }
  return PoolImage(medium);
}

PoolImage make_shared_sample(bool crashes) {
  SimulatedMedium medium(kSampleBytes);
  PMFUSE_CHECK(format_pool(medium, {.label = "sample", .seed = 1}));
  add_shared_files(*mount_sample(medium));
  if (crashes) {
    const std::unique_ptr<Volume> engine = mount_sample(medium);
    leak_shared_pages(*engine);
    engine->abandon();
  }
  return PoolImage(medium);
}

PoolImage make_sample(Sample sample) {
  ticks = 0;
  if (sample == Sample::kShared || sample == Sample::kSharedCrashed)
    return make_shared_sample(sample == Sample::kSharedCrashed);
  if (sample == Sample::kWhole || sample == Sample::kMappedCrashed)
    return make_mapped_sample(sample == Sample::kMappedCrashed);
  const bool has_coffers = sample == Sample::kCoffers || sample == Sample::kCoffersCrashed;
  SimulatedMedium medium(has_coffers ? 16 * kExtentBytes : kSampleBytes);
  format_and_grow(medium);
  const std::unique_ptr<Volume> engine = mount_sample(medium);
  const Ino top = has_coffers ? populate_coffers(*engine) : kRootIno;
  if (!has_coffers) populate(*engine, top);
  if (sample == Sample::kFull) fill(*engine);
  if (sample == Sample::kCoffersCrashed) {
    const auto last = static_cast<CofferId>(medium.size_bytes() / kExtentBytes - 1);
    write_home(medium, FlushSite::kNewCoffer, last, {}, {.mode = S_IFDIR, .link_count = 2}, 1);
    medium.store(first_table_word_at(last), seal(last));
  }
  if (sample == Sample::kCrashed || sample == Sample::kCoffersCrashed)
    return crash(medium, *engine, top);
  PMFUSE_CHECK(engine->unmount());
  return PoolImage(medium);
}

Result<> read_content(Volume& engine, const Stat& stat, FileState& state) {
  constexpr std::uint64_t kRunBytesMax = 48 * kPageBytes;
  constexpr std::size_t kRunsMax = 8;
  if (S_ISLNK(stat.mode)) state.data[0] = PMFUSE_TRY(engine.read_link(stat.ino));
  for (std::uint64_t end = 0; S_ISREG(stat.mode) && state.data.size() < kRunsMax;) {
    const Result<std::uint64_t> begin = engine.seek(stat.ino, end, SEEK_DATA);
    if (!begin && begin.error() == ENXIO) break;
    if (!begin) return refuse(begin.error());
    end = PMFUSE_TRY(engine.seek(stat.ino, *begin, SEEK_HOLE));
    PMFUSE_CHECK(end > *begin);
    std::string& run = state.data[*begin];
    run.resize(std::min(end - *begin, kRunBytesMax));
    run.resize(PMFUSE_TRY(engine.read(stat.ino, *begin, std::as_writable_bytes(std::span(run)))));
  }
  const std::string names = PMFUSE_TRY(engine.list_xattrs(stat.ino));
  for (std::size_t at = 0; at < names.size(); at = names.find('\0', at) + 1) {
    const char* name = names.c_str() + at;
    state.xattrs[name] = PMFUSE_TRY(engine.get_xattr(stat.ino, name));
  }
  return {};
}

}  // namespace

MountOptions sample_options(bool read_only) {
  return {.read_only = read_only,
          .persisters = 0,
          .backlog_records = 512,
          .cpus = 1,
          .atime = AtimeMode::kNever,
          .clock = [] { return Time{++ticks}; }};
}

std::unique_ptr<Volume> mount_sample(Medium& medium, bool read_only) {
  return Volume::mount(medium, sample_options(read_only)).value();
}

std::string pattern_for(std::string_view name, std::size_t bytes) {
  std::string text;
  while (text.size() < bytes) text += fmt::format("<{:.20}@{}>", name, text.size());
  text.resize(bytes);
  return text;
}

Result<Ino> find_path(Volume& engine, std::string_view path) {
  if (path.size() <= 1) return kRootIno;
  const std::size_t slash = path.rfind('/');
  const Ino directory = PMFUSE_TRY(find_path(engine, path.substr(0, slash)));
  return PMFUSE_TRY(engine.lookup(directory, path.substr(slash + 1))).ino;
}

Result<Ino> put_file(Volume& engine, Ino directory, std::string_view name,
                     std::string_view content) {
  const Ino ino = PMFUSE_TRY(engine.create(directory, name, S_IFREG | 0644)).ino;
  if (!content.empty()) PMFUSE_TRY(engine.write(ino, 0, bytes_of(content)));
  return ino;
}

Outcome<> map_file(Volume& engine, Ino file, FileRange range, std::uint64_t granule_bytes) {
  const MappingWish wish{range, granule_bytes, /*is_writable=*/true};
  PMFUSE_TRY(check_mapping(engine, file, wish));
  return begin_mapping(engine, file, wish);
}

void store_mapped(Volume& engine, Ino file, std::uint64_t at, std::string_view text) {
  while (!text.empty()) {
    const std::uint64_t page = at / kPageBytes * kPageBytes;
    const std::size_t bytes = std::min<std::size_t>(text.size(), page + kPageBytes - at);
    const Range piece = find_mapped_pieces(engine, file, {page, page + kPageBytes}, 1).value()[0];
    engine.coffers().pool.medium().copy(piece.offset + at - page, text.data(), bytes);
    text.remove_prefix(bytes);
    at += bytes;
  }
  PMFUSE_CHECK(flush_mappings(engine, file));
}

std::string mark_for(std::uint64_t at) { return pattern_for(std::to_string(at), kMarkBytes); }

void add_whole_files(Volume& engine) {
  const auto add = [&](Ino directory, std::uint64_t bytes, std::uint64_t reserved_bytes,
                       std::initializer_list<std::uint64_t> marks) {
    const Ino file = put_file(engine, directory, "whole", "").value();
    PMFUSE_CHECK(engine.allocate(file, FALLOC_FL_KEEP_SIZE, 0, reserved_bytes));
    PMFUSE_CHECK(engine.set_attributes(file, {.size_bytes = bytes}));
    PMFUSE_CHECK(map_file(engine, file, {0, bytes}));
    for (const std::uint64_t at : marks) store_mapped(engine, file, at, mark_for(at));
    PMFUSE_CHECK(end_mappings(engine, file));
    return file;
  };
  PMFUSE_CHECK(put_file(engine, kRootIno, "plain", pattern_for("plain", 3 * kPageBytes)));
  const Ino whole = add(kRootIno, 2 * kExtentBytes, 2 * kExtentBytes,
                        {0, kPunchedAt, kExtentBytes, 2 * kExtentBytes - kMarkBytes});
  PMFUSE_CHECK(engine.allocate(whole, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, kPunchedAt,
                               70 * kPageBytes));
  add(engine.create(kRootIno, "dir", S_IFDIR | 0755).value().ino, kExtentBytes / 2, kExtentBytes,
      {0});
  add(add_coffer(engine, kRootIno, "pen", {.quota_bytes = kBoxQuotaBytes}), kExtentBytes,
      kExtentBytes, {0});
  PMFUSE_CHECK(engine.sync());
}

void leave_files_mapped(Volume& engine) {
  PMFUSE_CHECK(
      map_file(engine, find_path(engine, "/whole").value(), {kExtentBytes, 2 * kExtentBytes}));
  for (const auto& [name, granule_bytes] :
       {std::pair{"huge", kExtentBytes}, {"paged", kPageBytes}}) {
    const Ino file = put_file(engine, kRootIno, name, "inline at first").value();
    PMFUSE_CHECK(engine.set_attributes(file, {.size_bytes = kMappedFileBytes}));
    PMFUSE_CHECK(map_file(engine, file, {0, 8 * kPageBytes}, granule_bytes));
    store_mapped(engine, file, 0, mark_for(0));
    store_mapped(engine, file, kMappedFileBytes, pattern_for("past the size", 3 * kPageBytes));
  }
  PMFUSE_CHECK(engine.sync());
}

Result<Ino> clone_file(Volume& engine, std::string_view from, Ino directory,
                       std::string_view name) {
  const Ino source = PMFUSE_TRY(find_path(engine, from));
  const Ino clone = PMFUSE_TRY(put_file(engine, directory, name, ""));
  PMFUSE_TRY(engine.copy_range(source, 0, clone, 0, kExtentBytes));
  return clone;
}

void add_shared_files(Volume& engine) {
  const auto file = [&](Ino directory, const std::string& name, std::size_t bytes) {
    return put_file(engine, directory, name, pattern_for(name, bytes)).value();
  };
  const auto directory = [&](Ino parent, std::string_view name) {
    return engine.create(parent, name, S_IFDIR | 0755).value().ino;
  };
  file(kRootIno, "plain", 3 * kPageBytes);
  file(kRootIno, "small", 100);
  PMFUSE_CHECK(engine.symlink(kRootIno, "link", "small"));
  file(kRootIno, "source", kSourceBytes);
  const Ino clone = clone_file(engine, "/source", directory(kRootIno, "dir"), "clone").value();
  PMFUSE_CHECK(engine.write(clone, kPageBytes + 10, bytes_of("its own")));
  file(kRootIno, "gone", 3 * kPageBytes);
  PMFUSE_CHECK(clone_file(engine, "/gone", kRootIno, "sole") && engine.unlink(kRootIno, "gone"));

  const Ino live = directory(kRootIno, "live");
  file(live, "file", 2 * kPageBytes);
  const Ino sub = directory(live, "sub");
  PMFUSE_CHECK(engine.set_xattr(file(sub, "inline", 50), "user.slot", pattern_for("slot", 200)));
  PMFUSE_CHECK(engine.link(file(live, "linked", 3000), sub, "hard"));
  PMFUSE_CHECK(engine.symlink(live, "longlink", pattern_for("target", 300)));
  PMFUSE_CHECK(take_snapshot(engine, live, directory(kRootIno, "backups"), "monday"));
  PMFUSE_CHECK(engine.sync());
}

void leak_shared_pages(Volume& engine) {
  PMFUSE_CHECK(clone_file(engine, "/source", kRootIno, "deleted") && engine.sync());
  PMFUSE_CHECK(engine.unlink(kRootIno, "deleted") && engine.sync());
}

PoolImage::PoolImage(const Medium& medium) : size_bytes_(medium.size_bytes()) {
  const std::string zeros(kPageBytes, '\0');
  for (Offset page = 0; page < size_bytes_; page += kPageBytes) {
    const std::string_view bytes(reinterpret_cast<const char*>(medium.bytes_at(page)), kPageBytes);
    if (bytes != zeros) pages_.emplace(page, bytes);
  }
}

std::unique_ptr<SimulatedMedium> PoolImage::restore() const {
  auto medium = std::make_unique<SimulatedMedium>(size_bytes_);
  for (const auto& [page, bytes] : pages_)
    std::memcpy(&medium->raw_bytes()[page], bytes.data(), kPageBytes);
  return medium;
}

const PoolImage& sample_image(Sample sample) {
  static std::map<Sample, PoolImage> images;
  if (!images.contains(sample)) images.emplace(sample, make_sample(sample));
  return images.at(sample);
}

Snapshot read_tree(Volume& engine) {
  Snapshot snapshot;
  std::set<Ino> directories_seen;
  std::vector<std::pair<std::string, Result<Stat>>> pending = {
      {"", engine.get_attributes(kRootIno)}};
  while (!pending.empty()) {
    const auto [path, stat] = std::move(pending.back());
    pending.pop_back();
    FileState& state = snapshot[path.empty() ? "/" : path];
    if (!stat) {
      state.error = stat.error();
      continue;
    }
    state = {stat->mode, stat->link_count, stat->size_bytes};
    state.is_in_snapshot = is_in_snapshot(stat->flags);
    if (const Result<> read = read_content(engine, *stat, state); !read) state.error = read.error();
    if (!S_ISDIR(stat->mode) || !directories_seen.insert(stat->ino).second) continue;
    std::vector<std::string> names;
    const Result<> listed = engine.read_directory(stat->ino, 0, [&](const DirectoryEntry& entry) {
      if (entry.name != "." && entry.name != "..") names.emplace_back(entry.name);
      return true;
    });
    if (!listed) state.error = listed.error();
    for (const std::string& name : names)
      pending.emplace_back(path + "/" + name, engine.lookup(stat->ino, name));
  }
  return snapshot;
}

Snapshot read_tree(SimulatedMedium& medium) {
  Snapshot snapshot = read_tree(*mount_sample(medium, /*read_only=*/true));
  medium.discard_private();
  return snapshot;
}

ObjectFinder::ObjectFinder(Medium& medium)
    : pool_(medium, find_superblock(medium).value().superblock) {}

Offset ObjectFinder::inode(std::string_view path) const {
  if (path.size() <= 1) return root_inode_at(pool_.root_coffer());
  const PmAttributes attributes = pool_.inode(gate(path)).twin.attributes;
  return is_gate(attributes) ? root_inode_at(attributes.device) : gate(path);
}

Offset ObjectFinder::gate(std::string_view path) const {
  return target_of(target_link_of(entry(path))).offset();
}

CofferId ObjectFinder::coffer(std::string_view path) const {
  return static_cast<CofferId>(pool_.unseal(first_table_word_at(extent_of(inode(path)))));
}

CofferId ObjectFinder::deleted_coffer() const {
  for (CofferId id = pool_.root_coffer(); id < pool_.extent_count(); ++id) {
    if (pool_.unseal(first_table_word_at(id)) == kFreeExtent &&
        coffer_named_by_map(pool_, id) == id)
      return id;
  }
  throw std::invalid_argument("the sample has no deleted coffer");
}

Offset ObjectFinder::entry(std::string_view path) const {
  const std::size_t slash = path.rfind('/');
  return entry_in(root_link_of(inode(path.substr(0, slash))), path.substr(slash + 1));
}

Offset ObjectFinder::xattr_entry(std::string_view path, std::string_view name) const {
  return entry_in(xattr_link_of(inode(path)), name);
}

Offset ObjectFinder::current_twin(std::string_view path) const {
  return twin_at(inode(path), twin_of(pool_.medium().load(inode(path))));
}

Offset ObjectFinder::tree_link(std::string_view path, std::uint64_t index, unsigned height) const {
  Offset link = root_link_of(inode(path));
  for (unsigned level = target_of(link).tag() & kHeightTagMask; level > height; --level) {
    link = slot_link_of(target_of(link).offset(),
                        (index >> (level - 1) * PmTreeNode::kBits) % PmTreeNode::kSlots);
  }
  return link;
}

Offset ObjectFinder::entry_in(Offset index, std::string_view name) const {
  for (const IndexEntry& entry : list_index(pool_, index).entries) {
    if (pool_.entry(entry.offset, index).name == name) return entry.offset;
  }
  throw std::invalid_argument("the sample has no " + std::string(name));
}

void reseal_inode(Medium& medium, Offset inode) {
  PmInode image;
  medium.read(&image, inode, sizeof image);
  PmTwin& twin = image.twins[twin_of(image.selector) % 2];
  if (twin.attributes.xattr_bytes > sizeof twin.xattrs) return;
  twin.attributes.checksum =
      twin_checksum(twin, inode, generation_of(image.selector), image.birth_time);
  medium.copy(inode, &image, sizeof image);
}

}  // namespace pmfuse
