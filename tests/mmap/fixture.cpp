#include "mmap/fixture.h"

#include <sys/resource.h>
#include <sys/shm.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/wait.h>

#include <csignal>
#include <filesystem>
#include <sstream>
#include <thread>

#include "direct/preload/call_stats.h"
#include "support/needs.h"

namespace pmfuse::mmap_test {
namespace {

constexpr const char* kDirectoryVariable = "PMFUSE_TEST_DIRECTORY";
constexpr const char* kPoolVariable = "PMFUSE_TEST_POOL";

void expect_passes(std::vector<std::string> words, const std::string& directory,
                   const std::string& pool) {
  const std::string test = testing::UnitTest::GetInstance()->current_test_info()->name();
  words.insert(words.end(), {std::filesystem::read_symlink("/proc/self/exe"), "--gtest_brief=1",
                             "--gtest_filter=Mmap." + test});
  const Finished finished = run(words, [&] {
    setenv(kDirectoryVariable, directory.c_str(), 1);
    if (!pool.empty()) setenv(kPoolVariable, pool.c_str(), 1);
  });
  EXPECT_EQ(finished.status, 0) << directory << ": " << finished;
  EXPECT_THAT(finished.output, testing::HasSubstr("[  PASSED  ] 1 test"));
}

}  // namespace

void Mmap::run_body(Way way, void (*body)()) {
  if (const char* const directory = getenv(kDirectoryVariable)) {
    ASSERT_EQ(chdir(directory), 0);
    return body();
  }
  if (way == kLikeLinux) expect_passes({}, TestDirectory("/dev/shm").path(), "");
  MountedPool mount;
  const std::string control = built_program("pmfusectl");
  ASSERT_EQ(run({control, "coffer", "create", "--quota", "48M", mount / "k"}).status, 0);
  std::vector<std::string> words{control, "run", "--stats", "--eager", "--dax", "--"};
  if (way == kSyncOnly) std::erase(words, "--dax");
  expect_passes(words, mount / "k", mount.pool().path());
  mount.unmount();
  const Finished checked = mount.fsck();
  EXPECT_EQ(checked.status, 0) << checked;
  EXPECT_THAT(checked.output, testing::HasSubstr(": clean"));
  if (HasFailure()) ADD_FAILURE() << mount.log();
}

bool is_on_pmfuse() { return getenv(kPoolVariable) != nullptr; }

std::size_t granule() {
  return is_on_pmfuse() && std::filesystem::is_character_file(getenv(kPoolVariable)) ? 2 * kMiB
                                                                                     : kPage;
}

std::string mapped_file_at(const void* address) {
  std::istringstream lines(read_file("/proc/self/maps"));
  for (std::string line; std::getline(lines, line);) {
    const auto begin = std::stoull(line, nullptr, 16);
    const auto end = std::stoull(line.substr(line.find('-') + 1), nullptr, 16);
    const auto wanted = reinterpret_cast<std::uintptr_t>(address);
    if (wanted >= begin && wanted < end) return line.substr(std::min(line.find('/'), line.size()));
  }
  return "nothing";
}

bool is_direct(const void* address) {
  return is_on_pmfuse() && mapped_file_at(address) == getenv(kPoolVariable);
}

std::string reason_not_mapped() {
  static const auto* const stats = static_cast<preload::CallStats*>(
      shmat(std::stoi(getenv(preload::kStatsVariable)), nullptr, SHM_RDONLY));
  return stats->not_mapped.text.data();
}

std::string pattern(std::size_t bytes, unsigned seed) {
  std::string unit(251 * 17, '\0');
  for (std::size_t i = 0; i < unit.size(); ++i)
    unit[i] = static_cast<char>(1 + (i * 7 + seed) % 251);
  std::string text;
  while (text.size() < bytes) text += unit + std::to_string(text.size());
  text.resize(bytes);
  return text;
}

int new_file(const std::string& name, const std::string& content) {
  const int fd = open(name.c_str(), O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0644);
  require(fd >= 0, "creating " + name);
  write_at(fd, content, 0);
  return fd;
}

char* map(int fd, std::size_t bytes, off_t offset, int protection, int flags, void* address) {
  void* const mapped = mmap(address, bytes, protection, flags, fd, offset);
  require(mapped != MAP_FAILED, "mmap");
  if (is_on_pmfuse() && !is_direct(mapped))
    throw std::runtime_error("not mapped directly: " + reason_not_mapped());
  return static_cast<char*>(mapped);
}

std::string read_at(int fd, std::size_t bytes, off_t offset) {
  std::string text(bytes, '\0');
  const ssize_t got = pread(fd, text.data(), bytes, offset);
  require(got >= 0, "pread");
  text.resize(got);
  return text;
}

void write_at(int fd, const std::string& data, off_t offset) {
  require(pwrite(fd, data.data(), data.size(), offset) == std::ssize(data), "pwrite");
}

std::uint64_t free_bytes() {
  struct statvfs status {};
  require(statvfs(".", &status) == 0, "statvfs");
  return status.f_bfree * status.f_frsize;
}

std::uint64_t allocated_bytes(int fd) {
  struct stat status {};
  require(fstat(fd, &status) == 0, "fstat");
  return status.st_blocks * 512;
}

Finished outside(const std::string& script) {
  return run_shell(script, ".", [] { unsetenv("LD_PRELOAD"); });
}

int in_child(const std::function<void()>& body) {
  const pid_t child = fork();
  if (child == 0) {
    // A sanitizer would turn the fault into a report.
    for (const int fault : {SIGSEGV, SIGBUS}) std::ignore = std::signal(fault, SIG_DFL);
    body();
    _exit(testing::Test::HasFailure() ? 1 : 0);
  }
  int status = 0;
  require(waitpid(child, &status, 0) == child, "waitpid");
  return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}

bool eventually(const std::function<bool()>& is_done) {
  for (int tries = 0; tries < 2000 && !is_done(); ++tries)
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  return is_done();
}

}  // namespace pmfuse::mmap_test
