// Makes the pools that pin a format version or a feature, and their listings:
//
//   build/tests/bin/freeze_pools /tmp/pools && xz -9e /tmp/pools/*.{pool,pages}
//
// Copy only the new ones into tests/format. A pool that has been released is never made again: it
// stands for those of its users.
// Everything in them is readable by all, so that any user can run the test.
#include <fcntl.h>
#include <sys/stat.h>

#include <filesystem>
#include <fstream>
#include <set>
#include <thread>

#include <fmt/format.h>

#include "base/check.h"
#include "base/cpu.h"
#include "core/fs/acl.h"
#include "core/fs/temperature.h"
#include "format/listing.h"
#include "format/superblock.h"
#include "fsck/sample_pool.h"
#include "volume/coffer_table.h"
#include "volume/dissolve.h"

namespace pmfuse {
namespace {

constexpr std::uint64_t kFrozenBytes = 24 * kExtentBytes;

// So that each pool has only the features that it is named for.
const FormatOptions kUnchecked{.label = "frozen", .seed = 1, .checksums = false};

MountOptions frozen_options() {
  MountOptions options = sample_options();
  options.clock = [] {
    static std::atomic<std::uint32_t> tick{0};
    const std::uint32_t now = ++tick;
    return Time{1'800'000'000 + now, now * 1001};
  };
  return options;
}

// The owner and user 1234 may do anything, and the others read and search.
std::string acl_bytes() {
  constexpr std::uint32_t kNobody = 0xffffffff;
  const auto entry = [](std::uint32_t tag, std::uint32_t permissions) {
    return tag | permissions << 16;
  };
  const std::array<std::uint32_t, 11> words = {2,       entry(0x01, 7), kNobody, entry(0x02, 7),
                                               1234,    entry(0x04, 5), kNobody, entry(0x10, 7),
                                               kNobody, entry(0x20, 5), kNobody};
  return {reinterpret_cast<const char*>(words.data()), sizeof words};
}

class Maker {
 public:
  explicit Maker(Volume& engine) : engine_(engine) {}

  void add_everything() {
    add_content(directory(kRootIno, "content"));
    add_names(directory(kRootIno, "names"));
    add_xattrs(directory(kRootIno, "xattrs"));
    add_specials(directory(kRootIno, "special"));
    add_coffers(directory(kRootIno, "coffers"));
    PMFUSE_CHECK(engine_.sync());
  }

  void add_flags() {
    const Ino top = directory(kRootIno, "flags");
    const auto mark = [&](Ino ino, unsigned flags) { PMFUSE_CHECK(engine_.set_flags(ino, flags)); };
    mark(file(top, "immutable", 5000), PmAttributes::kImmutable);
    mark(file(top, "append-only", 20), PmAttributes::kAppendOnly);
    mark(file(top, "nodump", 0), PmAttributes::kNoDump);
    mark(top, PmAttributes::kNoAtime);
    PMFUSE_CHECK(engine_.symlink(top, "heir", "immutable"));
    mark(top, PmAttributes::kChattrFlags);
  }

  // Of its eight pages, one is written, one is allocated and six are provisional.
  void add_mapped_file() {
    const Ino ino = file(kRootIno, "mapped", 4096);
    PMFUSE_CHECK(engine_.set_attributes(ino, {.size_bytes = 8 * kPageBytes}));
    PMFUSE_CHECK(engine_.reserve_holes(ino, {0, 8 * kPageBytes}, [](FileRange) {}));
    PMFUSE_CHECK(engine_.allocate(ino, 0, 3 * kPageBytes, kPageBytes) && engine_.sync());
  }

  // Sums of inline data, of whole and partial pages and of symlinks, and a coffer with none.
  void add_checked_files() {
    add_content(directory(kRootIno, "content"));
    add_specials(directory(kRootIno, "special"));
    PMFUSE_CHECK(
        engine_.admin().create_coffer(kRootIno, "unchecked", 0755, {}, {.checksums = false}));
    file(find_path(engine_, "/unchecked").value(), "file", 5000);
  }

  // Leaves a sum that covers only the start of its page, and one that a latest pointer has
  // replaced.
  void outrun_sums() {
    const Ino appended = file(kRootIno, "appended", 300);
    PMFUSE_CHECK(engine_.sync());
    const Offset link = root_link_of(appended * kInodeBytes);
    Medium& medium = engine_.coffers().pool.medium();
    const std::uint64_t short_sum = medium.load(latest_word_at(link));
    write(appended, 300, 300);
    PMFUSE_CHECK(engine_.sync());
    medium.store(latest_word_at(link), short_sum);
    resize(find_path(engine_, "/content/one-page").value(), 0);
  }

  Ino file(Ino parent, const std::string& name, std::size_t bytes) {
    return put_file(engine_, parent, name, pattern_for(name, bytes)).value();
  }

 private:
  Ino directory(Ino parent, std::string_view name) {
    return engine_.create(parent, name, S_IFDIR | 0755).value().ino;
  }
  void write(Ino ino, std::uint64_t at, std::size_t bytes) {
    const std::string text = pattern_for(std::to_string(at), bytes);
    PMFUSE_CHECK(engine_.write(ino, at, std::as_bytes(std::span(text))) == bytes);
  }
  void set(Ino ino, std::string_view name, std::string_view value) {
    PMFUSE_CHECK(engine_.set_xattr(ino, name, value));
  }
  void resize(Ino ino, std::uint64_t bytes) {
    PMFUSE_CHECK(engine_.set_attributes(ino, {.size_bytes = bytes}));
  }

  void add_content(Ino top) {
    file(top, "empty", 0);
    file(top, "inline", PmInode::kInlineBytes);
    resize(file(top, "inline-then-hole", 20), 100'000);
    file(top, "one-page", PmInode::kInlineBytes + 1);
    file(top, "two-levels", 33 * kPageBytes + 7);
    // The bytes that were cut off are still in the last page.
    const Ino cut = file(top, "cut", 3 * kPageBytes);
    PMFUSE_CHECK(engine_.sync());
    resize(cut, kPageBytes + 10);
    // A page at each height, and the last that a file can have.
    const Ino tall = file(top, "tall", 0);
    for (unsigned height = 0; height < kTreeHeightMax; ++height)
      write(tall, kPageBytes << height * PmTreeNode::kBits, 100);
    write(tall, kFileBytesMax - 100, 100);
    const Ino unwritten = file(top, "unwritten", 0);
    PMFUSE_CHECK(engine_.allocate(unwritten, 0, 0, 4 * kPageBytes));
    PMFUSE_CHECK(engine_.allocate(unwritten, FALLOC_FL_KEEP_SIZE, 4 * kPageBytes, 2 * kPageBytes));
    write(unwritten, kPageBytes + 50, 50);
    PMFUSE_CHECK(engine_.allocate(file(top, "punched", 4 * kPageBytes),
                                  FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 100, 3 * kPageBytes));
    file(top, "hot.log", 5000);
    file(top, "cold.mkv", 5000);
    for (const char* hint : {"hot", "warm", "cold"}) {
      const Ino hinted = directory(top, hint);
      set(hinted, kTemperatureXattr, hint);
      file(hinted, "heir", 300);
    }
  }

  void add_names(Ino top) {
    // The longest and the shortest name for each size of slot.
    for (const std::size_t bytes : {1, 23, 24, 87, 88, 215, 216, 255})
      file(top, std::string(bytes, 'n'), 1);
    file(top, "caf\xc3\xa9 \xff\n", 1);
    const Ino linked = file(top, "linked", 5000);
    PMFUSE_CHECK(engine_.link(linked, directory(directory(top, "deep"), "deeper"), "linked too"));
    directory(top, "hollow");
    // Enough for two levels of nodes.
    const Ino split = directory(top, "split");
    const Ino target = file(split, "0", 0);
    for (int i = 1; i < 260; ++i) PMFUSE_CHECK(engine_.link(target, split, std::to_string(i)));
  }

  void add_xattrs(Ino top) {
    const Ino all = file(top, "all", 10);
    set(all, "user.inline", "small");
    set(all, "user.empty", "");
    for (const std::size_t bytes : {56, 120, 248, 504, 505, 65536})
      set(all, fmt::format("user.{}", bytes), pattern_for("value", bytes));
    set(all, "user." + std::string(250, 'x'), "long name");
    const Ino split = file(top, "split", 0);
    for (int i = 0; i < 20; ++i) set(split, fmt::format("user.{}", i), pattern_for("value", 70));
    const Ino guarded = directory(top, "acl");
    set(guarded, kAccessAclName, acl_bytes());
    set(guarded, kDefaultAclName, acl_bytes());
    file(guarded, "heir", 10);
  }

  void add_specials(Ino top) {
    PMFUSE_CHECK(engine_.symlink(top, "short link", "../content/inline"));
    PMFUSE_CHECK(engine_.symlink(top, "long link", pattern_for("target", kSymlinkBytesMax)));
    PMFUSE_CHECK(engine_.create(top, "fifo", S_IFIFO | 0644));
    PMFUSE_CHECK(engine_.create(top, "socket", S_IFSOCK | 0644));
    PMFUSE_CHECK(engine_.create(top, "character", S_IFCHR | 0644, {}, 0x0103));
    PMFUSE_CHECK(engine_.create(top, "block", S_IFBLK | 0644, {}, 0x12345678));
    PMFUSE_CHECK(engine_.set_attributes(file(top, "extremes", 1),
                                        {.mode = 07755,
                                         .uid = 4'000'000'000,
                                         .gid = 65'537,
                                         .access_time = Time{kSecondsMin + 1, 1},
                                         .modify_time = Time{kSecondsMax - 1, 999'999'999}}));
  }

  void add_coffers(Ino top) {
    const auto coffer = [&](Ino parent, const std::string& name, const CofferSettings& settings) {
      PMFUSE_CHECK(engine_.admin().create_coffer(parent, name, 0755, {}, settings));
      const Ino root = engine_.lookup(parent, name).value().ino;
      file(root, "in " + name, 5000);
      return root;
    };
    set(top, kDefaultAclName, acl_bytes());
    const Ino outer = coffer(top, "async", {.quota_bytes = 4 * kExtentBytes});
    coffer(directory(outer, "between"), "nested", {});
    coffer(top, "sync", {.mode = CofferMode::kSync});
    coffer(top, "direct", {.quota_bytes = 3 * kExtentBytes, .mode = CofferMode::kDirect});
    // It leaves a stale home in a free extent.
    PMFUSE_CHECK(engine_.sync() && engine_.admin().create_coffer(top, "deleted", 0755, {}, {}));
    PMFUSE_CHECK(engine_.admin().delete_coffer(top, "deleted", /*force=*/true));
  }

  Volume& engine_;
};

// The power fails while one thread makes a coffer and another moves a file over another.
PoolImage cut_off(SimulatedMedium& medium) {
  const auto engine = Volume::mount(medium, frozen_options()).value();
  Maker maker(*engine);
  const auto at = [&](std::string_view path) { return find_path(*engine, path).value(); };
  const Ino outer = at("/coffers/async");
  maker.file(outer, "deleted while open", 9000);
  maker.file(at("/coffers/async/between"), "replaced", 6000);
  const Ino moved = maker.file(outer, "moved", 7000);
  PMFUSE_CHECK(engine->sync() && engine->unlink(outer, "deleted while open") && engine->sync());
  // These reach the medium only as latest pointers.
  const Ino nested = at("/coffers/async/between/nested");
  maker.file(nested, "never durable", 100);
  PMFUSE_CHECK(engine->unlink(nested, "in nested"));
  PMFUSE_CHECK(engine->rename(outer, "moved", at("/coffers/async/between"), "replaced"));
  // As a direct client leaves them: a data page and two inodes that it had only just marked.
  const Offset direct_end = (engine->coffer_of(at("/coffers/direct")) + 1) * kExtentBytes;
  medium.store(map_word_at(direct_end - kPageBytes), map_word(PageKind::kData));
  medium.store(map_word_at(direct_end - 2 * kPageBytes), map_word(PageKind::kInodes, 3));

  std::optional<PoolImage> image;
  bool has_begun = false;
  medium.observe([&](const MediumEvent& event) {
    if (has_begun && !image && event.site == Site(FenceSite::kIntent)) image.emplace(medium);
  });
  medium.before_fence([&](FenceSite site) {
    if (site != FenceSite::kPrepare || std::exchange(has_begun, true)) return;
    std::jthread([&] { PMFUSE_CHECK(engine->fsync(moved)); }).join();
  });
  PMFUSE_CHECK(engine->admin().create_coffer(kRootIno, "half made", 0755, {}, {}) && image);
  medium.observe({});
  medium.before_fence({});
  engine->abandon();
  return *image;
}

// The power fails when /c has its parent's maps, and the extent table is still to be changed.
PoolImage cut_dissolve_short() {
  SimulatedMedium medium(kFrozenBytes);
  PMFUSE_CHECK(format_pool(medium, kUnchecked));
  const auto engine = Volume::mount(medium, frozen_options()).value();
  Ino top = kRootIno;
  for (const char* name : {"c", "inner"}) {
    PMFUSE_CHECK(engine->admin().create_coffer(top, name, 0755, {}, {}));
    top = engine->lookup(top, name).value().ino;
    Maker(*engine).file(top, "file", 9000);
  }
  PMFUSE_CHECK(engine->sync());
  std::optional<PoolImage> image;
  medium.observe([&](const MediumEvent& event) {
    if (!image && event.site == Site(FenceSite::kNewOwner)) image.emplace(medium);
  });
  PMFUSE_CHECK(dissolve_coffer(*engine, kRootIno, "c") && image);
  medium.observe({});
  return *image;
}

void save(const PoolImage& image, const std::string& stem) {
  const auto medium = image.restore();
  std::ofstream pool(stem + ".pool", std::ios::binary);
  pool.write(reinterpret_cast<const char*>(medium->bytes_at(0)), kFrozenBytes);
  std::ofstream listing(stem + ".txt");
  listing << list_pool(*mount_sample(*medium, /*read_only=*/true));
  PMFUSE_CHECK(pool.flush() && listing.flush());
}

// Saves a new pool after `fill` and an unmount, and again after `go_on` and a crash.
void save_clean_and_crashed(const std::string& stem, bool checksums,
                            absl::FunctionRef<void(Volume&)> fill,
                            absl::FunctionRef<void(Volume&)> go_on) {
  SimulatedMedium medium(kFrozenBytes);
  PMFUSE_CHECK(format_pool(medium, {.label = "frozen", .seed = 1, .checksums = checksums}));
  fill(*Volume::mount(medium, frozen_options()).value());
  save(PoolImage(medium), stem);
  const auto engine = Volume::mount(medium, frozen_options()).value();
  go_on(*engine);
  engine->abandon();
  save(PoolImage(medium), stem + "_crashed");
}

// A pool of 16 MiB that has grown past the first part of its table, with a coffer and a large file
// on both sides of the second part. See thaw_pages() for the file's form.
void save_grown(const std::string& stem) {
  constexpr std::uint64_t kSecondPart = 510 * 512;
  SimulatedMedium medium((kSecondPart + 16) * kExtentBytes);
  std::set<std::uint64_t> pages;
  medium.observe([&](const MediumEvent& event) {
    if (event.kind != MediumEvent::kStore) return;
    for (auto page = event.offset / kPageBytes; page * kPageBytes < event.offset + event.bytes;)
      pages.insert(page++);
  });
  PMFUSE_CHECK(format_pool(
      medium, {.label = "frozen", .seed = 1, .checksums = false, .bytes_max = 16 << 20}));
  const auto engine = Volume::mount(medium, frozen_options()).value();
  PMFUSE_CHECK(put_file(*engine, kRootIno, "before", pattern_for("before", 9000)));
  PMFUSE_CHECK(engine->grow(medium.size_bytes()));
  // Extents that are taken and never claimed are free again after the unmount.
  while (engine->coffers().extents.take(engine->coffer_of(kRootIno)).value() < kSecondPart - 2) {
  }
  PMFUSE_CHECK(put_file(*engine, kRootIno, "across", std::string(5 << 20, 'x')));
  PMFUSE_CHECK(engine->admin().create_coffer(kRootIno, "far", 0755, {}, {}));
  const Ino far = find_path(*engine, "/far").value();
  PMFUSE_CHECK(put_file(*engine, far, "file", pattern_for("file", 9000)) && engine->unmount());

  std::ofstream pool(stem + ".pages", std::ios::binary);
  for (const std::uint64_t page : pages) {
    const std::uint64_t offset = page * kPageBytes;
    pool.write(reinterpret_cast<const char*>(&offset), sizeof offset);
    pool.write(reinterpret_cast<const char*>(medium.bytes_at(offset)), kPageBytes);
  }
  std::ofstream listing(stem + ".txt");
  listing << list_pool(*mount_sample(medium, /*read_only=*/true));
  PMFUSE_CHECK(pool.flush() && listing.flush());
}

}  // namespace
}  // namespace pmfuse

int main(int argc, char** argv) {
  using namespace pmfuse;  // NOLINT(google-build-using-namespace)
  if (argc != 2 || !std::filesystem::create_directory(argv[1])) {
    fmt::print(stderr, "Usage: freeze_pools NEW_DIRECTORY\n");
    return 2;
  }
  pretend_cpu(0);
  SimulatedMedium medium(kFrozenBytes);
  PMFUSE_CHECK(format_pool(medium, kUnchecked));
  Maker(*Volume::mount(medium, frozen_options()).value()).add_everything();
  save(PoolImage(medium), fmt::format("{}/clean", argv[1]));
  const auto with_flags = PoolImage(medium).restore();
  save(cut_off(medium), fmt::format("{}/crashed", argv[1]));
  Maker(*Volume::mount(*with_flags, frozen_options()).value()).add_flags();
  save(PoolImage(*with_flags), fmt::format("{}/chattr", argv[1]));

  SimulatedMedium small(kFrozenBytes);
  PMFUSE_CHECK(format_pool(small, kUnchecked));
  const auto engine = Volume::mount(small, frozen_options()).value();
  Maker(*engine).add_mapped_file();
  engine->abandon();
  save(PoolImage(small), fmt::format("{}/provisional", argv[1]));

  SimulatedMedium whole(kFrozenBytes);
  PMFUSE_CHECK(format_pool(whole, kUnchecked));
  add_whole_files(*Volume::mount(whole, frozen_options()).value());
  save(PoolImage(whole), fmt::format("{}/whole", argv[1]));
  const auto mapper = Volume::mount(whole, frozen_options()).value();
  leave_files_mapped(*mapper);
  mapper->abandon();
  save(PoolImage(whole), fmt::format("{}/mapped", argv[1]));

  save_clean_and_crashed(
      fmt::format("{}/checksums", argv[1]), /*checksums=*/true,
      [](Volume& volume) { Maker(volume).add_checked_files(); },
      [](Volume& volume) { Maker(volume).outrun_sums(); });
  save_clean_and_crashed(fmt::format("{}/clones", argv[1]), /*checksums=*/false, add_shared_files,
                         leak_shared_pages);
  save_grown(fmt::format("{}/grown", argv[1]));
  save(cut_dissolve_short(), fmt::format("{}/dissolving", argv[1]));
}
