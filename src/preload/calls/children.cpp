// fork, exec and spawn. Another process can share an offset only through the kernel, so whatever it
// will inherit is converted first. A child of fork starts with no coffer, and attaches for itself.

#include <alloca.h>
#include <sched.h>
#include <spawn.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cstdarg>
#include <cstdio>
#include <mutex>

#include "preload/calls/calls.h"
#include "preload/convert.h"
#include "preload/direct_coffer.h"
#include "preload/file_locks.h"
#include "preload/heap.h"
#include "preload/route.h"

namespace pmfuse::preload {
namespace {

// Holds every lock of ours from before a fork until after it, so that the child finds them free.
struct Fork {
  Fork() {
    // Under the same hold as the fork, or another thread could open a file in between.
    for_each_direct([](int fd, Description& description) {
      std::ignore = convert_locked(fd, description, Cause::kFork);
    });
    attachments_lock.lock();
    heap_lock.lock();
  }
  ~Fork() noexcept(false) {
    heap_lock.unlock();
    attachments_lock.unlock();
  }

  const Undisturbed undisturbed;
  const std::scoped_lock<Lock> atlas{atlas_lock};
  const std::scoped_lock<Lock> table{table_lock};
};

// Raw room, since a thread_local with a destructor allocates.
alignas(Fork) constinit thread_local std::array<std::byte, sizeof(Fork)> room_for_fork{};
constinit thread_local Fork* running_fork = nullptr;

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
  if (actions != nullptr) convert_all(Cause::kExec);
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
  if (is_in_program()) running_fork = new (room_for_fork.data()) Fork;
}

void after_fork_in_parent() {
  const int saved_errno = errno;
  if (running_fork != nullptr) std::exchange(running_fork, nullptr)->~Fork();
  errno = saved_errno;
}

void after_fork_in_child() {
  if (running_fork == nullptr) return;
  heap_lock.unlock();
  forget_atlas();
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
// The child borrows the stack, so vfork cannot return through a frame of ours. The return address
// waits in a register, which each process has for itself.
extern "C" [[gnu::used]] Whereabouts pmfuse_before_vfork() {
  const int saved_errno = errno;
  convert_all(Cause::kFork);
  errno = saved_errno;
  const Whereabouts before = this_thread.whereabouts;
  this_thread.whereabouts = Whereabouts::kVforkChild;
  return before;
}

extern "C" [[gnu::used]] pid_t pmfuse_after_vfork(long result, Whereabouts before) {
  this_thread.whereabouts = before;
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

// It can share memory and descriptors in any combination.
PMFUSE_INTERPOSE(int, clone, (int (*body)(void*), void* stack, int flags, void* argument, ...)) {
  va_list rest;
  va_start(rest, argument);
  auto* const parent_tid = va_arg(rest, pid_t*);
  void* const storage = va_arg(rest, void*);
  auto* const child_tid = va_arg(rest, pid_t*);
  va_end(rest);
  withdraw(Cause::kFork);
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
PMFUSE_EXEC_LIST(execl, stand_in_execv(path, words))
PMFUSE_EXEC_LIST(execlp, stand_in_execvp(path, words))
PMFUSE_EXEC_LIST(execle, stand_in_execve(path, words, va_arg(after, char**)))

#define PMFUSE_SPAWN(name)                                                               \
  PMFUSE_FORWARD(                                                                        \
      int, name,                                                                         \
      (pid_t * child, const char* path, const posix_spawn_file_actions_t* actions,       \
       const posix_spawnattr_t* settings, char* const* words, char* const* environment), \
      (child, path, actions, settings, words, environment), ready_for_spawn(path, actions), errno)
PMFUSE_SPAWN(posix_spawn)
PMFUSE_SPAWN(posix_spawnp)
PMFUSE_FORWARD(int, system, (const char* command), (command), ready_for_exec(AT_FDCWD, ""), -1)
PMFUSE_FORWARD(FILE*, popen, (const char* command, const char* mode), (command, mode),
               ready_for_exec(AT_FDCWD, ""), nullptr)

}  // namespace pmfuse::preload
