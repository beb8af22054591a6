// Tests whose body runs twice, each time in a new process whose working directory is a new ordinary
// coffer. The run without the library shows that the kernel does what the test expects. The other
// run is under the library.
#pragma once

#include <fcntl.h>
#include <unistd.h>

#include <cstdint>
#include <functional>
#include <string>

#include "direct/preload/call_stats.h"
#include "support/mounted_pool.h"

namespace pmfuse {

class Preload : public MountTest {
 protected:
  void run_both_ways(void (*body)());
};

#define PRELOAD_TEST(name)                                 \
  void body_of_##name();                                   \
  TEST_F(Preload, name) { run_both_ways(body_of_##name); } \
  void body_of_##name()

// Makes a direct coffer in a mount, and returns its path.
std::string make_direct_coffer(const MountedPool& mount, const std::string& name);

// The rest is for the bodies.

bool is_preloaded();
std::string in_coffer(const std::string& name);  // An absolute path.

// A system call that the library does not see.
long raw_syscall(long number, long a = 0, long b = 0, long c = 0, long d = 0);
bool is_placeholder(int fd);

// The counts so far; 0 without the library.
std::uint64_t counted(preload::CallKind kind);
std::uint64_t counted(preload::FallbackReason fallback);
std::uint64_t counted(preload::ConversionCause cause);
// Under the library, how much `action` must add to a count.
#define EXPECT_COUNT(what, added, action)                                      \
  do {                                                                         \
    const std::uint64_t before_ = counted(what);                               \
    action;                                                                    \
    EXPECT_EQ(counted(what) - before_, is_preloaded() ? (added) : 0) << #what; \
  } while (false)

#define EXPECT_REFUSED(call, error)    \
  do {                                 \
    const long result_ = (call);       \
    const int error_ = errno;          \
    EXPECT_EQ(result_, -1) << #call;   \
    EXPECT_EQ(error_, error) << #call; \
  } while (false)

// A new file with this content, open to read and write at its end. Under the library, the open must
// have gone direct.
int new_file(const std::string& name, const std::string& content = "", int flags = 0);
void put(int fd, const std::string& text);
std::string get(int fd, std::size_t bytes = 4096);
std::string content_of(const std::string& name);
// Forks, and returns the status that `body` exits with.
int in_child(const std::function<int()>& body);
int status_of(pid_t child);

}  // namespace pmfuse
