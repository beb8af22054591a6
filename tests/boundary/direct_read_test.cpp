// O_DIRECT reads into a mapping. The kernel pins the mapping's pages, and a page that it drops
// meanwhile takes the data with it.

#include <future>

#include "boundary/fixture.h"

namespace pmfuse {
namespace {

class DirectReads : public MappingTest {};
PMFUSE_FOR_EACH_CACHE_MODE(DirectReads);

void add_full_coffer(const MountedPool& mount) {
  ASSERT_THAT(mount.shell("pmfusectl coffer create --quota 2M full"), Succeeds());
  fill_up(mount / "full/filler");
}

// This has the daemon give back what it has reserved, in every coffer.
void run_out_of_space(const MountedPool& mount) {
  EXPECT_EQ(fallocate(open_file(mount / "full/filler", O_WRONLY).get(), 0, 0, 4 * kMiB), -1);
}

// The source is another mount, whose daemon is stopped for as long as `disturb` runs.
void expect_held_read_survives(const MountedPool& other, const std::string& path,
                               const std::function<void()>& disturb) {
  const std::string data = noise(1, 8 * kPage);
  write_file(other / "source", data);
  const Descriptor source = open_file(other / "source", O_RDONLY | O_DIRECT);
  // The daemon hears only from a thread that has ended by the time of the read.
  std::optional<FileMapping> mapping;
  std::thread([&] {
    mapping.emplace(make_sparse(path, std::ssize(data)));
    mapping->store(0, "x");
  }).join();
  const FileMapping& file = *mapping;
  must(kill(other.pid(), SIGSTOP));
  std::future<ssize_t> read = std::async(
      std::launch::async, [&] { return pread(source.get(), file.data(), data.size(), 0); });
  std::ignore = read.wait_for(std::chrono::milliseconds(200));
  disturb();
  must(kill(other.pid(), SIGCONT));
  EXPECT_EQ(read.get(), std::ssize(data));
  EXPECT_TRUE(std::string_view(file.data(), data.size()) == data);
  EXPECT_EQ(msync(file.data(), data.size(), MS_SYNC), 0);
}

void expect_direct_reads_survive(const MountedPool& mount, const std::function<void()>& disturb) {
  const MountedPool other("", 16 * kMiB, TestPool::kFile);
  const std::string data = noise(1, 4 * kMiB);
  write_file(other / "source", data);
  const Descriptor source = open_file(other / "source", O_RDONLY | O_DIRECT);
  const FileMapping between_rounds(make_sparse(mount / "file", kPage));
  const Descriptor reader = open_file(mount / "file", O_RDONLY);
  const std::jthread disturber([&](const std::stop_token& stop) {
    while (!stop.stop_requested()) disturb();
  });
  for (int round = 0; round < 10; ++round) {
    make_sparse(mount / "file", 0);
    const FileMapping file(make_sparse(mount / "file", std::ssize(data)));
    ASSERT_EQ(pread(source.get(), file.data(), data.size(), 0), std::ssize(data));
    ASSERT_TRUE(read_at(reader, 0, data.size()) == data) << round;
  }
}

TEST_P(DirectReads, SurviveALookAtTheFile) {
  const MountedPool mount(cache());
  expect_direct_reads_survive(mount, [&] {
    stat_of(mount / "file");
    free_bytes(mount.path());
  });
}

TEST_P(DirectReads, SurviveNewNames) {
  const MountedPool mount(cache());
  must(link(make_sparse(mount / "file", 0).c_str(), (mount / "one").c_str()));
  expect_direct_reads_survive(mount, [&] {
    must(rename((mount / "one").c_str(), (mount / "two").c_str()));
    must(rename((mount / "two").c_str(), (mount / "one").c_str()));
  });
}

TEST_P(DirectReads, SurviveAFullCoffer) {
  const MountedPool mount(cache());
  add_full_coffer(mount);
  expect_direct_reads_survive(mount, [&] { run_out_of_space(mount); });
}

TEST_P(DirectReads, SurviveTheEndOfTheThreadThatMapped) {
  const MountedPool other("", 16 * kMiB, TestPool::kFile);
  const MountedPool mount(cache());
  expect_held_read_survives(other, mount / "file", [&] {
    stat_of(mount / "file");
    must(rename((mount / "file").c_str(), (mount / "renamed").c_str()));
  });
}

TEST_P(DirectReads, OfAHiddenProcessSurviveAFullCoffer) {
  PMFUSE_TEST_NEEDS(geteuid() == 0, "only root can make a pid namespace");
  const MountedPool other("", 16 * kMiB, TestPool::kFile);
  MountedPool mount(cache());
  add_full_coffer(mount);
  remount_blind(mount);
  expect_held_read_survives(other, mount / "file", [&] { run_out_of_space(mount); });
}

TEST_P(DirectReads, AreNotFearedOfAHiddenProcessThatOnlyReads) {
  PMFUSE_TEST_NEEDS(geteuid() == 0, "only root can make a pid namespace");
  MountedPool mount(cache(), 16 * kMiB, TestPool::kFile);
  remount_blind(mount);
  const off_t room = free_bytes(mount.path());
  const Descriptor file = open_file(make_sparse(mount / "file", 48 * kMiB), O_RDWR);
  for (off_t at = 0; at < 48 * kMiB; at += kMiB)
    ASSERT_TRUE(read_at(file, at, kMiB) == std::string(kMiB, '\0')) << at;
  fill_up(mount / "filler");
  EXPECT_GT(stat_of(mount / "filler").st_size, room - kMiB / 2) << "space was held back";
}

// The daemon calls sync, which would write back other tests' pages too. So this one runs alone.
TEST_P(DirectReads, SurviveARenameOnACoveredMount) {
  PMFUSE_TEST_NEEDS(geteuid() == 0, "only root can mount a tmpfs");
  const MountedPool other("", 16 * kMiB, TestPool::kFile);
  const MountedPool mount(cache());
  const Descriptor root = open_file(mount.path(), O_RDONLY);
  expect_held_read_survives(other, mount / "file", [&] {
    must(::mount("cover", mount.path().c_str(), "tmpfs", 0, nullptr));
    EXPECT_EQ(renameat(root.get(), "file", root.get(), "renamed"), 0);
    must(umount(mount.path().c_str()));
  });
}

std::atomic<bool> got_sigbus;

// The pages are cached before the mapping exists, so the daemon may be dropping them already.
TEST_P(DirectReads, ThatStartDuringADropAreNotLostInSilence) {
  const MountedPool other("", 16 * kMiB, TestPool::kFile);
  const MountedPool mount(cache());
  add_full_coffer(mount);
  const std::string data = noise(1, 8 * kPage);
  write_file(other / "source", data);
  const Descriptor source = open_file(other / "source", O_RDONLY | O_DIRECT);
  const auto old_handler = std::signal(SIGBUS, [](int) { got_sigbus = true; });
  for (int round = 0; round < 40 && !HasFailure(); ++round) {
    got_sigbus = false;
    const std::string path = make_sparse(mount / "file", 32 * kMiB);
    const Descriptor file = open_file(path, O_RDWR);
    read_at(file, 0, 32 * kMiB);
    must(kill(other.pid(), SIGSTOP));
    const std::jthread disturber([&] {
      run_out_of_space(mount);
      kill(other.pid(), SIGCONT);
    });
    std::this_thread::sleep_for(std::chrono::microseconds(100 * round));
    void* const pages = mmap(nullptr, data.size(), PROT_READ | PROT_WRITE, MAP_SHARED, file.get(),
                             32 * kMiB - std::ssize(data));
    EXPECT_EQ(pread(source.get(), pages, data.size(), 0), std::ssize(data));
    if (std::memcmp(pages, data.data(), data.size()) != 0) {
      EXPECT_TRUE(eventually([] { return got_sigbus.load(); })) << round;
    }
    munmap(pages, data.size());
    must(unlink(path.c_str()));
  }
  std::signal(SIGBUS, old_handler);
}

}  // namespace
}  // namespace pmfuse
