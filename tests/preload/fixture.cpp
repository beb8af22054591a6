#include "preload/fixture.h"

#include <dlfcn.h>
#include <sys/shm.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <filesystem>

namespace pmfuse {
namespace {

constexpr const char* kCofferVariable = "PMFUSE_TEST_COFFER";

const preload::CallStats& shared_stats() {
  static const preload::CallStats none{};
  static const preload::CallStats* const found =
      is_preloaded() ? static_cast<preload::CallStats*>(
                           shmat(std::stoi(getenv(preload::kStatsVariable)), nullptr, SHM_RDONLY))
                     : &none;
  return *found;
}

}  // namespace

std::string make_direct_coffer(const MountedPool& mount, const std::string& name) {
  const Finished made =
      run({built_program("pmfusectl"), "coffer", "create", "--direct", mount / name});
  EXPECT_EQ(made.status, 0) << made;
  return mount / name;
}

void Preload::run_both_ways(void (*body)()) {
  if (const char* const coffer = getenv(kCofferVariable)) {
    ASSERT_EQ(chdir(coffer), 0);
    shared_stats();  // Map the counters before the body changes the process's user.
    umask(022);
    return body();
  }

  MountedPool mount;
  const std::string test = testing::UnitTest::GetInstance()->current_test_info()->name();
  std::vector<std::string> words{std::filesystem::read_symlink("/proc/self/exe"), "--gtest_brief=1",
                                 "--gtest_filter=Preload." + test};
  for (const char* way : {"plain", "preloaded"}) {
    const std::string coffer = mount / way;
    ASSERT_EQ(run({built_program("pmfusectl"), "coffer", "create", coffer}).status, 0);
    const Finished finished = run(words, [&] { setenv(kCofferVariable, coffer.c_str(), 1); });
    ASSERT_EQ(finished.status, 0) << way << ": " << finished << mount.log();
    PMFUSE_TEST_NEEDS(finished.output.find("[  PASSED  ] 1 test") != std::string::npos,
                      finished.output);
    words.insert(words.begin(), {built_program("pmfusectl"), "run", "--stats", "--eager", "--"});
  }
  mount.unmount();
  EXPECT_EQ(mount.fsck().status, 0) << mount.fsck();
}

bool is_preloaded() { return getenv(preload::kStatsVariable) != nullptr; }

std::string in_coffer(const std::string& name) { return getenv(kCofferVariable) + ("/" + name); }

long raw_syscall(long number, long a, long b, long c, long d) {
  static const auto call = reinterpret_cast<long (*)(long, ...)>(
      dlsym(dlopen("libc.so.6", RTLD_LAZY | RTLD_NOLOAD), "syscall"));
  return call(number, a, b, c, d);
}

bool is_placeholder(int fd) {
  struct stat status {};
  return raw_syscall(SYS_fstat, fd, reinterpret_cast<long>(&status)) == 0 &&
         S_ISSOCK(status.st_mode);
}

std::uint64_t counted(preload::CallKind kind) {
  return shared_stats().direct[static_cast<int>(kind)];
}
std::uint64_t counted(preload::FallbackReason fallback) {
  return shared_stats().fallbacks[static_cast<int>(fallback)];
}
std::uint64_t counted(preload::ConversionCause cause) {
  return shared_stats().conversions[static_cast<int>(cause)];
}

int new_file(const std::string& name, const std::string& content, int flags) {
  const int fd = open(name.c_str(), O_RDWR | O_CREAT | O_EXCL | flags, 0644);
  EXPECT_GE(fd, 0) << name << ": " << strerror(errno);
  put(fd, content);
  EXPECT_EQ(is_placeholder(fd), is_preloaded()) << name;
  return fd;
}

void put(int fd, const std::string& text) {
  EXPECT_EQ(write(fd, text.data(), text.size()), std::ssize(text)) << strerror(errno);
}

std::string get(int fd, std::size_t bytes) {
  std::string text(bytes, '\0');
  const ssize_t got = read(fd, text.data(), bytes);
  return got < 0 ? strerror(errno) : text.substr(0, got);
}

std::string content_of(const std::string& name) {
  const int fd = open(name.c_str(), O_RDONLY);
  if (fd < 0) return strerror(errno);
  std::string text = get(fd, 1 << 22);
  close(fd);
  return text;
}

int status_of(pid_t child) {
  int status = 0;
  EXPECT_EQ(waitpid(child, &status, 0), child);
  return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}

int in_child(const std::function<int()>& body) {
  const pid_t child = fork();
  if (child == 0) _exit(body());
  return status_of(child);
}

}  // namespace pmfuse
