#include "direct/vfs/credentials.h"

#include <fcntl.h>
#include <linux/capability.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>
#include <cstdio>
#include <cstring>

namespace pmfuse::client {
namespace {

// Every set of credentials that the process has had. The list only grows, and has no lock for a
// fork to catch held.
struct KnownCredentials {
  Credentials credentials;
  const KnownCredentials* next;
};
std::atomic<const KnownCredentials*> known_credentials{nullptr};
std::atomic<std::uint64_t> credentials_version{1};
std::atomic<std::uint64_t> umask_version{0};

constexpr const char* kStatus = "/proc/thread-self/status";

// Raw system calls, since the preload library stands in for libc's. Scans from `label` on, and
// leaves `value` alone if anything is missing.
template <class T>
bool scan_proc(const char* path, const char* label, const char* format, T& value) {
  const long fd = syscall(SYS_openat, AT_FDCWD, path, O_RDONLY | O_CLOEXEC);
  if (fd < 0) return false;
  std::array<char, 1024> text{};
  syscall(SYS_read, fd, text.data(), text.size() - 1);
  syscall(SYS_close, fd);
  const char* const found = std::strstr(text.data(), label);
  return found != nullptr && std::sscanf(found + std::strlen(label), format, &value) == 1;
}

void read_capabilities(Credentials& credentials) {
  __user_cap_header_struct header{_LINUX_CAPABILITY_VERSION_3, 0};
  std::array<__user_cap_data_struct, _LINUX_CAPABILITY_U32S_3> words{};
  syscall(SYS_capget, &header, words.data());
  credentials.capabilities = words[0].effective | std::uint64_t{words[1].effective} << 32;
  if (credentials.real_uid == 0)
    credentials.real_capabilities = words[0].permitted | std::uint64_t{words[1].permitted} << 32;
}

void read_umask(Credentials& credentials) {
  if (scan_proc(kStatus, "\nUmask:", "%o", credentials.umask)) return;
  // The only other way to read it is to change it, so other threads briefly get a strict one.
  credentials.umask = static_cast<mode_t>(syscall(SYS_umask, 077));
  syscall(SYS_umask, credentials.umask);
}

Credentials ask_kernel() {
  Credentials own{.uid = geteuid(), .gid = getegid(), .real_uid = getuid(), .real_gid = getgid()};
  own.groups.resize(std::max(getgroups(0, nullptr), 0));
  const int count = getgroups(static_cast<int>(own.groups.size()), own.groups.data());
  own.groups.resize(std::clamp(count, 0, static_cast<int>(own.groups.size())));
  std::sort(own.groups.begin(), own.groups.end());
  read_capabilities(own);

  scan_proc(kStatus, "\nUid:", "%*u %*u %*u %u", own.uid);
  scan_proc(kStatus, "\nGid:", "%*u %*u %*u %u", own.gid);
  read_umask(own);
  // A change of user or of root can put these out of reach. The last values then stand.
  if (const KnownCredentials* const last = known_credentials) {
    own.protected_hardlinks = last->credentials.protected_hardlinks;
    own.protected_symlinks = last->credentials.protected_symlinks;
    own.protected_regular = last->credentials.protected_regular;
  }
  scan_proc("/proc/sys/fs/protected_hardlinks", "", "%d", own.protected_hardlinks);
  scan_proc("/proc/sys/fs/protected_symlinks", "", "%d", own.protected_symlinks);
  scan_proc("/proc/sys/fs/protected_regular", "", "%d", own.protected_regular);
  return own;
}

// With `before`, only the umask may have changed since.
[[gnu::noinline]] const Credentials& learn_credentials(const Credentials* before) {
  const int error = errno;
  Credentials credentials = before != nullptr ? *before : ask_kernel();
  if (before != nullptr) read_umask(credentials);
  errno = error;
  for (const KnownCredentials* known = known_credentials; known != nullptr; known = known->next) {
    if (known->credentials == credentials) return known->credentials;
  }
  auto* const added = new KnownCredentials{std::move(credentials), known_credentials};
  while (!known_credentials.compare_exchange_weak(added->next, added)) continue;
  return added->credentials;
}

}  // namespace

const Credentials& Credentials::current() {
  thread_local struct {
    const Credentials* credentials;
    std::uint64_t version;
    std::uint64_t umasks;
  } cached;
  const std::uint64_t version = credentials_version.load(std::memory_order_acquire);
  const std::uint64_t umasks = umask_version.load(std::memory_order_acquire);
  if (cached.version != version || cached.umasks != umasks)
    cached = {&learn_credentials(cached.version == version ? cached.credentials : nullptr), version,
              umasks};
  return *cached.credentials;
}

bool Credentials::is_in_group(gid_t group) const {
  return group == gid || std::binary_search(groups.begin(), groups.end(), group);
}

Credentials Credentials::real() const {
  Credentials real = *this;
  real.uid = real_uid;
  real.gid = real_gid;
  real.capabilities = real_capabilities;
  return real;
}

void refresh_credentials() { credentials_version.fetch_add(1, std::memory_order_release); }
void refresh_umask() { umask_version.fetch_add(1, std::memory_order_release); }

}  // namespace pmfuse::client
