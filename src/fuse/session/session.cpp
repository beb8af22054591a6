#include "fuse/session/session.h"

#include <poll.h>
#include <sys/signalfd.h>
#include <sys/sysmacros.h>

#include <csignal>
#include <cstdio>
#include <cstring>

#include "base/check.h"
#include "base/log.h"

namespace pmfuse {
namespace {

// Readahead and writeback requests in flight. The default of 12 would leave workers idle.
constexpr unsigned kBackgroundRequestsMax = 1024;

sigset_t stop_signals() {
  sigset_t signals;
  sigemptyset(&signals);
  for (const int number : {SIGTERM, SIGINT, SIGHUP}) sigaddset(&signals, number);
  return signals;
}

// Sends the file system no request, so it works whether or not anyone is serving it.
std::optional<dev_t> device_number_at(const std::string& path) {
  struct statx status {};
  if (statx(AT_FDCWD, path.c_str(), AT_STATX_DONT_SYNC, 0, &status) != 0) return std::nullopt;
  return makedev(status.stx_dev_major, status.stx_dev_minor);
}

void log_for_libfuse(fuse_log_level level, const char* format, va_list arguments) {
  char line[1024];
  std::vsnprintf(line, sizeof line, format, arguments);
  log_line(level <= FUSE_LOG_ERR ? LogLevel::kError : LogLevel::kInfo,
           {line, std::strcspn(line, "\n")});
}

std::string libfuse_options(const std::string& source, const SessionOptions& options) {
  std::string list = "-odefault_permissions,subtype=pmfuse";
  const auto add = [&](std::string_view option) {
    list += ',';
    for (const char letter : option) {
      if (letter == ',' || letter == '\\') list += '\\';
      list += letter;
    }
  };
  add("fsname=" + source);
  if (options.read_only) add("ro");
  if (options.no_atime) add("noatime");
  if (options.allow_other) add("allow_other");
  if (options.io_uring) add("io_uring");
  // In the other modes a write is durable once it is answered, and an FSYNC would add nothing.
  if (options.sync && options.cache == CacheMode::kWriteback) add("sync");
  for (const std::string& option : options.for_libfuse) add(option);
  return list;
}

constexpr fuse_custom_io kAmendingIo = {
    .writev =
        [](int device, iovec* reply, int count, void* /*session*/) {
          amend_reply({reply, static_cast<std::size_t>(count)});
          return writev(device, reply, count);
        },
    .read = [](int device, void* to, std::size_t bytes,
               void* /*session*/) { return read(device, to, bytes); }};

}  // namespace

void block_stop_signals() {
  const sigset_t signals = stop_signals();
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  std::signal(SIGPIPE, SIG_IGN);  // Whoever reads the log may go away first.
}

Session::Session(std::string mount_point, SessionOptions options, void* server)
    : mount_point_(std::move(mount_point)),
      options_(std::move(options)),
      server_(server),
      workers_(options_.threads, options_.busy_poll) {}

Outcome<std::unique_ptr<Session>> Session::mount(const std::string& source,
                                                 const std::string& mount_point,
                                                 const SessionOptions& options,
                                                 fuse_lowlevel_ops handlers, void* server) {
  std::unique_ptr<Session> session(new Session(mount_point, options, server));
  session->add_own_handlers(handlers);
  PMFUSE_TRY(session->connect(source, handlers));
  PMFUSE_TRY(session->answer_init());
  session->workers_.start(session->session_);
  return session;
}

Session::~Session() {
  if (session_ == nullptr) return;
  is_closing_ = true;
  { const std::scoped_lock outlast(kernel_waits_); }
  workers_.finish();
  fuse_session_exit(session_);
  // Now that the session has exited, all that libfuse's loop does is to stop the rings' threads.
  if (options_.io_uring) fuse_session_loop(session_);
  if (is_at_mount_point()) fuse_session_unmount(session_);
  fuse_session_destroy(session_);
}

void Session::add_own_handlers(fuse_lowlevel_ops& handlers) const {
  handlers.init = [](void* session, fuse_conn_info* connection) {
    static_cast<Session*>(session)->negotiate(*connection);
  };
  if (handlers.open == nullptr) {
    handlers.open = [](fuse_req_t request, fuse_ino_t /*ino*/, fuse_file_info* file) {
      of(request).set_open_flags(*file);
      fuse_reply_open(request, file);
    };
  }
  if (handlers.opendir == nullptr) {
    handlers.opendir = [](fuse_req_t request, fuse_ino_t /*ino*/, fuse_file_info* directory) {
      of(request).set_opendir_flags(*directory);
      fuse_reply_open(request, directory);
    };
  }
  // The kernel takes ENOSYS to mean "always yes, and keep the cache".
  const auto never_ask_again = [](fuse_req_t request, fuse_ino_t, fuse_file_info*) {
    fuse_reply_err(request, ENOSYS);
  };
  if (!hears_of_opens()) {
    handlers.open = never_ask_again;
    handlers.create = nullptr;
  }
  if (!options_.strict_atime && !options_.serves_direct_coffers()) {
    handlers.opendir = never_ask_again;
  }
}

void Session::negotiate(fuse_conn_info& connection) const {
  unsigned wanted = FUSE_CAP_POSIX_ACL | FUSE_CAP_DONT_MASK | FUSE_CAP_EXPORT_SUPPORT;
  // Safe in direct coffers too: a symlink never changes, and the kernel's reference keeps its
  // number.
  if (!options_.strict_atime) wanted |= FUSE_CAP_CACHE_SYMLINKS;
  if (options_.cache == CacheMode::kWriteback) wanted |= FUSE_CAP_WRITEBACK_CACHE;
  // O_TRUNC must come as a SETATTR, since there may be no OPEN. A new mtime is the mount's own
  // doing, and no reason to drop pages. Splicing saves no copy.
  const unsigned unwanted = FUSE_CAP_ATOMIC_O_TRUNC | FUSE_CAP_AUTO_INVAL_DATA |
                            FUSE_CAP_HANDLE_KILLPRIV | FUSE_CAP_SPLICE_READ;
  connection.want = (connection.want | (wanted & connection.capable)) & ~unwanted;
  connection.max_write = std::min(connection.max_write, kWriteBytesMax);
  connection.max_background = kBackgroundRequestsMax;
  connection.time_gran = 1;
}

Outcome<> Session::connect(const std::string& source, const fuse_lowlevel_ops& handlers) {
  fuse_set_log_func(log_for_libfuse);
  std::string program = "pmfuse";
  std::string list = libfuse_options(source, options_);
  char* words[] = {program.data(), list.data(), nullptr};
  fuse_args arguments = FUSE_ARGS_INIT(2, words);
  session_ = fuse_session_new(&arguments, &handlers, sizeof handlers, this);
  fuse_opt_free_args(&arguments);
  if (session_ == nullptr) return problem(EINVAL, "libfuse refused the options, as it says above");
  if (fuse_session_mount(session_, mount_point_.c_str()) != 0) {
    return problem(EPERM, fmt::format("cannot mount on {}, for the reason above", mount_point_));
  }
  device_number_ = device_number_at(mount_point_);
  PMFUSE_CHECK(fuse_session_custom_io(session_, &kAmendingIo, fuse_session_fd(session_)) == 0);
  return {};
}

// INIT is always the first request, and the kernel holds back all others until it is answered.
Outcome<> Session::answer_init() {
  fuse_buf request{};
  const bool received = fuse_session_receive_buf(session_, &request) > 0;
  if (received) {
    current_request = static_cast<const fuse_in_header*>(request.mem);
    fuse_session_process_buf(session_, &request);
    current_request = nullptr;
  }
  std::free(request.mem);
  if (received && fuse_session_exited(session_) == 0) return {};
  return problem(EPROTO, "the kernel and libfuse could not agree on a protocol");
}

std::optional<int> Session::wait() {
  const sigset_t signals = stop_signals();
  const Descriptor arrivals(signalfd(-1, &signals, SFD_CLOEXEC | SFD_NONBLOCK));
  PMFUSE_CHECK(arrivals);
  pollfd events[] = {{arrivals.get(), POLLIN}, {workers_.ended_fd(), POLLIN}};
  while (poll(events, std::size(events), -1) <= 0) {
  }
  signalfd_siginfo arrival{};
  if (events[1].revents != 0 || read(arrivals.get(), &arrival, sizeof arrival) <= 0) {
    return std::nullopt;
  }
  return arrival.ssi_signo;
}

bool Session::is_at_mount_point() const {
  return device_number_ && device_number_at(mount_point_) == device_number_;
}

void Session::set_open_flags(fuse_file_info& file) const {
  file.direct_io = options_.cache == CacheMode::kNone;
  file.keep_cache = keeps_pages();
}

void Session::set_opendir_flags(fuse_file_info& directory) const {
  directory.cache_readdir = directory.keep_cache = !options_.strict_atime;
}

void Session::expire_attributes(fuse_ino_t ino) const {
  fuse_lowlevel_notify_inval_inode(session_, ino, -1, 0);
}

void Session::expire_listing(fuse_ino_t directory) const {
  fuse_lowlevel_notify_inval_inode(session_, directory, 0, 0);
}

void Session::prune(std::span<const std::uint64_t> inodes) const {
  notify_prune(fuse_session_fd(session_), inodes);
}

void Session::drop_pages(fuse_ino_t ino, off_t offset, off_t bytes) {
  if (is_closing_) return;
  const std::shared_lock lock(kernel_waits_);
  if (!is_closing_) fuse_lowlevel_notify_inval_inode(session_, ino, offset, bytes);
}

void Session::drop_name(fuse_ino_t directory, const std::string& name) {
  if (is_closing_) return;
  const std::shared_lock lock(kernel_waits_);
  if (!is_closing_) fuse_lowlevel_notify_inval_entry(session_, directory, name.data(), name.size());
}

}  // namespace pmfuse
