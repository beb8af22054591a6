// Clients that die at any instant, beside others that must not notice.
#include <sys/mman.h>
#include <sys/statvfs.h>

#include <csignal>
#include <random>
#include <thread>

#include "direct/direct_pool.h"
#include "mount/helpers.h"

namespace pmfuse {
namespace {

// What the clients tell the test, in memory that outlives them.
struct Board {
  std::atomic<std::uint64_t> steps[2];
  std::atomic<std::uint64_t> promised[2];  // The least that each one's counter file may say.
  std::atomic<bool> should_stop;
};

// Calls on a few shared names, none of which may fail but for losing a race. It keeps the last file
// open, so that it often dies with an orphan.
class Racer {
 public:
  Racer(Attachment& client, unsigned seed) : client_(client), random_(seed) {}

  // Returns 0, or an error that no race explains.
  int step() {
    const Result<> done = call(client_, [&](Engine& engine) -> Result<> {
      const Ino directory = PMFUSE_TRY(engine.lookup(client_.root(), pick("pq"))).ino;
      client_.claim(directory);
      const Result<> result = act(engine, directory);
      engine.forget(directory);
      return result;
    });
    constexpr std::array kRaces = {ENOENT,  EEXIST, ENOTEMPTY, EISDIR,
                                   ENOTDIR, EINVAL, EPERM,     kUseTheMount};
    return done || std::ranges::count(kRaces, done.error()) != 0 ? 0 : done.error();
  }

 private:
  std::string pick(std::string_view letters) { return {letters[random_() % letters.size()]}; }
  std::string name() { return pick("abcdefgh"); }

  Result<> hold(Engine& engine, const Result<Stat>& found) {
    const Ino ino = PMFUSE_TRY(found).ino;
    if (held_ != 0) engine.forget(held_);
    held_ = ino;
    return {};
  }

  Result<> act(Engine& engine, Ino directory) {
    static const std::string data(40000, 'd');
    const auto ignoring_value = [](const auto& result) { return result.map([](const auto&) {}); };
    switch (random_() % (held_ == 0 ? 7 : 14)) {
      case 0:
      case 1:
        return hold(engine, engine.create(directory, name(), S_IFREG | 0644));
      case 2:
        return hold(engine, engine.create(directory, name(), S_IFDIR | 0755));
      case 3:
        return hold(engine, engine.lookup(directory, name()));
      case 4:
        return engine.unlink(directory, name());
      case 5:
        return engine.rmdir(directory, name());
      case 6:
        return engine.rename(directory, name(), directory, name(), random_() % 3);
      case 7: {
        const Ino other = PMFUSE_TRY(engine.lookup(client_.root(), pick("pq"))).ino;
        const Result<> moved = engine.rename(directory, name(), other, name());
        engine.forget(other);
        return moved;
      }
      case 8:
        // Only a symlink goes deeper, so that the tree stays small.
        return engine.unlink(held_, "x") ? Result<>()
                                         : hold(engine, engine.symlink(held_, "x", "."));
      case 9:
        return hold(engine, engine.link(held_, directory, name()));
      case 10:
        return ignoring_value(engine.set_attributes(held_, {.size_bytes = random_() % 50000}));
      case 11:
        return engine.set_xattr(held_, "user.x", data.substr(0, random_() % 6000));
      case 12: {
        const Ino source = PMFUSE_TRY(random_() % 2 == 0 ? engine.lookup(client_.root(), "seed")
                                                         : engine.lookup(directory, name()))
                               .ino;
        const Result<std::size_t> cloned = engine.copy_range(source, 0, held_, 0, 50000);
        engine.forget(source);
        return ignoring_value(cloned);
      }
      default:
        return ignoring_value(engine.write(
            held_, random_() % 50000, std::as_bytes(std::span(data).first(random_() % 40000))));
    }
  }

  Attachment& client_;
  std::mt19937 random_;
  Ino held_ = 0;
};

class KillingClients : public MountTest {
 protected:
  KillingClients()
      : board(*static_cast<Board*>(mmap(nullptr, sizeof(Board), PROT_READ | PROT_WRITE,
                                        MAP_SHARED | MAP_ANONYMOUS, -1, 0))) {}
  ~KillingClients() override { munmap(&board, sizeof board); }

  // Between races it counts, by appending to a file of its own.
  int work(const DirectPool& mount, unsigned index, unsigned seed) {
    const std::unique_ptr<Attachment> client = mount.attach();
    Racer racer(*client, seed);
    const std::string counter = "counter" + std::to_string(index);
    const Ino file =
        call(*client, [&](Engine& engine) { return engine.lookup(client->root(), counter); })->ino;
    while (!board.should_stop) {
      for (int i = 0; i < 8; ++i) {
        if (const int error = racer.step()) return error;
      }
      const Result<Appended> counted = call(*client, [&](Engine& engine) {
        client->claim(0, file);
        return engine.append(file, std::as_bytes(std::span("+", 1)));
      });
      if (!counted && counted.error() == kUseTheMount) continue;
      if (!counted) return counted.error();
      board.promised[index] = counted->offset + 1;
      ++board.steps[index];
    }
    return 0;
  }

  void await_step(unsigned index, Child& child) {
    const std::uint64_t before = board.steps[index];
    const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(60);
    while (board.steps[index] == before) {
      ASSERT_FALSE(child.has_exited()) << child.wait();
      ASSERT_LT(std::chrono::steady_clock::now(), deadline) << "client " << index << " is blocked";
      std::this_thread::sleep_for(std::chrono::microseconds(100));
    }
  }

  static std::pair<std::uint64_t, std::uint64_t> free_space(const std::string& path) {
    struct statvfs space {};
    EXPECT_EQ(statvfs(path.c_str(), &space), 0);
    return {space.f_bfree, space.f_files - space.f_ffree};
  }

  Board& board;
};

TEST_F(KillingClients, BlocksNobodyLosesNoCallAndLeaksNothing) {
  const char* const asked = std::getenv("PMFUSE_CLIENT_KILLS");
  const unsigned kills = asked != nullptr ? std::stoul(asked) : 1000;
  DirectPool mount;
  const auto space_at_first = free_space(mount.coffer());
  ASSERT_EQ(mount.shell("cd direct; mkdir p q; touch counter0 counter1").status, 0);
  // The first clone is the daemon's, and from then on clients make their own.
  const std::string seed = noise(1, 30000);
  write_file(mount / "direct/seed", seed);
  ASSERT_EQ(mount.shell("cp direct/seed direct/clone").status, 0);
  Child survivor([&] { return work(mount, 0, 0); });
  std::mt19937 random(1);
  for (unsigned kill = 1; kill <= kills; ++kill) {
    Child victim([&] { return work(mount, 1, kill); });
    ASSERT_NO_FATAL_FAILURE(await_step(1, victim)) << mount.log();
    std::this_thread::sleep_for(std::chrono::microseconds(random() % 300));
    victim.signal(SIGKILL);
    const Finished finished = victim.wait();
    ASSERT_EQ(finished.status, 128 + SIGKILL) << finished << mount.log();
    ASSERT_NO_FATAL_FAILURE(await_step(0, survivor)) << mount.log();
    // Through the mount, which makes the daemon a third party.
    const std::uint64_t counted = read_file(mount / "direct/counter1").size();
    ASSERT_THAT(counted - board.promised[1], testing::AnyOf(0U, 1U));
  }
  board.should_stop = true;
  ASSERT_EQ(survivor.wait().status, 0) << survivor.output();

  EXPECT_TRUE(read_file(mount / "direct/seed") == seed);
  const Finished checked = mount.shell("pmfusectl coffer check direct");
  EXPECT_EQ(checked.status, 0) << checked;
  ASSERT_EQ(mount.shell("rm -r direct/*").status, 0);
  for (int i = 0; i < 1000 && free_space(mount.coffer()) != space_at_first; ++i)
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  EXPECT_EQ(free_space(mount.coffer()), space_at_first);
  EXPECT_THAT(mount.log(), testing::Not(testing::HasSubstr("damage")));
  mount.unmount();
  EXPECT_EQ(mount.fsck().status, 0) << mount.fsck();
}

}  // namespace
}  // namespace pmfuse
