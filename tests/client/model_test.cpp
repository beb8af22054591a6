// Two direct clients and a process on the mount make seeded random calls in one coffer, and each
// result must be the model's.

#include "engine/model.h"

#include <dirent.h>
#include <semaphore.h>
#include <sys/mman.h>

#include <filesystem>
#include <random>
#include <set>

#include "client/fixture.h"

namespace pmfuse::client {
namespace {

constexpr int kPlayers = 3;

// The same calls through either door. Each returns what the system call does.
class Door {
 public:
  Door(const std::string& coffer, bool is_direct) : root_(is_direct ? "/" : coffer + "/") {
    if (is_direct) fs_.emplace(pmfuse_attach(coffer.c_str(), 0));
  }

  template <class Direct, class Mounted, class... Arguments>
  long call(Direct direct, Mounted mounted, Arguments... arguments) const {
    return fs_ ? direct(*fs_, arguments...) : mounted(arguments...);
  }
  std::string operator/(const std::string& path) const { return root_ + path; }

  long rename(const char* from, const char* to, unsigned flags) const {
    return fs_ ? pmfuse_rename(*fs_, from, to, flags)
               : renameat2(AT_FDCWD, from, AT_FDCWD, to, flags);
  }
  std::set<std::string> list(const std::string& path) const {
    std::set<std::string> names;
    if (!fs_) {
      for (const auto& entry : std::filesystem::directory_iterator(path))
        names.insert(entry.path().filename());
      return names;
    }
    const int directory = pmfuse_open(*fs_, path.c_str(), O_RDONLY, 0);
    for (dirent entry{}; pmfuse_readdir(*fs_, directory, &entry, 1) == 1;) {
      if (entry.d_name[0] != '.') names.insert(entry.d_name);
    }
    pmfuse_close(*fs_, directory);
    return names;
  }

 private:
  std::string root_;
  std::optional<Handle> fs_;
};

// Follows a seeded script on the model. Only the steps that it is given a door for are also made.
class Script {
 public:
  // Its names in the root start with `prefix`.
  Script(unsigned seed, std::string prefix) : random_(seed), prefix_(std::move(prefix)) {}

  void step(int player, const Door* door) {
    door_ = door;
    Name name = random_name();
    SCOPED_TRACE(name.path);
    const unsigned choice = below(10);
    if (choice < 2) return open_file(held_[player][below(2)], name);
    if (choice < 6) return use_file(held_[player][below(2)]);
    if (choice == 6) return make_directory(name);
    if (choice == 7) return remove(name);
    if (choice == 8) return move_or_link(name, random_name());
    if (door_ != nullptr && name.directory != &root_) expect_listing(name);
  }

  // Compares all that the script has made.
  void expect_tree(const Door& door) { expect_tree(door, root_, ""); }

 private:
  struct Name {
    model::File* directory;
    std::string last;
    std::string path;
    model::FileRef file;  // Null if there is none.
  };
  struct OpenModel {
    model::FileRef file;
    int number = -1;
  };

  unsigned below(unsigned limit) { return random_() % limit; }

  Name random_name() {
    for (Name name{&root_, prefix_};; name = {name.file.get(), "", name.path + "/"}) {
      name.last += static_cast<char>('a' + below(4));
      name.path += name.last;
      const auto found = name.directory->entries.find(name.last);
      if (found != name.directory->entries.end()) name.file = found->second;
      if (!name.file || !name.file->is_directory() || below(4) == 0) return name;
    }
  }

  void open_file(OpenModel& held, const Name& name) {
    if (door_ != nullptr && held.file) {
      EXPECT_EQ(door_->call(pmfuse_close, close, held.number), 0);
    }
    const int extra = std::array{0, 0, O_TRUNC, O_EXCL}[below(4)];
    const int error = !name.file                  ? 0
                      : extra == O_EXCL           ? EEXIST
                      : name.file->is_directory() ? EISDIR
                                                  : 0;
    held = {error != 0 ? nullptr : name.file};
    if (!name.file) {
      held.file = std::make_shared<model::File>(model::File{.mode = S_IFREG});
      model::add(*name.directory, name.last, held.file);
    }
    if (held.file && extra == O_TRUNC) held.file->bytes.clear();
    if (door_ == nullptr) return;
    held.number = static_cast<int>(door_->call(pmfuse_open, open, (*door_ / name.path).c_str(),
                                               O_CREAT | O_RDWR | extra, 0644));
    EXPECT_EQ(errno_after(held.number), error);
  }

  void use_file(const OpenModel& held) {
    if (!held.file) return;
    const off_t offset = below(20'000);
    const std::string data(1 + below(6000), static_cast<char>('a' + below(26)));
    const unsigned choice = below(4);
    if (choice == 0) held.file->bytes.resize(offset);
    if (choice == 1) model::write(*held.file, offset, data);
    if (door_ == nullptr) return;
    if (choice == 0) {
      EXPECT_EQ(door_->call(pmfuse_ftruncate, ftruncate, held.number, offset), 0);
    } else if (choice == 1) {
      EXPECT_EQ(door_->call(pmfuse_pwrite, pwrite, held.number, data.data(), data.size(), offset),
                data.size());
    } else {
      expect_file(*door_, held.number, *held.file);
    }
  }

  void make_directory(const Name& name) {
    const auto made = std::make_shared<model::File>(model::File{.mode = S_IFDIR});
    const int error = model::add(*name.directory, name.last, made);
    if (door_ == nullptr) return;
    const std::string path = *door_ / name.path;
    EXPECT_EQ(errno_after(door_->call(pmfuse_mkdir, mkdir, path.c_str(), 0755)), error);
  }

  void remove(const Name& name) {
    const bool is_rmdir = below(3) == 0;
    const int error = model::remove(*name.directory, name.last, is_rmdir);
    if (door_ == nullptr) return;
    const std::string path = *door_ / name.path;
    EXPECT_EQ(errno_after(door_->call(is_rmdir ? pmfuse_rmdir : pmfuse_unlink,
                                      is_rmdir ? rmdir : unlink, path.c_str())),
              error);
  }

  void move_or_link(const Name& from, const Name& to) {
    const bool is_link = from.file && !from.file->is_directory() && below(3) == 0;
    const unsigned flags = std::array{0, 0, RENAME_NOREPLACE, RENAME_EXCHANGE}[below(4)];
    const int error =
        is_link ? model::add(*to.directory, to.last, from.file)
                : model::rename(*from.directory, from.last, *to.directory, to.last, flags);
    if (door_ == nullptr) return;
    const std::string old_path = *door_ / from.path;
    const std::string path = *door_ / to.path;
    EXPECT_EQ(errno_after(is_link ? door_->call(pmfuse_link, link, old_path.c_str(), path.c_str())
                                  : door_->rename(old_path.c_str(), path.c_str(), flags)),
              error)
        << to.path;
  }

  void expect_listing(const Name& name) {
    std::set<std::string> expected;
    for (const auto& entry : name.directory->entries) expected.insert(entry.first);
    EXPECT_EQ(door_->list(*door_ / name.path.substr(0, name.path.rfind('/'))), expected);
  }

  static void expect_file(const Door& door, int number, const model::File& file) {
    struct stat status {};
    ASSERT_EQ(door.call(pmfuse_fstat, fstat, number, &status), 0);
    EXPECT_EQ(status.st_nlink, file.link_count());
    if (file.is_directory()) return;
    std::string bytes(file.bytes.size() + 1, '\0');
    EXPECT_EQ(status.st_size, file.bytes.size());
    ASSERT_EQ(door.call(pmfuse_pread, pread, number, bytes.data(), bytes.size(), 0),
              file.bytes.size());
    EXPECT_TRUE(bytes.starts_with(file.bytes));
  }

  static void expect_tree(const Door& door, const model::File& directory, const std::string& path) {
    for (const auto& [name, file] : directory.entries) {
      const std::string whole = path + name;
      SCOPED_TRACE(whole);
      const auto number =
          static_cast<int>(door.call(pmfuse_open, open, (door / whole).c_str(), O_RDONLY, 0));
      expect_file(door, number, *file);
      door.call(pmfuse_close, close, number);
      expect_tree(door, *file, whole + "/");
    }
  }

  std::mt19937 random_;
  const std::string prefix_;
  model::File root_{.mode = S_IFDIR};
  std::array<std::array<OpenModel, 2>, kPlayers> held_;
  const Door* door_ = nullptr;
};

class ThreeProcesses : public DirectTest {
 protected:
  // Player 0 is on the mount.
  void play(const std::function<void(int player, const Door&)>& body) {
    std::vector<std::unique_ptr<Child>> children;
    children.reserve(kPlayers);
    for (int player = 0; player < kPlayers; ++player)
      children.push_back(start_child([&] { body(player, Door(coffer, player != 0)); }));
    for (const auto& child : children) expect_success(*child);
  }
  void expect_clean_pool() {
    mount->unmount();
    const Finished checked = mount->fsck();
    EXPECT_EQ(checked.status, 0) << checked;
  }

  const int steps = steps_or(4000);
};

// All follow one script, and take turns to make its calls, so each must see the others' at once.
TEST_F(ThreeProcesses, TakingTurnsAgreeWithTheModel) {
  auto* const turns =
      static_cast<sem_t*>(mmap(nullptr, kPlayers * sizeof(sem_t), PROT_READ | PROT_WRITE,
                               MAP_SHARED | MAP_ANONYMOUS, -1, 0));
  for (int player = 0; player < kPlayers; ++player)
    sem_init(&turns[player], 1, player == 0 ? 1 : 0);
  play([&](int self, const Door& door) {
    Script script(1, "");
    std::minstd_rand order(1);
    int player = 0;
    for (int step = 0; step < steps && !HasFailure(); ++step) {
      const int next = static_cast<int>(order() % kPlayers);
      const timespec deadline = {time(nullptr) + 60};
      ASSERT_TRUE(player != self || sem_timedwait(&turns[self], &deadline) == 0);
      script.step(player, player == self ? &door : nullptr);
      if (std::exchange(player, next) == self) sem_post(&turns[next]);
    }
    if (player != self || HasFailure()) return;
    sem_wait(&turns[self]);
    script.expect_tree(door);
  });
  munmap(turns, kPlayers * sizeof(sem_t));
  expect_clean_pool();
}

// Each has a script of its own, in the same directory, and all append to one log.
TEST_F(ThreeProcesses, AllAtOnceAgreeWithTheModel) {
  play([&](int self, const Door& door) {
    const std::string mark(10, static_cast<char>('0' + self));
    const auto log = static_cast<int>(
        door.call(pmfuse_open, open, (door / "log").c_str(), O_CREAT | O_WRONLY | O_APPEND, 0644));
    Script script(self, std::to_string(self));
    for (int step = 0; step < steps && !HasFailure(); ++step) {
      script.step(self, &door);
      ASSERT_EQ(door.call(pmfuse_write, write, log, mark.data(), mark.size()), mark.size());
    }
    script.expect_tree(door);
  });
  const std::string log = read_file(coffer + "/log");
  std::map<std::string, int> marks;
  for (std::size_t at = 0; at < log.size(); at += 10) ++marks[log.substr(at, 10)];
  EXPECT_EQ(marks, (std::map<std::string, int>{
                       {"0000000000", steps}, {"1111111111", steps}, {"2222222222", steps}}));
  expect_clean_pool();
}

}  // namespace
}  // namespace pmfuse::client
