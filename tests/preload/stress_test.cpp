// Clients and users of the mount take turns on the same few files, and each must see what a model
// says. Turns follow one another at once, so they race with whatever the daemon and the kernel
// still do about the last: closes, forgets and leases. A bystander adds requests at any moment.

#include <semaphore.h>
#include <sys/inotify.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <array>
#include <cstring>
#include <filesystem>
#include <random>
#include <set>
#include <thread>

#include <fmt/format.h>

#include "base/descriptor.h"
#include "preload/fixture.h"

namespace pmfuse {
namespace {

constexpr const char* kActorVariable = "PMFUSE_TEST_ACTOR";
constexpr int kActors = 4;
constexpr int kFiles = 4;
constexpr std::size_t kFileBytesMax = 24 << 10;

// In memory that all the actors share. Only the one whose turn it is touches it.
struct Model {
  struct File {
    bool exists;
    std::size_t size;
    std::array<char, kFileBytesMax> bytes;
    std::string_view content() const { return {bytes.data(), size}; }
  };
  std::array<sem_t, kActors> turn;
  std::minstd_rand random;
  int turns_left;
  std::array<File, kFiles> files;
  std::array<unsigned, kFiles> changes_by_name;
};

Model& map_model(const std::string& path) {
  const Descriptor file(open(path.c_str(), O_RDWR | O_CREAT, 0600));
  require(ftruncate(file.get(), sizeof(Model)) == 0, "ftruncate");
  void* const bytes =
      mmap(nullptr, sizeof(Model), PROT_READ | PROT_WRITE, MAP_SHARED, file.get(), 0);
  require(bytes != MAP_FAILED, "mmap");
  return *static_cast<Model*>(bytes);
}

std::string name_of(int file) { return fmt::format("d/{}", file); }

class Actor {
 public:
  Actor(Model& model, int number) : model_(model), number_(number) {}

  void act() {
    for (;;) {
      sem_wait(&model_.turn[number_]);
      if (model_.turns_left <= 0) break;
      SCOPED_TRACE(fmt::format("actor {}, {} turns left", number_, model_.turns_left));
      for (std::size_t steps = 1 + below(12); steps > 0; --steps) step();
      model_.turns_left = testing::Test::HasFailure() ? 0 : model_.turns_left - 1;
      sem_post(&model_.turn[below(kActors)]);
    }
    for (sem_t& turn : model_.turn) sem_post(&turn);
  }

 private:
  std::size_t below(std::size_t limit) { return model_.random() % limit; }

  void step() {
    const int index = static_cast<int>(below(kFiles));
    Model::File& file = model_.files[index];
    const std::string name = name_of(index);
    switch (below(12)) {
      case 0:
        return check_listing();
      case 1:
        return remove(index);
      case 2:
        return move(index, static_cast<int>(below(kFiles)));
      case 3: {
        struct stat status {};
        ASSERT_EQ(stat(name.c_str(), &status) == 0, file.exists) << name;
        ASSERT_EQ(status.st_size, file.exists ? file.size : 0) << name;
        return;
      }
      default:
        return use(index);
    }
  }

  void check_listing() const {
    std::set<std::string> listed, expected;
    for (const auto& entry : std::filesystem::directory_iterator("d")) listed.insert(entry.path());
    for (int index = 0; index < kFiles; ++index) {
      if (model_.files[index].exists) expected.insert(name_of(index));
    }
    ASSERT_EQ(listed, expected);
  }

  void remove(int index) {
    ASSERT_EQ(unlink(name_of(index).c_str()) == 0, model_.files[index].exists);
    model_.files[index].exists = false;
    ++model_.changes_by_name[index];
  }

  void move(int from, int to) {
    ASSERT_EQ(rename(name_of(from).c_str(), name_of(to).c_str()) == 0, model_.files[from].exists);
    if (from == to || !model_.files[from].exists) return;
    model_.files[to] = std::exchange(model_.files[from], {});
    ++model_.changes_by_name[from];
    ++model_.changes_by_name[to];
  }

  // By a descriptor that may have been open for many turns.
  void use(int index) {
    Model::File& file = model_.files[index];
    Descriptor& kept = open_files_[index];
    if (!kept || opened_at_[index] != model_.changes_by_name[index]) {
      kept = Descriptor(
          open(name_of(index).c_str(), O_RDWR | (file.exists ? 0 : O_CREAT | O_EXCL), 0644));
      ASSERT_TRUE(kept) << name_of(index) << ": " << strerror(errno);
      opened_at_[index] = model_.changes_by_name[index];
      if (!file.exists) file = {.exists = true};
    }
    change(kept.get(), file, name_of(index));
    std::string seen(kFileBytesMax, '?');
    seen.resize(std::max<ssize_t>(0, pread(kept.get(), seen.data(), seen.size(), 0)));
    ASSERT_EQ(seen.size(), file.size) << name_of(index);
    ASSERT_TRUE(seen == file.content()) << name_of(index);
    if (below(8) != 0) kept = Descriptor();
  }

  void change(int fd, Model::File& file, const std::string& name) {
    const std::string data(1 + below(5000), static_cast<char>('a' + below(26)));
    std::size_t at = below(kFileBytesMax - data.size());
    switch (below(8)) {
      case 0:
        return;
      case 1:
        ASSERT_EQ(ftruncate(fd, static_cast<off_t>(at)), 0);
        std::fill(file.bytes.begin() + static_cast<long>(at), file.bytes.end(), 0);
        file.size = at;
        return;
      case 2: {
        if (at + data.size() > file.size) return;
        void* const mapped = mmap(nullptr, file.size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
        ASSERT_NE(mapped, MAP_FAILED);
        EXPECT_TRUE(std::string_view(static_cast<char*>(mapped), file.size) == file.content());
        std::ranges::copy(data, static_cast<char*>(mapped) + at);
        munmap(mapped, file.size);
        break;
      }
      case 3:
        at = file.size;
        if (at + data.size() > kFileBytesMax) return;
        put(Descriptor(open(name.c_str(), O_WRONLY | O_APPEND)).get(), data);
        break;
      case 4: {
        const Descriptor watcher(below(16) == 0 ? inotify_init1(IN_NONBLOCK) : -1);
        if (!watcher) return;
        ASSERT_GE(inotify_add_watch(watcher.get(), name.c_str(), IN_MODIFY), 0);
        ASSERT_EQ(pwrite(fd, data.data(), data.size(), static_cast<off_t>(at)), data.size());
        inotify_event event{};
        EXPECT_EQ(read(watcher.get(), &event, sizeof event), sizeof event) << "no event: " << name;
        break;
      }
      case 5:
        ASSERT_EQ(lockf(fd, F_TEST, 0), 0);  // This makes the descriptor the kernel's.
        [[fallthrough]];
      default:
        ASSERT_EQ(pwrite(fd, data.data(), data.size(), static_cast<off_t>(at)), data.size());
    }
    std::ranges::copy(data, file.bytes.begin() + static_cast<long>(at));
    file.size = std::max(file.size, at + data.size());
  }

  Model& model_;
  const int number_;
  std::array<Descriptor, kFiles> open_files_;
  std::array<unsigned, kFiles> opened_at_{};
};

int number_from(const char* variable, int otherwise) {
  const char* const value = getenv(variable);
  return value == nullptr ? otherwise : std::stoi(value);
}

class Stress : public MountTest {};

// For a soak, set PMFUSE_STRESS_TURNS and PMFUSE_STRESS_SEED.
TEST_F(Stress, ClientsAndUsersOfTheMountAgreeWithAModel) {
  if (const char* const actor = getenv(kActorVariable))
    return Actor(map_model(actor + 1), actor[0] - '0').act();

  MountedPool mount;
  const TestDirectory outside;
  ASSERT_EQ(mkdir((mount / "d").c_str(), 0755), 0);
  Model& model = map_model(outside / "model");
  for (int actor = 0; actor < kActors; ++actor) sem_init(&model.turn[actor], 1, actor == 0);
  model.random.seed(number_from("PMFUSE_STRESS_SEED", 1));
  model.turns_left = number_from("PMFUSE_STRESS_TURNS", 1500);

  const std::string control = built_program("pmfusectl");
  const std::array<std::vector<std::string>, kActors> prefixes{
      {{}, {control, "run"}, {control, "run", "--eager"}, {control, "run", "--eager"}}};
  std::array<std::optional<Child>, kActors> actors;
  for (int actor = 0; actor < kActors; ++actor) {
    std::vector<std::string> words = prefixes[actor];
    words.insert(words.end(), {std::filesystem::read_symlink("/proc/self/exe"), "--gtest_brief=1",
                               "--gtest_filter=Stress.*"});
    actors[actor].emplace(words, [&] {
      setenv(kActorVariable, (std::to_string(actor) + (outside / "model")).c_str(), 1);
      require(chdir(mount.path().c_str()) == 0, "chdir");
    });
  }
  {
    const std::jthread bystander([&](const std::stop_token& stop) {
      for (int i = 0; !stop.stop_requested(); ++i) {
        const Descriptor file(open((mount / name_of(i % kFiles)).c_str(), O_RDONLY));
        char first = 0;
        if (file) {
          EXPECT_GE(read(file.get(), &first, 1), 0) << strerror(errno);
        } else {
          EXPECT_EQ(errno, ENOENT);
        }
        usleep(i % 7 * 500);
      }
    });
    for (std::optional<Child>& actor : actors) {
      const Finished finished = actor->wait();
      EXPECT_EQ(finished.status, 0) << finished << mount.log();
    }
  }
  mount.remount();
  for (int index = 0; index < kFiles; ++index) {
    if (!model.files[index].exists) continue;
    EXPECT_TRUE(read_file(mount / name_of(index)) == model.files[index].content()) << index;
  }
  mount.unmount();
  EXPECT_EQ(mount.fsck().status, 0) << mount.fsck();
}

}  // namespace
}  // namespace pmfuse
