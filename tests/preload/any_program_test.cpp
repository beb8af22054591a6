// Programs that are hard on a preloaded library: sanitized ones, small stacks, daemons, and those
// that reach a descriptor by a way that the library does not serve.

#include <dirent.h>
#include <dlfcn.h>
#include <fts.h>
#include <ftw.h>
#include <mntent.h>
#include <sys/ipc.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <termios.h>

#include <map>

#include <gmock/gmock.h>

#include "preload/fixture.h"

namespace pmfuse {
namespace {

std::string path_through(int fd, const std::string& rest = "") {
  return "/proc/self/fd/" + std::to_string(fd) + rest;
}

// A sanitizer's build of the library brings a runtime of its own, and much larger stack frames.
#if !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__)

// Builds a C program, and runs it under the library in a direct coffer.
Finished build_and_run(const std::string& source, const std::string& flags,
                       const std::string& prefix = "") {
  const MountedPool mount;
  const TestDirectory outside;
  write_file(outside / "main.c", source);
  const Finished built = run_shell("cc -o main main.c " + flags, outside.path());
  if (built.status != 0) return built;
  return run_shell("pmfusectl run --stats --eager " + prefix + " " + outside / "main",
                   make_direct_coffer(mount, "direct"));
}

MATCHER(MadeOneDirectory, "") {
  return arg.status == 0 && testing::Value(arg.output, testing::ContainsRegex("a name +1\n"));
}

TEST_F(Preload, ASanitizedProgramGoesDirect) {
  const std::string program = R"(
    #include <sys/stat.h>
    int main(void) { return mkdir("made", 0755); }
  )";
  const std::string with_defaults =
      program + R"(const char *__asan_default_options(void) { return "detect_leaks=0"; })";
  EXPECT_THAT(build_and_run(program, "-fsanitize=address,undefined", "env ASAN_OPTIONS=help=0"),
              MadeOneDirectory());
  EXPECT_THAT(build_and_run(with_defaults, "-fsanitize=address -rdynamic"), MadeOneDirectory());
}

TEST_F(Preload, ThreadSanitizerBlamesNothingOnTheLibrary) {
  const Finished finished = build_and_run(R"(
    #include <dirent.h>
    #include <fcntl.h>
    #include <pthread.h>
    #include <sys/stat.h>
    #include <unistd.h>
    static void *work(void *name) {
      struct stat status;
      for (int i = 0; i < 300; ++i) {
        const int file = open(name, O_CREAT | O_RDWR, 0644);
        DIR *const folder = opendir("own");
        if (write(file, name, 40) != 40 || stat(name, &status) || !readdir(folder) ||
            closedir(folder) || close(file) || unlink(name)) _exit(1);
      }
      return 0;
    }
    int main(void) {
      pthread_t other;
      // The working directory needs a lease, and a thread does not wait for another to get that.
      return mkdir("own", 0755) ||
             pthread_create(&other, 0, work, "own/the name of one, long enough for the heap") ||
             work("own/the name of another, long enough for the heap") || pthread_join(other, 0);
    }
  )",
                                          "-fsanitize=thread", "setarch -R");
  EXPECT_EQ(finished.status, 0) << finished;
  EXPECT_THAT(finished.output, testing::ContainsRegex("a name +601\n"));
}

TEST_F(Preload, ASanitizerStillFindsAFault) {
  const Finished finished = build_and_run(R"(
    #include <stdlib.h>
    #include <sys/stat.h>
    int main(void) { char *bytes = malloc(4); return mkdir("made", 0755) + bytes[4]; }
  )",
                                          "-w -fsanitize=address");
  EXPECT_THAT(finished.output, testing::HasSubstr("heap-buffer-overflow"));
}

TEST_F(Preload, DlopenKeepsTheCallersRunPath) {
  const TestDirectory plugins;
  ASSERT_EQ(run_shell("echo | cc -shared -o libplugin.so -xc -", plugins.path()).status, 0);
  EXPECT_THAT(build_and_run(R"(
    #include <dlfcn.h>
    #include <sys/stat.h>
    int main(void) { return !dlopen("libplugin.so", RTLD_NOW) || mkdir("made", 0755); }
  )",
                            "-Wl,--enable-new-dtags,-rpath," + plugins.path()),
              MadeOneDirectory());
}

// The thread attaches, takes new extents, converts a descriptor and detaches.
TEST_F(Preload, AThreadNeedsLittleStack) {
  const Finished finished = build_and_run(R"(
    #include <dirent.h>
    #include <fcntl.h>
    #include <pthread.h>
    #include <stdio.h>
    #include <sys/mman.h>
    #include <sys/stat.h>
    #include <unistd.h>
    static char data[8 << 20];
    static void *work(void *failure) {
      const int file = open("file", O_CREAT | O_RDWR, 0644);
      return write(file, data, sizeof data) != sizeof data || mkdir("made", 0755) ||
             rename("file", "made/file") || !readdir(opendir("made")) || lockf(file, F_LOCK, 0) ||
             mmap(0, 1, PROT_READ, MAP_SHARED, file, 0) == MAP_FAILED || setgid(getgid())
                 ? failure : 0;
    }
    int main(void) {
      pthread_attr_t small;
      pthread_t thread;
      void *failure;
      return pthread_attr_init(&small) || pthread_attr_setstacksize(&small, 32 << 10) ||
             pthread_create(&thread, &small, work, data) || pthread_join(thread, &failure) ||
             failure;
    }
  )",
                                          "-pthread");
  EXPECT_EQ(finished.status, 0) << finished;
  EXPECT_THAT(finished.output, testing::ContainsRegex("a name +2\n"));
}

PRELOAD_TEST(ALibraryIsLoadedThroughADescriptor) {
  ASSERT_EQ(run_shell("echo 'int answer = 42;' | cc -shared -o one.so -xc -; cat one.so >two.so",
                      in_coffer("."))
                .status,
            0);
  const int folder = open(".", O_RDONLY);
  ASSERT_EQ(is_placeholder(folder), is_preloaded());
  void* const one = dlopen(path_through(folder, "/one.so").c_str(), RTLD_NOW);
  ASSERT_NE(one, nullptr) << dlerror();
  EXPECT_EQ(*static_cast<int*>(dlsym(one, "answer")), 42);
  const std::string two = path_through(open(".", O_RDONLY), "/two.so");
  EXPECT_NE(dlmopen(LM_ID_BASE, two.c_str(), RTLD_NOW), nullptr) << dlerror();
}

#endif

TEST_F(Preload, ADaemonServesUnderTheLibrary) {
  const TestPool pool(16 << 20, TestPool::kFile);
  const TestDirectory mount;
  Child daemon({built_program("pmfusectl"), "run", "--eager", built_program("pmfuse"), pool.path(),
                mount.path(), "-f"});
  while (!daemon.has_exited() && daemon.output().find("mounted ") == std::string::npos)
    usleep(2000);
  const Finished used = run_shell(
      "timeout -k 1 60 pmfusectl run --eager sh -ec 'pmfusectl coffer create --direct d; "
      "echo text | tee file d/file; pmfusectl sync .; cat file d/file'",
      mount.path());
  EXPECT_EQ(used.output, "text\ntext\ntext\n");
  daemon.signal(SIGTERM);
  EXPECT_EQ(daemon.wait().status, 0);
}

sockaddr_un address_of(const std::string& path) {
  sockaddr_un address{.sun_family = AF_UNIX};
  path.copy(address.sun_path, sizeof address.sun_path);
  return address;
}

PRELOAD_TEST(LibcFollowsAPathThroughADescriptor) {
  ASSERT_EQ(mkdir("folder", 0755), 0);
  close(new_file("folder/file", "a /b c d 0 0\n"));
  const auto raw = [](const sockaddr_un& address) {
    return reinterpret_cast<const sockaddr*>(&address);
  };
  const int server = socket(AF_UNIX, SOCK_DGRAM, 0);
  const int sender = socket(AF_UNIX, SOCK_DGRAM, 0);
  using Path = const std::string&;
  // In this order, bind comes before the calls that need its socket.
  const std::map<std::string, std::function<bool(Path)>> calls{
      {"bind",
       [&](Path in) {
         return bind(server, raw(address_of(in + "/socket")), sizeof(sockaddr_un)) == 0;
       }},
      {"connect",
       [&](Path in) {
         return connect(sender, raw(address_of(in + "/socket")), sizeof(sockaddr_un)) == 0;
       }},
      {"ftok", [](Path in) { return ftok(in.c_str(), 1) == ftok("folder", 1); }},
      {"fts_open",
       [](Path in) {
         std::string file = in + "/file";
         char* const paths[] = {file.data(), nullptr};
         FTS* const walk = fts_open(paths, FTS_NOCHDIR | FTS_PHYSICAL, nullptr);
         const bool is_file = fts_read(walk)->fts_info == FTS_F;
         return fts_close(walk) == 0 && is_file;
       }},
      {"ftw",
       [](Path in) {
         return ftw((in + "/file").c_str(), [](const char*, const struct stat*, int) { return 7; },
                    1) == 7;
       }},
      {"mkdtemp", [](Path in) { return mkdtemp((in + "/XXXXXX").data()) != nullptr; }},
      {"nftw",
       [](Path in) {
         return nftw((in + "/file").c_str(),
                     [](const char*, const struct stat*, int, FTW*) { return 7; }, 1, 0) == 7;
       }},
      {"pathconf", [](Path in) { return pathconf((in + "/file").c_str(), _PC_NAME_MAX) == 255; }},
      {"scandir",
       [](Path in) {
         dirent** none = nullptr;
         return scandir(
                    in.c_str(), &none, [](const dirent*) { return 0; }, nullptr) == 0;
       }},
      {"sendmsg",
       [&](Path in) {
         sockaddr_un address = address_of(in + "/socket");
         const msghdr message{.msg_name = &address, .msg_namelen = sizeof address};
         return sendmsg(sender, &message, 0) == 0;
       }},
      {"sendto",
       [&](Path in) {
         return sendto(sender, "x", 1, 0, raw(address_of(in + "/socket")), sizeof(sockaddr_un)) ==
                1;
       }},
      {"setmntent",
       [](Path in) {
         FILE* const table = setmntent((in + "/file").c_str(), "r");
         return table != nullptr && endmntent(table) == 1;
       }},
      {"syscall", [](Path in) { return syscall(SYS_truncate, (in + "/file").c_str(), 1) == 0; }},
  };
  for (const auto& [name, call] : calls) {
    const int folder = open("folder", O_RDONLY);
    ASSERT_EQ(is_placeholder(folder), is_preloaded()) << name;
    EXPECT_TRUE(call(path_through(folder))) << name << ": " << strerror(errno);
    close(folder);
  }
}

PRELOAD_TEST(QuestionsAboutADescriptorsKindGetTheFilesAnswers) {
  termios settings{};
  EXPECT_REFUSED(tcgetattr(new_file("one"), &settings), ENOTTY);
  EXPECT_EQ(isfdtype(new_file("two"), S_IFREG), 1);
}

PRELOAD_TEST(ASystemCallThatIsNewerThanTheLibraryMeetsNoPlaceholder) {
  const int fd = new_file("file");
  EXPECT_REFUSED(syscall(1000, fd), ENOSYS);
  EXPECT_FALSE(is_placeholder(fd));
}

}  // namespace
}  // namespace pmfuse
