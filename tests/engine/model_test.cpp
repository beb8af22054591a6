// Seeded random operations, done to the engine and to the crash checker's model alike.
#include "verify/crashcheck/oracle/model.h"

#include <fcntl.h>
#include <sys/xattr.h>

#include <random>

#include "core/persist/persister.h"
#include "engine/fixture.h"

namespace pmfuse {
namespace {

using crashcheck::Action;
using crashcheck::CallFacts;
using crashcheck::File;
using crashcheck::FileId;
using crashcheck::Verb;

struct ModelRun {
  const char* name;
  MountOptions options;
};

class ModelTest : public EngineTest,
                  public testing::WithParamInterface<std::tuple<ModelRun, unsigned>> {
 protected:
  ModelTest() { model_.report(model_.tree().root, {.ino = kRootIno}); }

  void step() {
    const std::string name = pick_name();
    const std::string file = pick(S_IFREG);
    const std::uint64_t choice = below(100);
    if (choice < 25 || file.empty()) return create_one(name);
    if (choice < 29) return link_one(file, name);
    if (choice < 41) return remove_one(name);
    if (choice < 53) return rename_one(name);
    if (choice < 82) return change_content(file);
    if (choice < 90) return change_xattr(below(4) == 0 ? pick(S_IFDIR) : file);
    if (choice < 93) return change_attributes(file);
    if (choice < 96) return must(engine->fsync(ino_of(file)));
    const std::vector<RecordId> pending = engine->persister().pending();
    if (!pending.empty()) must(engine->persister().persist(pending[below(pending.size())]));
  }

  void expect_same(FileId id, const Stat& got) {
    const File& expected = model_.tree().files.at(id);
    ASSERT_EQ(got.mode, expected.mode);
    ASSERT_EQ(got.uid, expected.uid);
    ASSERT_EQ(got.gid, expected.gid);
    ASSERT_EQ(got.link_count, expected.link_count);
    // No call returns the inode number of a whiteout, so the model learns the number here.
    if (expected.reported.ino == 0) model_.report(id, {.ino = got.ino});
    ASSERT_EQ(got.ino, expected.reported.ino);
    if (S_ISREG(got.mode)) {
      ASSERT_TRUE(content(got.ino) == bytes_of(expected));
    } else if (S_ISLNK(got.mode)) {
      ASSERT_EQ(must(engine->read_link(got.ino)), bytes_of(expected));
    }
    const std::string names = must(engine->list_xattrs(got.ino));
    ASSERT_EQ(std::ranges::count(names, '\0'), std::ssize(expected.xattrs));
    for (const auto& [name, value] : expected.xattrs)
      ASSERT_TRUE(must(engine->get_xattr(got.ino, name)) == value);
    if (!S_ISDIR(expected.mode)) return;

    std::vector<std::string> expected_names;
    for (const auto& [name, child] : expected.entries) {
      expected_names.push_back(name);
      SCOPED_TRACE(name);
      const Stat child_stat = must(engine->lookup(got.ino, name));
      ASSERT_NO_FATAL_FAILURE(expect_same(child, child_stat));
      if (S_ISDIR(child_stat.mode)) {
        ASSERT_EQ(must(stat(child_stat.ino, "..")).ino, got.ino);
      }
      engine->forget(child_stat.ino);
    }
    ASSERT_EQ(list(got.ino), expected_names);
  }

  void expect_same() { expect_same(model_.tree().root, must(engine->get_attributes(kRootIno))); }

  std::mt19937_64 random_{std::get<1>(GetParam())};

 private:
  std::uint64_t below(std::uint64_t end) { return random_() % end; }

  static std::string bytes_of(const File& file) { return file.content.read(0, file.size_bytes); }
  const File& file_at(std::string_view path) const {
    return model_.tree().files.at(model_.tree().find(path).value());
  }
  Ino ino_of(std::string_view path) const { return file_at(path).reported.ino; }
  // The directory and the name, as the engine's calls take them.
  std::pair<Ino, std::string_view> parent_and_name(std::string_view path) const {
    const auto [parent, name] = crashcheck::split_path(path);
    return {ino_of(parent), name};
  }

  // Does an operation to the model, and returns the errno that the engine must give, or 0.
  int apply(const Action& action, CallFacts facts = {}) {
    facts.new_file = ++last_id_;
    const int error = error_of(model_.apply(action, facts));
    if (error == 0 && action.verb <= Verb::kWhiteout) {
      paths_.clear();
      for (const auto& [path, id] : model_.tree().paths()) paths_.push_back(path);
    }
    return error;
  }

  // The path of a file of that type, or "" if none was found. For a directory, "" is the root, and
  // is picked half the time so that the root's index grows deep.
  std::string pick(std::uint32_t type) {
    if (type == S_IFDIR && below(2) == 0) return "";
    for (int tries = 0; tries < 20 && !paths_.empty(); ++tries) {
      const std::string& path = paths_[below(paths_.size())];
      if ((file_at(path).mode & S_IFMT) == type) return path;
    }
    return "";
  }

  // A path in some directory. About half of these paths are taken.
  std::string pick_name() {
    const std::string directory = pick(S_IFDIR);
    const auto& entries = file_at(directory).entries;
    if (!entries.empty() && below(2) == 0)
      return directory + "/" +
             std::next(entries.begin(), static_cast<int>(below(entries.size())))->first;
    std::string name = std::to_string(below(2000));
    if (below(4) == 0) name.resize(4 + below(252), '\xfe');
    return directory + "/" + name;
  }

  // Near the edges of the inline area, a page, a node and a step.
  std::uint64_t pick_size() {
    static constexpr std::array<std::uint64_t, 10> kEdges = {0,    0,    100,  192,    192,
                                                             4096, 4096, 8192, 131072, 540000};
    const std::uint64_t edge = kEdges[below(below(8) == 0 ? kEdges.size() : 8)];
    return below(3) == 0 ? edge : edge + below(140) - std::min<std::uint64_t>(edge, 70);
  }

  void create_one(const std::string& path) {
    static constexpr std::array<std::pair<Verb, std::uint32_t>, 6> kKinds = {
        {{Verb::kCreate, S_IFREG | 0644},
         {Verb::kCreate, S_IFREG | 0600},
         {Verb::kCreate, S_IFREG | 0755},
         {Verb::kMkdir, S_IFDIR | 0755},
         {Verb::kSymlink, S_IFLNK | 0777},
         {Verb::kMknod, S_IFIFO | 0600}}};
    const auto [verb, mode] = kKinds[below(kKinds.size())];
    const auto [directory, name] = parent_and_name(path);
    const std::string target = S_ISLNK(mode) ? pattern(1 + pick_size() % 4095) : "";
    const Result<Stat> made = S_ISLNK(mode) ? engine->symlink(directory, name, target)
                                            : engine->create(directory, name, mode);
    ASSERT_EQ(error_of(made),
              apply({verb, path, {}, {target.size()}}, {.mode = mode, .data = target}));
    if (!made) return;
    model_.report(last_id_, {.ino = made->ino});
    engine->forget(made->ino);
  }

  void link_one(const std::string& file, const std::string& path) {
    const auto [directory, name] = parent_and_name(path);
    const Result<Stat> made = engine->link(ino_of(file), directory, name);
    ASSERT_EQ(error_of(made), apply({Verb::kLink, file, path}));
    if (made) engine->forget(made->ino);
  }

  void remove_one(const std::string& path) {
    const auto [directory, name] = parent_and_name(path);
    const bool is_rmdir = below(4) == 0;
    const Result<> removed =
        is_rmdir ? engine->rmdir(directory, name) : engine->unlink(directory, name);
    ASSERT_EQ(error_of(removed), apply({is_rmdir ? Verb::kRmdir : Verb::kUnlink, path}));
  }

  void rename_one(const std::string& from) {
    static constexpr std::array<std::pair<Verb, unsigned>, 6> kKinds = {
        {{Verb::kRename, 0},
         {Verb::kRename, 0},
         {Verb::kRename, 0},
         {Verb::kRenameNoreplace, RENAME_NOREPLACE},
         {Verb::kExchange, RENAME_EXCHANGE},
         {Verb::kWhiteout, RENAME_WHITEOUT}}};
    const std::string to = pick_name();
    const auto [verb, flags] = kKinds[below(kKinds.size())];
    const auto [from_directory, from_name] = parent_and_name(from);
    const auto [to_directory, to_name] = parent_and_name(to);
    const Result<> renamed =
        engine->rename(from_directory, from_name, to_directory, to_name, flags);
    ASSERT_EQ(error_of(renamed), apply({verb, from, to}));
  }

  void change_content(const std::string& path) {
    // Zeroing a range and keeping the size leaves the same bytes as punching a hole.
    static constexpr std::array<std::pair<Verb, int>, 5> kKinds = {
        {{Verb::kAllocate, 0},
         {Verb::kReserve, FALLOC_FL_KEEP_SIZE},
         {Verb::kPunch, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE},
         {Verb::kZero, FALLOC_FL_ZERO_RANGE},
         {Verb::kPunch, FALLOC_FL_ZERO_RANGE | FALLOC_FL_KEEP_SIZE}}};
    const File& file = file_at(path);
    const Ino ino = file.reported.ino;
    // A few changes in a row, so that each meets the others while they are still pending.
    for (std::uint64_t left = 1 + below(4); left > 0; --left) {
      const std::uint64_t offset = below(3) == 0 ? file.size_bytes % kMiB : pick_size();
      const std::uint64_t bytes = std::max<std::uint64_t>(pick_size(), 1);
      const std::uint64_t choice = below(10);
      if (choice < 5) {
        const std::string data = pattern(bytes, random_());
        write(ino, offset, data);
        ASSERT_EQ(apply({Verb::kWrite, path, {}, {offset, bytes}}, {.data = data}), 0);
      } else if (choice < 8) {
        truncate(ino, offset);
        ASSERT_EQ(apply({Verb::kTruncate, path, {}, {offset}}), 0);
      } else {
        const auto [verb, mode] = kKinds[below(kKinds.size())];
        must(engine->allocate(ino, mode, offset, bytes));
        ASSERT_EQ(apply({verb, path, {}, {offset, bytes}}), 0);
      }
      ASSERT_TRUE(content(ino) == bytes_of(file))
          << "choice " << choice << " at " << offset << " of " << bytes;
    }
  }

  void change_xattr(const std::string& path) {
    const std::string name = "user." + std::to_string(below(12));
    if (below(3) == 0) {
      ASSERT_EQ(error_of(engine->remove_xattr(ino_of(path), name)),
                apply({Verb::kRemovexattr, path, name}));
      return;
    }
    const std::string value = pattern(below(2) == 0 ? below(60) : pick_size() % 65537, random_());
    must(engine->set_xattr(ino_of(path), name, value));
    ASSERT_EQ(apply({Verb::kSetxattr, path, name, {value.size()}}, {.data = value}), 0);
  }

  void change_attributes(const std::string& path) {
    const auto permissions = static_cast<std::uint32_t>(below(01000));
    const auto owner = static_cast<std::uint32_t>(below(5));
    must(engine->set_attributes(ino_of(path),
                                {.mode = S_IFREG | permissions, .uid = owner, .gid = owner}));
    ASSERT_EQ(apply({Verb::kChmod, path, {}, {permissions}}), 0);
    ASSERT_EQ(apply({Verb::kChown, path, {}, {owner}}), 0);
  }

  crashcheck::Model model_{crashcheck::empty_tree()};
  FileId last_id_ = model_.tree().root;
  std::vector<std::string> paths_;  // Of every file in the model but the root.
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
    testing::Combine(testing::Values(ModelRun{"Threads",
                                              {.persisters = 2,
                                               .persist_interval = std::chrono::milliseconds(1)}},
                                     ModelRun{"ByHand", {.persisters = 0}},
                                     ModelRun{"TinyBacklog", {.backlog_records = 4}},
                                     ModelRun{"Sync", {.sync = true}}),
                     testing::Values(1, 2, 3)),
    [](const auto& test) {
      return std::get<0>(test.param).name + std::to_string(std::get<1>(test.param));
    });

}  // namespace
}  // namespace pmfuse
