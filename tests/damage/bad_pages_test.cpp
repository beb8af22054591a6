// Pages that go bad under a running engine. Each raises a real SIGBUS, and the pool's file shows
// afterwards what has reached it.
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <fmt/format.h>
#include <gmock/gmock.h>

#include "base/descriptor.h"
#include "base/log.h"
#include "format/superblock.h"
#include "fsck/run_fsck.h"
#include "fsck/sample_pool.h"
#include "media/device/mapped_medium.h"
#include "support/test_pool.h"

namespace pmfuse {
namespace {

struct Configuration {
  const char* name;
  FlushMode flush;
  CofferMode mode;
  friend std::ostream& operator<<(std::ostream& out, const Configuration& configuration) {
    return out << configuration.name;
  }
};

// /box/dir/file has four pages and a part of a fifth. /other is a second coffer.
class BadPage : public testing::TestWithParam<Configuration> {
 protected:
  BadPage() {
    set_log_sink([this](LogLevel, std::string_view line) { lines_.emplace_back(line); });
    open_medium();
    EXPECT_TRUE(format_pool(*medium_, {}));
    engine_ = mount_sample(*medium_);
    EXPECT_TRUE(engine_->admin().create_coffer(kRootIno, "other", 0755, {}, {}));
    EXPECT_TRUE(
        engine_->admin().create_coffer(kRootIno, "box", 0755, {}, {.mode = GetParam().mode}));
    directory_ = engine_->create(ino("/box"), "dir", S_IFDIR | 0755).value().ino;
    file_ = put_file(*engine_, directory_, "file", data_).value();
    EXPECT_TRUE(engine_->sync());
  }
  ~BadPage() override {
    engine_.reset();
    set_log_sink({});
  }

  template <class T>
  static int error_in(const Result<T>& result) {
    return result ? 0 : result.error();
  }
  Ino ino(std::string_view path) { return find_path(*engine_, path).value(); }
  Offset page_of(std::string_view path, unsigned index) {
    const ObjectFinder finder(*medium_);
    return finder.target_of(slot_link_of(finder.root_object(path), index)).offset();
  }

  // Maps an empty file over the page. The engine does not know until it touches the page.
  void spoil(Offset offset, std::uint64_t pages = 1) {
    const Descriptor empty(::memfd_create("empty", 0));
    void* const at = const_cast<std::byte*>(medium_->bytes_at(offset / kPageBytes * kPageBytes));
    ASSERT_EQ(::mmap(at, pages * kPageBytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED,
                     empty.get(), 0),
              at);
  }
  void spoil_file(unsigned index) { spoil(page_of("/box/dir/file", index)); }

  int write(std::uint64_t offset, std::string_view text) {
    return error_in(engine_->write(file_, offset, std::as_bytes(std::span(text))));
  }
  std::string read(Ino file, std::uint64_t offset = 0, std::size_t bytes = 1 << 22) {
    std::string text(bytes, '\0');
    const auto count = engine_->read(file, offset, std::as_writable_bytes(std::span(text)));
    return count ? text.substr(0, *count) : strerrorname_np(count.error());
  }

  void expect_to_take_writes(std::string_view directory) {
    const std::string name = fmt::format("new{}", ++serial_);
    const Result<Ino> file = put_file(*engine_, ino(directory), name, data_);
    ASSERT_TRUE(file) << directory;
    EXPECT_TRUE(engine_->fsync(*file)) << directory;
  }
  void expect_nothing_but(const std::string& path, Ino file) {
    EXPECT_THAT(lines_, testing::ElementsAre(
                            testing::HasSubstr(fmt::format("\"{}\" (inode {})", path, file))));
    for (const char* directory : {"/", "/other", "/box/dir"}) expect_to_take_writes(directory);
    EXPECT_FALSE(engine_->statistics().stopped);
  }
  // With a new mapping, in which no page is bad.
  void remount() {
    EXPECT_TRUE(engine_->unmount());
    engine_.reset();
    open_medium();
    EXPECT_THAT(fsck(*medium_).value().errors, testing::IsEmpty());
    engine_ = mount_sample(*medium_);
  }
  void open_medium() {
    medium_.reset();
    medium_ = MappedMedium::open(pool_.path(), {.flush = GetParam().flush}).value();
  }

  const TestPool pool_{16 * kExtentBytes, TestPool::kFile};
  const std::string data_ = pattern_for("file", 4 * kPageBytes + 100);
  std::vector<std::string> lines_;
  std::unique_ptr<MappedMedium> medium_;
  std::unique_ptr<Volume> engine_;
  Ino directory_ = 0;
  Ino file_ = 0;
  int serial_ = 0;
};

TEST_P(BadPage, FailsEachCallThatNeedsItsBytesAndNothingElse) {
  constexpr int kPunch = FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE;
  constexpr std::uint64_t kTail = 4 * kPageBytes;
  std::array<std::byte, 10> buffer{};
  const std::function<int()> calls[] = {
      [&] { return error_in(engine_->read(file_, kTail - 5, buffer)); },
      [&] { return error_in(engine_->read_in_place(file_, 0, 2 * kTail, [](auto) { FAIL(); })); },
      [&] { return error_in(engine_->copy_range(file_, kTail, file_, 0, 10)); },
      [&] { return write(kTail + 1, "x"); },
      [&] { return error_in(engine_->write(file_, kTail + 1, buffer, /*keep_times=*/true)); },
      [&] { return error_in(engine_->append(file_, buffer)); },
      [&] { return write(data_.size(), std::string(1000, 'x')); },
      [&] { return write(3 * kTail, "past a gap"); },
      [&] { return error_in(engine_->set_attributes(file_, {.size_bytes = 2 * kTail})); },
      [&] { return error_in(engine_->allocate(file_, kPunch, kTail + 1, 5)); },
      [&] { return error_in(engine_->allocate(file_, FALLOC_FL_ZERO_RANGE, kTail + 1, 5)); }};
  for (const auto& call : calls) {
    SCOPED_TRACE(&call - calls);
    spoil_file(4);
    EXPECT_EQ(call(), EIO);  // The first call finds the page bad.
    EXPECT_EQ(call(), EIO);  // The second call already knows.
    EXPECT_TRUE(read(file_, 0, kTail) == data_.substr(0, kTail));
    expect_nothing_but("/box/dir/file", file_);
    remount();
    EXPECT_TRUE(read(ino("/box/dir/file")) == data_);
    lines_.clear();
  }
}

TEST_P(BadPage, IsReplacedByAWriteThatCoversIt) {
  spoil_file(1);
  spoil_file(4);
  const std::string fresh = pattern_for("fresh", data_.size());
  EXPECT_EQ(write(100, fresh.substr(100)), 0);
  remount();
  EXPECT_TRUE(read(ino("/box/dir/file")) == data_.substr(0, 100) + fresh.substr(100));
  EXPECT_THAT(lines_, testing::IsEmpty());
}

TEST_P(BadPage, CanBePunchedCutOffOrDeletedAndGoesToNoOtherFile) {
  for (const unsigned index : {0, 1, 4}) spoil_file(index);
  EXPECT_EQ(read(file_, 0, 1), "EIO");
  EXPECT_TRUE(engine_->allocate(file_, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0, kPageBytes));
  EXPECT_EQ(read(file_, 0, 1), std::string(1, '\0'));
  EXPECT_TRUE(engine_->set_attributes(file_, {.size_bytes = kPageBytes + 1}));
  EXPECT_TRUE(engine_->unlink(directory_, "file"));
  engine_->forget(file_);

  // Until the pool is full, so that every free page is handed out.
  const Ino filler = put_file(*engine_, directory_, "filler", "").value();
  const std::string piece = pattern_for("filler", 64 * kPageBytes);
  Result<Appended> appended;
  while (appended) appended = engine_->append(filler, std::as_bytes(std::span(piece)));
  EXPECT_EQ(appended.error(), ENOSPC);
  remount();
  const std::uint64_t size = engine_->get_attributes(ino("/box/dir/filler"))->size_bytes;
  EXPECT_GT(size, 10 * kExtentBytes);
  for (std::uint64_t at = 0; at + piece.size() <= size; at += piece.size())
    ASSERT_TRUE(read(filler, at, piece.size()) == piece) << at;
}

TEST_P(BadPage, InFreeSpaceCostsNothing) {
  for (Offset page = root_inode_at(1); page < pool_.size_bytes(); page += kPageBytes) {
    const bool is_free = medium_->load(first_table_word_at(extent_of(page))) == seal(kFreeExtent) ||
                         (page % kExtentBytes != 0 && medium_->load(map_word_at(page)) == 0);
    if (is_free && page / kPageBytes % 3 != 0 && page + kPageBytes < pool_.size_bytes())
      spoil(page);
  }
  const std::string large = pattern_for("large", 1 << 20);
  EXPECT_TRUE(put_file(*engine_, directory_, "large", large));
  EXPECT_TRUE(engine_->set_xattr(file_, "user.paged", data_));
  EXPECT_TRUE(engine_->symlink(directory_, "link", std::string(300, 'x')));
  for (int i = 0; i < 100; ++i) expect_to_take_writes("/box/dir");
  const Snapshot before = read_tree(*engine_);
  remount();
  EXPECT_TRUE(read_tree(*engine_) == before);
  EXPECT_TRUE(read(ino("/box/dir/large")) == large);
  EXPECT_THAT(lines_, testing::IsEmpty());
}

TEST_P(BadPage, OfASymlinkFailsThatLinkAlone) {
  const Ino link = engine_->symlink(directory_, "a\nlink", std::string(300, 'x')).value().ino;
  ASSERT_TRUE(engine_->sync());
  spoil(ObjectFinder(*medium_).root_object("/box/dir/a\nlink"));
  EXPECT_EQ(error_in(engine_->read_link(link)), EIO);
  expect_nothing_but("/box/dir/a\\nlink", link);
  EXPECT_TRUE(engine_->unlink(directory_, "a\nlink"));
}

TEST_P(BadPage, IsNamedAndLeftByTheCleaner) {
  const Ino large = put_file(*engine_, directory_, "large", pattern_for("large", 8 << 20)).value();
  // Leaves a few pages in each of its extents.
  for (std::uint64_t at = 0; at < 8 << 20; at += 1 << 20) {
    ASSERT_TRUE(engine_->allocate(large, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
                                  at + kPageBytes, (1 << 20) - kPageBytes));
  }
  ASSERT_TRUE(engine_->sync());
  for (std::uint64_t at = 0; at < 8 << 20; at += 1 << 20) {
    ASSERT_TRUE(engine_->read_in_place(large, at, 1, [&](std::span<const iovec> pieces) {
      spoil(static_cast<const std::byte*>(pieces[0].iov_base) - medium_->bytes_at(0));
    }));
  }
  EXPECT_TRUE(engine_->admin().compact(engine_->coffer_of(large)));
  expect_nothing_but("/box/dir/large", large);
  for (std::uint64_t at = 0; at < 8 << 20; at += 1 << 20) EXPECT_EQ(read(large, at, 1), "EIO");
}

TEST_P(BadPage, UnderAWriteThatIsNotYetDurableFailsOneFsync) {
  ASSERT_EQ(write(data_.size(), "left in the caches"), 0);
  spoil_file(4);
  EXPECT_EQ(error_in(engine_->fsync(file_)), GetParam().mode == CofferMode::kAsync ? EIO : 0);
  EXPECT_EQ(error_in(engine_->fsync(file_)), 0);
  EXPECT_EQ(read(file_), "EIO");
  expect_to_take_writes("/box/dir");
}

TEST_P(BadPage, InManyFilesDoesNotFloodTheLog) {
  std::vector<Ino> files;
  files.reserve(300);
  for (int i = 0; i < 300; ++i)
    files.push_back(put_file(*engine_, directory_, std::to_string(i), data_).value());
  ASSERT_TRUE(engine_->sync());
  for (int i = 0; i < 300; ++i) spoil(page_of(fmt::format("/box/dir/{}", i), 0));
  for (const Ino file : files) EXPECT_EQ(read(file), "EIO");
  EXPECT_EQ(lines_.size(), 101U);
  EXPECT_THAT(lines_.back(), testing::HasSubstr("pmfusectl scrub"));
}

TEST_P(BadPage, OfDataDoesNotKeepOtherDamageFromBeingRepaired) {
  spoil_file(2);
  EXPECT_EQ(read(file_), "EIO");
  medium_->store(parent_link_of(ObjectFinder(*medium_).inode("/box/dir")), 0);
  FsckReport report;
  ASSERT_TRUE(
      engine_->admin().hold_coffer(engine_->coffer_of(file_), true, [&](const HeldCoffer& held) {
        report = fsck_coffer(held, {.mode = FsckMode::kRepair}).value();
        return report.modified;
      }));
  EXPECT_EQ(report.errors.size(), 2U);
  ASSERT_EQ(report.errors_left.size(), 1U);
  EXPECT_EQ(report.errors_left[0].path, "/dir/file");
  expect_to_take_writes("/box/dir");
}

TEST_P(BadPage, OfMetadataStopsItsCofferAlone) {
  const ObjectFinder finder(*medium_);
  const CofferId id = engine_->coffer_of(file_);
  const Offset offsets[] = {finder.inode("/box/dir/file"), finder.entry("/box/dir/file"),
                            finder.root_object("/box/dir/file"),
                            map_word_at(finder.entry("/box/dir/file")), intent_at(id, 0)};
  for (const Offset offset : offsets) {
    SCOPED_TRACE(offset);
    const std::string before(reinterpret_cast<const char*>(medium_->bytes_at(0)),
                             pool_.size_bytes());
    spoil(offset, offset == intent_at(id, 0) ? kIntentSlotCount : 1);
    const Ino pending = put_file(*engine_, ino("/other"), "pending", data_).value();
    const bool is_acknowledged = write(8 * kPageBytes, data_) == 0 &&
                                 engine_->rename(directory_, "file", directory_, "moved") &&
                                 engine_->fsync(file_);
    EXPECT_FALSE(is_acknowledged);
    EXPECT_EQ(error_in(engine_->create(directory_, "new", S_IFREG)), EROFS);
    EXPECT_THAT(lines_, testing::Contains(testing::HasSubstr("media error")));
    EXPECT_TRUE(engine_->fsync(pending));
    for (const char* directory : {"/", "/other"}) expect_to_take_writes(directory);

    std::ignore = engine_->unmount();
    open_medium();
    engine_ = mount_sample(*medium_);
    EXPECT_TRUE(read(ino("/other/pending")) == data_);
    engine_->abandon();
    medium_->copy(0, before.data(), before.size());
    engine_ = mount_sample(*medium_);
    ASSERT_EQ(ino("/box/dir/file"), file_);
    lines_.clear();
  }
}

INSTANTIATE_TEST_SUITE_P(
    Configurations, BadPage,
    testing::Values(Configuration{"Async", FlushMode::kCacheLine, CofferMode::kAsync},
                    Configuration{"Msync", FlushMode::kMsync, CofferMode::kAsync},
                    Configuration{"Sync", FlushMode::kCacheLine, CofferMode::kSync},
                    Configuration{"Direct", FlushMode::kCacheLine, CofferMode::kDirect}),
    testing::PrintToStringParamName());

}  // namespace
}  // namespace pmfuse
