// Seeded random operations, done to the engine and to the model alike.
#include "engine/model.h"

#include <fcntl.h>
#include <sys/xattr.h>

#include <random>

#include "engine/fixture.h"
#include "persist/persister.h"

namespace pmfuse {
namespace {

using model::File;
using model::FileRef;

struct Run {
  const char* name;
  MountOptions options;
};

class ModelTest : public EngineTest, public testing::WithParamInterface<std::tuple<Run, unsigned>> {
 protected:
  void step() {
    const FileRef directory = pick(S_IFDIR);
    const std::string name = pick_name(*directory);
    const FileRef file = pick(S_IFREG);
    const std::uint64_t choice = below(100);
    if (choice < 25 || !file) return create_one(*directory, name);
    if (choice < 29) return link_one(file, *directory, name);
    if (choice < 41) return remove_one(*directory, name);
    if (choice < 53) return rename_one(*directory, name);
    if (choice < 82) return change_content(*file);
    if (choice < 90) return change_xattr(below(4) == 0 ? *directory : *file);
    if (choice < 93) return change_attributes(*file);
    if (choice < 96) return must(engine->fsync(file->ino));
    const std::vector<Ticket> pending = engine->persister().pending();
    if (!pending.empty()) must(engine->persister().persist(pending[below(pending.size())]));
  }

  void expect_same(File& expected, const Stat& got) {
    ASSERT_EQ(got.mode, expected.mode);
    ASSERT_EQ(got.uid, expected.uid);
    ASSERT_EQ(got.link_count, expected.link_count());
    if (expected.ino == 0) expected.ino = got.ino;  // A whiteout.
    ASSERT_EQ(got.ino, expected.ino);
    if (S_ISREG(got.mode)) {
      ASSERT_TRUE(content(got.ino) == expected.bytes);
    } else if (S_ISLNK(got.mode)) {
      ASSERT_EQ(must(engine->read_link(got.ino)), expected.bytes);
    }
    const std::string names = must(engine->list_xattrs(got.ino));
    ASSERT_EQ(std::ranges::count(names, '\0'), std::ssize(expected.xattrs));
    for (const auto& [name, value] : expected.xattrs)
      ASSERT_TRUE(must(engine->get_xattr(got.ino, name)) == value);
    if (!expected.is_directory()) return;

    std::vector<std::string> expected_names;
    for (const auto& [name, child] : expected.entries) {
      expected_names.push_back(name);
      SCOPED_TRACE(name);
      const Stat child_stat = must(engine->lookup(got.ino, name));
      ASSERT_NO_FATAL_FAILURE(expect_same(*child, child_stat));
      if (child->is_directory()) {
        ASSERT_EQ(must(stat(child_stat.ino, "..")).ino, got.ino);
      }
      engine->forget(child_stat.ino);
    }
    ASSERT_EQ(list(got.ino), expected_names);
  }

  void expect_same() { expect_same(*root_, must(engine->get_attributes(kRootIno))); }

  std::mt19937_64 random_{std::get<1>(GetParam())};

 private:
  std::uint64_t below(std::uint64_t end) { return random_() % end; }

  // Half the time the root, so that its index grows deep.
  FileRef pick(std::uint32_t type) {
    if (type == S_IFDIR && below(2) == 0) return root_;
    for (int tries = 0; tries < 20 && !known_.empty(); ++tries) {
      FileRef& file = known_[below(known_.size())];
      if (file->names == 0) {
        file = known_.back();
        known_.pop_back();
      } else if ((file->mode & S_IFMT) == type) {
        return file;
      }
    }
    return type == S_IFDIR ? root_ : nullptr;
  }

  std::string pick_name(const File& directory) {
    if (!directory.entries.empty() && below(2) == 0)
      return std::next(directory.entries.begin(), static_cast<int>(below(directory.entries.size())))
          ->first;
    std::string name = std::to_string(below(2000));
    if (below(4) == 0) name.resize(4 + below(252), '\xfe');
    return name;
  }

  // Near the edges of the inline area, a page, a node and a step.
  std::uint64_t pick_size() {
    static constexpr std::array<std::uint64_t, 10> kEdges = {0,    0,    100,  192,    192,
                                                             4096, 4096, 8192, 131072, 540000};
    const std::uint64_t edge = kEdges[below(below(8) == 0 ? kEdges.size() : 8)];
    return below(3) == 0 ? edge : edge + below(140) - std::min<std::uint64_t>(edge, 70);
  }

  void create_one(File& directory, const std::string& name) {
    static constexpr std::array<std::uint32_t, 6> kModes = {S_IFREG | 0644, S_IFREG | 0600,
                                                            S_IFREG | 0755, S_IFDIR | 0755,
                                                            S_IFLNK | 0777, S_IFIFO | 0600};
    const auto file = std::make_shared<File>(File{.mode = kModes[below(kModes.size())]});
    if (S_ISLNK(file->mode)) file->bytes = pattern(1 + pick_size() % 4095);
    const Result<Stat> made = S_ISLNK(file->mode)
                                  ? engine->symlink(directory.ino, name, file->bytes)
                                  : engine->create(directory.ino, name, file->mode);
    ASSERT_EQ(error_of(made), model::add(directory, name, file));
    if (!made) return;
    file->ino = made->ino;
    known_.push_back(file);
    engine->forget(made->ino);
  }

  void link_one(const FileRef& file, File& directory, const std::string& name) {
    const Result<Stat> made = engine->link(file->ino, directory.ino, name);
    ASSERT_EQ(error_of(made), model::add(directory, name, file));
    if (made) engine->forget(made->ino);
  }

  void remove_one(File& directory, const std::string& name) {
    const bool is_rmdir = below(4) == 0;
    const Result<> removed =
        is_rmdir ? engine->rmdir(directory.ino, name) : engine->unlink(directory.ino, name);
    ASSERT_EQ(error_of(removed), model::remove(directory, name, is_rmdir));
  }

  void rename_one(File& from, const std::string& from_name) {
    static constexpr std::array<unsigned, 6> kFlags = {
        0, 0, 0, RENAME_NOREPLACE, RENAME_EXCHANGE, RENAME_WHITEOUT};
    const FileRef to = pick(S_IFDIR);
    const std::string to_name = pick_name(*to);
    const unsigned flags = kFlags[below(kFlags.size())];
    const Result<> renamed = engine->rename(from.ino, from_name, to->ino, to_name, flags);
    ASSERT_EQ(error_of(renamed), model::rename(from, from_name, *to, to_name, flags));
  }

  void change_content(File& file) {
    static constexpr std::array kModes = {
        0, FALLOC_FL_KEEP_SIZE, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, FALLOC_FL_ZERO_RANGE,
        FALLOC_FL_ZERO_RANGE | FALLOC_FL_KEEP_SIZE};
    // A few in a row, so that each meets the others still pending.
    for (std::uint64_t left = 1 + below(4); left > 0; --left) {
      const std::uint64_t offset = below(3) == 0 ? file.bytes.size() % kMiB : pick_size();
      const std::uint64_t bytes = std::max<std::uint64_t>(pick_size(), 1);
      const std::uint64_t choice = below(10);
      if (choice < 5) {
        const std::string data = pattern(bytes, random_());
        write(file.ino, offset, data);
        model::write(file, offset, data);
      } else if (choice < 8) {
        truncate(file.ino, offset);
        file.bytes.resize(offset);
      } else {
        const int mode = kModes[below(kModes.size())];
        must(engine->allocate(file.ino, mode, offset, bytes));
        model::allocate(file, mode, offset, bytes);
      }
      ASSERT_TRUE(content(file.ino) == file.bytes)
          << "choice " << choice << " at " << offset << " of " << bytes;
    }
  }

  void change_xattr(File& file) {
    const std::string name = "user." + std::to_string(below(12));
    if (below(3) == 0) {
      ASSERT_EQ(error_of(engine->remove_xattr(file.ino, name)),
                file.xattrs.erase(name) != 0 ? 0 : ENODATA);
      return;
    }
    file.xattrs[name] = pattern(below(2) == 0 ? below(60) : pick_size() % 65537, random_());
    must(engine->set_xattr(file.ino, name, file.xattrs[name]));
  }

  void change_attributes(File& file) {
    file.mode = S_IFREG | below(01000);
    file.uid = below(5);
    must(engine->set_attributes(file.ino, {.mode = file.mode, .uid = file.uid}));
  }

  FileRef root_ = std::make_shared<File>(File{.mode = S_IFDIR | 0755, .names = 1, .ino = kRootIno});
  std::vector<FileRef> known_;
};

TEST_P(ModelTest, AgreesInTheLatestViewAndAfterARemount) {
  const MountOptions options = std::get<0>(GetParam()).options;
  start(options, 128 * kMiB);
  const std::uint64_t free_at_first = free_pages();
  for (int lap = 0; lap < 3; ++lap) {
    for (int i = 0; i < 1200; ++i)
      ASSERT_NO_FATAL_FAILURE(step()) << "lap " << lap << ", step " << i;
    ASSERT_NO_FATAL_FAILURE(expect_same());
    remount(options);
    ASSERT_NO_FATAL_FAILURE(expect_same());
  }
  remove_all(kRootIno);
  const std::string names = must(engine->list_xattrs(kRootIno));
  for (const char* name = names.c_str(); *name != '\0'; name += std::strlen(name) + 1)
    must(engine->remove_xattr(kRootIno, name));
  EXPECT_EQ(free_pages(), free_at_first);
}

INSTANTIATE_TEST_SUITE_P(
    Seeds, ModelTest,
    testing::Combine(
        testing::Values(Run{"Threads",
                            {.persisters = 2, .persist_interval = std::chrono::milliseconds(1)}},
                        Run{"ByHand", {.persisters = 0}},
                        Run{"TinyBacklog", {.backlog_records = 4}}, Run{"Sync", {.sync = true}}),
        testing::Values(1, 2, 3)),
    [](const auto& test) {
      return std::get<0>(test.param).name + std::to_string(std::get<1>(test.param));
    });

}  // namespace
}  // namespace pmfuse
