// Wrappers for fork, exec and spawn. Two processes can share a file offset only through the kernel,
// so every descriptor that the child will inherit is converted first. A child of fork starts with
// no coffer, and attaches for itself.

#include <alloca.h>
#include <sched.h>
#include <spawn.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cstdarg>
#include <cstdio>
#include <mutex>

#include "direct/preload/calls/calls.h"
#include "direct/preload/convert.h"
#include "direct/preload/direct_coffer.h"
#include "direct/preload/file_locks.h"
#include "direct/preload/heap.h"
#include "direct/preload/route.h"

namespace pmfuse::preload {
namespace {

// Holds the library's global locks across a fork, so that the child inherits none that another
// thread had taken.
struct ForkGuard {
  ForkGuard() {
    // The descriptor table stays locked from this conversion until after the fork. Otherwise
    // another thread could open a file in between, and the child would inherit its placeholder.
    for_each_direct([](int fd, Description& description) {
      std::ignore = convert_locked(fd, description, ConversionCause::kFork);
    });
    share_descriptions_locked(/*only_inherited=*/false);
    attachments_lock.lock();
    heap_lock.lock();
  }
  ~ForkGuard() noexcept(false) {
    heap_lock.unlock();
    attachments_lock.unlock();
  }

  struct MappingsGuard {
    MappingsGuard() { lock_mappings(); }
    ~MappingsGuard() { unlock_mappings(); }
  };

  const MaskedReentryGuard guard;
  const MappingsGuard mappings;
  const std::scoped_lock<Lock> mount_table{mount_table_lock};
  const std::scoped_lock<Lock> table{descriptor_table_lock};
};

// Plain bytes, since registering a thread_local's destructor allocates.
alignas(ForkGuard) constinit thread_local std::array<std::byte, sizeof(ForkGuard)> room_for_fork{};
constinit thread_local ForkGuard* running_fork = nullptr;

// A descriptor that cannot be converted fails where it is used, which is no reason to stop the
// child.
bool ready_for_exec(int directory, const char* path) {
  const int saved_errno = errno;
  convert_inheritable();
  errno = saved_errno;
  return convert_for_path(directory, path);
}

// File actions may name any descriptor.
bool ready_for_spawn(const char* path, const posix_spawn_file_actions_t* actions) {
  note_new_child();
  if (actions != nullptr) convert_all(ConversionCause::kExec);
  return ready_for_exec(AT_FDCWD, path);
}

// For execl and its like. `execute` gets the words, and the arguments after their null.
template <class Execute>
int with_words(const char* first, va_list rest, const Execute& execute) {
  va_list counting;
  va_copy(counting, rest);
  std::size_t count = 1;
  for (const char* word = first; word != nullptr; word = va_arg(counting, char*)) ++count;
  va_end(counting);
  auto** const words = static_cast<char**>(alloca(count * sizeof(char*)));
  words[0] = const_cast<char*>(first);
  for (std::size_t i = 1; i < count; ++i) words[i] = va_arg(rest, char*);
  return execute(words, rest);
}

void before_fork() {
  note_new_child();
  if (is_in_program()) running_fork = new (room_for_fork.data()) ForkGuard;
}

void after_fork_in_parent() {
  const int saved_errno = errno;
  if (running_fork != nullptr) std::exchange(running_fork, nullptr)->~ForkGuard();
  errno = saved_errno;
}

// The ForkGuard holds the heap's lock, which Clang's analysis cannot see from here.
void after_fork_in_child() ABSL_NO_THREAD_SAFETY_ANALYSIS {
  if (running_fork == nullptr) return;
  heap_lock.unlock();
  forget_missing_mappings();
  forget_mount_table();
  forget_descriptions();
  forget_locks();
  DirectCoffer::disown_all();
  heap_lock.lock();
  after_fork_in_parent();
}

[[gnu::constructor]] void watch_forks() {
  ::pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child);
}

}  // namespace

PMFUSE_INTERPOSE(pid_t, _Fork, ()) {
  before_fork();
  const pid_t child = PMFUSE_NEXT(_Fork)();
  child == 0 ? after_fork_in_child() : after_fork_in_parent();
  return child;
}

#ifdef __x86_64__
// The child of vfork runs on the parent's stack and would overwrite a wrapper's frame before the
// parent returned through it. So the wrapper is assembly, and keeps the return address in a
// register, of which each process has its own copy.
extern "C" [[gnu::used]] ThreadMode pmfuse_before_vfork() {
  const int saved_errno = errno;
  note_new_child();
  convert_all(ConversionCause::kFork);
  errno = saved_errno;
  const ThreadMode before = this_thread.mode;
  this_thread.mode = ThreadMode::kVforkChild;
  return before;
}

extern "C" [[gnu::used]] pid_t pmfuse_after_vfork(long result, ThreadMode before) {
  this_thread.mode = before;
  return static_cast<pid_t>(result >= 0 ? result : *fail(static_cast<int>(-result)));
}

static_assert(SYS_vfork == 58);
__asm__(R"(
  .pushsection .text
  .globl vfork
  .type vfork, @function
vfork:
  sub $8, %rsp
  call pmfuse_before_vfork
  add $8, %rsp
  movzbl %al, %esi
  pop %rdx
  mov $58, %eax
  syscall
  push %rdx
  mov %rax, %rdi
  test %rax, %rax
  jnz pmfuse_after_vfork
  ret
  .size vfork, . - vfork
  .popsection
)");
#else
PMFUSE_REPLACE(pid_t, vfork, ()) { return ::fork(); }
#endif

// A child of clone can share memory and descriptors in any combination, so direct access ends here.
PMFUSE_INTERPOSE(int, clone, (int (*body)(void*), void* stack, int flags, void* argument, ...)) {
  va_list rest;
  va_start(rest, argument);
  auto* const parent_tid = va_arg(rest, pid_t*);
  void* const storage = va_arg(rest, void*);
  auto* const child_tid = va_arg(rest, pid_t*);
  va_end(rest);
  disable_direct_access(ConversionCause::kFork);
  return PMFUSE_NEXT(clone)(body, stack, flags, argument, parent_tid, storage, child_tid);
}

PMFUSE_FORWARD(int, execve, (const char* path, char* const* words, char* const* environment),
               (path, words, environment), ready_for_exec(AT_FDCWD, path), -1)
PMFUSE_FORWARD(int, execv, (const char* path, char* const* words), (path, words),
               ready_for_exec(AT_FDCWD, path), -1)
PMFUSE_FORWARD(int, execvp, (const char* name, char* const* words), (name, words),
               ready_for_exec(AT_FDCWD, name), -1)
PMFUSE_FORWARD(int, execvpe, (const char* name, char* const* words, char* const* environment),
               (name, words, environment), ready_for_exec(AT_FDCWD, name), -1)
PMFUSE_FORWARD(int, fexecve, (int fd, char* const* words, char* const* environment),
               (fd, words, environment), ready_for_exec(fd, ""), -1)
PMFUSE_FORWARD(int, execveat,
               (int directory, const char* path, char* const* words, char* const* environment,
                int flags),
               (directory, path, words, environment, flags), ready_for_exec(directory, path), -1)

#define PMFUSE_EXEC_LIST(name, call)                                                      \
  PMFUSE_REPLACE(int, name, (const char* path, const char* first, ...)) {                 \
    va_list rest;                                                                         \
    va_start(rest, first);                                                                \
    const int result = with_words(                                                        \
        first, rest, [&](char** words, [[maybe_unused]] va_list after) { return call; }); \
    va_end(rest);                                                                         \
    return result;                                                                        \
  }
PMFUSE_EXEC_LIST(execl, wrapper_execv(path, words))
PMFUSE_EXEC_LIST(execlp, wrapper_execvp(path, words))
PMFUSE_EXEC_LIST(execle, wrapper_execve(path, words, va_arg(after, char**)))

#define PMFUSE_SPAWN(name)                                                               \
  PMFUSE_FORWARD(                                                                        \
      int, name,                                                                         \
      (pid_t * child, const char* path, const posix_spawn_file_actions_t* actions,       \
       const posix_spawnattr_t* settings, char* const* words, char* const* environment), \
      (child, path, actions, settings, words, environment), ready_for_spawn(path, actions), errno)
PMFUSE_SPAWN(posix_spawn)
PMFUSE_SPAWN(posix_spawnp)
#if __GLIBC_PREREQ(2, 39)
PMFUSE_SPAWN(pidfd_spawn)
PMFUSE_SPAWN(pidfd_spawnp)
#endif
PMFUSE_FORWARD(int, system, (const char* command), (command), ready_for_exec(AT_FDCWD, ""), -1)
PMFUSE_FORWARD(FILE*, popen, (const char* command, const char* mode), (command, mode),
               ready_for_exec(AT_FDCWD, ""), nullptr)

}  // namespace pmfuse::preload
