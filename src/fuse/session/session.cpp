#include "fuse/session/session.h"

#include <fcntl.h>
#include <linux/fuse.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/mount.h>
#include <sys/signalfd.h>

#include <algorithm>
#include <climits>
#include <csignal>
#include <cstdio>
#include <cstring>

#include "base/check.h"
#include "base/log.h"
#include "fuse/session/mount_point.h"
#include "fuse/session/observer.h"
#include "fuse/session/preflight.h"
#include "media/device/pool_mounts.h"

namespace pmfuse {
namespace {

// Readahead and writeback requests in flight. The default of 12 would leave workers idle.
constexpr unsigned kBackgroundRequestsMax = 1024;
constexpr int kUnmountAttempts = 5;
constexpr auto kUnmountPause = std::chrono::milliseconds(20);

sigset_t stop_signals() {
  sigset_t signals;
  sigemptyset(&signals);
  for (const int number : {SIGTERM, SIGINT, SIGHUP}) sigaddset(&signals, number);
  return signals;
}

// Closes `device`, and leaves at its number a broken pipe. That polls as POLLERR, which is how
// libfuse knows a connection that has ended.
bool replace_with_broken_pipe(int device) {
  int ends[2];
  if (pipe2(ends, O_CLOEXEC) != 0) return false;
  close(ends[0]);
  const Descriptor broken(ends[1]);
  return dup3(broken.get(), device, O_CLOEXEC) >= 0;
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
  // Only a writeback cache needs this. But a remount starts from what the mount table shows.
  if (options.sync) add("sync");
  if (!options.no_suid) add("suid");
  if (!options.no_devices) add("dev");
  if (options.no_exec) add("noexec");
  if (options.no_symlink_follow && libfuse_knows_nosymfollow()) add("nosymfollow");
  for (const std::string& option : options.for_libfuse) add(option);
  return list;
}

constexpr fuse_custom_io kAmendingIo = {
    .writev =
        [](int device, iovec* reply, int count, void* /*session*/) {
          const bool is_notification =
              static_cast<const fuse_out_header*>(reply[0].iov_base)->unique == 0;
          if (!is_notification) Workers::before_reply();
          amend_reply({reply, static_cast<std::size_t>(count)});
          if (request_observer != nullptr) request_observer->on_reply({reply, reply + count});
          return writev(device, reply, count);
        },
    .read = [](int device, void* to, std::size_t bytes,
               void* /*session*/) { return read(device, to, bytes); }};

}  // namespace

void block_stop_signals() {
  const sigset_t signals = stop_signals();
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  std::signal(SIGPIPE, SIG_IGN);  // Whoever reads the log may go away first.
  std::signal(SIGXFSZ, SIG_IGN);  // 'ulimit -f' applies to files in memory too.
}

Session::Session(std::string mount_point, SessionOptions options, void* server,
                 Workers::Hooks hooks)
    : mount_point_(std::move(mount_point)),
      option_versions_{std::move(options)},
      options_(&option_versions_.back()),
      server_(server),
      workers_(this->options().threads, this->options().busy_poll, std::move(hooks)) {
  const sigset_t signals = stop_signals();
  arrivals_ = Descriptor(signalfd(-1, &signals, SFD_CLOEXEC | SFD_NONBLOCK));
  if (!arrivals_) throw std::system_error(errno, std::generic_category(), "cannot make a signalfd");
  wakeups_ = Descriptor(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
  if (!wakeups_) throw std::system_error(errno, std::generic_category(), "cannot make an eventfd");
}

Outcome<std::unique_ptr<Session>> Session::mount(const std::string& source,
                                                 const std::string& mount_point,
                                                 const SessionOptions& options,
                                                 fuse_lowlevel_ops handlers, void* server,
                                                 Workers::Hooks hooks) {
  std::unique_ptr<Session> session(new Session(mount_point, options, server, std::move(hooks)));
  session->add_own_handlers(handlers);
  PMFUSE_TRY(session->connect(source, handlers));
  PMFUSE_TRY(session->add_missing_flags());
  PMFUSE_TRY(session->receive_init());
  PMFUSE_TRY(session->answer_init());
  if (session->device_number_ && kernel_only_queues_writeback())
    session->pin_.start(mount_point, *session->device_number_);
  session->start_guard();
  session->workers_.start(session->session_);
  return session;
}

// libfuse serves nothing until it has answered INIT. The kernel ignores the second answer.
std::unique_ptr<Session> Session::take_over(KernelConnection connection,
                                            const std::string& mount_point,
                                            const SessionOptions& options,
                                            fuse_lowlevel_ops handlers, void* server,
                                            Workers::Hooks hooks) {
  std::unique_ptr<Session> session(new Session(mount_point, options, server, std::move(hooks)));
  session->add_own_handlers(handlers);
  session->device_number_ = connection.device_number;
  session->init_request_ = std::move(connection.init_request);
  const Outcome<> ready = session->make_libfuse_session("pmfuse", handlers).and_then([&] {
    PMFUSE_CHECK(
        fuse_session_custom_io(session->session_, &kAmendingIo, connection.device.release()) == 0);
    return session->answer_init();
  });
  if (!ready) throw std::runtime_error(ready.error().message);
  set_agreed_features(connection.added_features);
  session->workers_.start(session->session_);
  return session;
}

KernelConnection Session::connection() const {
  Descriptor device(fcntl(fuse_session_fd(session_), F_DUPFD_CLOEXEC, 0));
  if (!device) throw std::system_error(errno, std::generic_category(), "cannot copy a descriptor");
  return {std::move(device), device_number_, init_request_, agreed_features()};
}

void Session::start_guard() {
  if (device_number_) abort_guard_.emplace(*device_number_, fuse_session_fd(session_));
}

void Session::dismiss_guard() {
  if (abort_guard_) abort_guard_->dismiss();
  abort_guard_.reset();
}

Session::~Session() {
  if (session_ == nullptr) return;
  if (!has_tried_unmount_ && !workers_.has_ended()) unmount();
  is_closing_ = true;
  { const std::scoped_lock outlast(kernel_waits_); }
  workers_.finish();
  fuse_session_exit(session_);
  // Only fuse_session_unmount frees libfuse's copy of the mount point. On a live connection it
  // would also detach whatever is mounted there: our busy mount, or somebody else's later one.
  if (workers_.has_ended() || replace_with_broken_pipe(fuse_session_fd(session_)))
    fuse_session_unmount(session_);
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
  // fusermount3 takes a mount for dead only if its root will not open.
  const bool has_auto_unmount = std::ranges::count(options().for_libfuse, "auto_unmount") != 0;
  if (!options().strict_atime && !has_auto_unmount) handlers.opendir = never_ask_again;
}

void Session::negotiate(fuse_conn_info& connection) const {
  unsigned wanted = FUSE_CAP_POSIX_ACL | FUSE_CAP_DONT_MASK | FUSE_CAP_EXPORT_SUPPORT;
  if (!options().strict_atime) wanted |= FUSE_CAP_CACHE_SYMLINKS;
  if (options().cache == CacheMode::kWriteback) wanted |= FUSE_CAP_WRITEBACK_CACHE;
  // In the other modes only a file that is mapped directly has such opens, and must not be cached.
  if (options().cache == CacheMode::kNone) ask_to_map_uncached_opens();
  // O_TRUNC comes as a SETATTR, which says who may keep set-id bits. A new mtime is the mount's own
  // doing, and no reason to drop pages. Splicing saves no copy.
  // With ASYNC_DIO the kernel would send the pieces of an O_DIRECT write in no order, turn a short
  // one into EIO, and complete synchronous AIO with no FSYNC.
  const unsigned unwanted = FUSE_CAP_ATOMIC_O_TRUNC | FUSE_CAP_AUTO_INVAL_DATA |
                            FUSE_CAP_ASYNC_DIO | FUSE_CAP_HANDLE_KILLPRIV | FUSE_CAP_SPLICE_READ;
  connection.want = (connection.want | (wanted & connection.capable)) & ~unwanted;
  connection.max_write = std::min(connection.max_write, kWriteBytesMax);
  connection.max_background = kBackgroundRequestsMax;
  connection.time_gran = 1;
}

Outcome<> Session::make_libfuse_session(const std::string& source,
                                        const fuse_lowlevel_ops& handlers) {
  fuse_set_log_func(log_for_libfuse);
  std::string program = "pmfuse";
  std::string list = libfuse_options(source, options());
  char* words[] = {program.data(), list.data(), nullptr};
  fuse_args arguments = FUSE_ARGS_INIT(2, words);
  session_ = fuse_session_new(&arguments, &handlers, sizeof handlers, this);
  fuse_opt_free_args(&arguments);
  if (session_ == nullptr) return problem(EINVAL, "libfuse refused the options, as it says above");
  return {};
}

Outcome<> Session::connect(const std::string& source, const fuse_lowlevel_ops& handlers) {
  PMFUSE_TRY(make_libfuse_session(source, handlers));
  if (fuse_session_mount(session_, mount_point_.c_str()) != 0) {
    return problem(EPERM, fmt::format("cannot mount on {}, for the reason above", mount_point_));
  }
  device_number_ = device_number_at(mount_point_);
  PMFUSE_CHECK(fuse_session_custom_io(session_, &kAmendingIo, fuse_session_fd(session_)) == 0);
  return {};
}

// libfuse cannot pass these on. No request is served yet, so nobody has followed a link. The daemon
// sets access times itself, and tells the kernel only so that the mount table shows the truth.
Outcome<> Session::add_missing_flags() {
  const unsigned long flags = options().generic_flags();
  const bool needs_nosymfollow = options().no_symlink_follow && !libfuse_knows_nosymfollow();
  if (!needs_nosymfollow && (flags & (MS_NODIRATIME | MS_STRICTATIME)) == 0) return {};
  if (::mount(nullptr, mount_point_.c_str(), nullptr, MS_REMOUNT | MS_BIND | flags, nullptr) == 0 ||
      !needs_nosymfollow) {
    return {};
  }
  return problem(errno, fmt::format("cannot set nosymfollow on {}: {}; leave it out", mount_point_,
                                    std::strerror(errno)));
}

// INIT is always the first request, and the kernel holds back all others until it is answered.
Outcome<> Session::receive_init() {
  fuse_buf request{};
  const int bytes = fuse_session_receive_buf(session_, &request);
  if (bytes > 0) init_request_.assign(static_cast<const char*>(request.mem), bytes);
  std::free(request.mem);
  if (bytes > 0) return {};
  return problem(EPROTO, "the kernel has not begun its protocol");
}

Outcome<> Session::answer_init() {
  std::string bytes = init_request_;
  const fuse_buf request{.size = bytes.size(), .mem = bytes.data()};
  current_request = static_cast<const fuse_in_header*>(request.mem);
  fuse_session_process_buf(session_, &request);
  current_request = nullptr;
  if (fuse_session_exited(session_) == 0) return {};
  return problem(EPROTO, "the kernel and libfuse could not agree on a protocol");
}

std::optional<int> Session::wait() {
  pollfd events[] = {{arrivals_.get(), POLLIN},
                     {workers_.ended_fd(), POLLIN},
                     {pin_.mount_table_fd(), POLLPRI},
                     {wakeups_.get(), POLLIN}};
  while (events[0].revents == 0 && events[1].revents == 0) {
    if (eventfd_t count = 0; events[3].revents != 0 && eventfd_read(wakeups_.get(), &count) == 0)
      return kWoken;
    if (poll(events, std::size(events), -1) > 0 && events[2].revents != 0) pin_.check_mount_table();
  }
  signalfd_siginfo arrival{};
  if (events[1].revents != 0 || read(arrivals_.get(), &arrival, sizeof arrival) <= 0) {
    return std::nullopt;
  }
  return arrival.ssi_signo;
}

void Session::wake() const { eventfd_write(wakeups_.get(), 1); }

bool Session::is_at_mount_point() const {
  return device_number_ && device_number_at(mount_point_) == device_number_;
}

bool Session::unmount() {
  has_tried_unmount_ = true;
  pin_.stop();
  // A call that is only passing through makes the mount busy too.
  for (int attempt = 0; attempt < kUnmountAttempts && is_at_mount_point(); ++attempt) {
    if (attempt != 0) std::this_thread::sleep_for(kUnmountPause);
    try_unmount(mount_point_, /*is_lazy=*/false);
  }
  return !is_at_mount_point();
}

void Session::set_open_flags(fuse_file_info& file) const {
  file.direct_io = options().cache == CacheMode::kNone;
  file.keep_cache = keeps_pages();
}

void Session::set_opendir_flags(fuse_file_info& directory) const {
  directory.cache_readdir = directory.keep_cache = !options().strict_atime;
}

void Session::expire_attributes(fuse_ino_t ino) const {
  fuse_lowlevel_notify_inval_inode(session_, ino, -1, 0);
}

void Session::expire_listing(fuse_ino_t directory) const {
  fuse_lowlevel_notify_inval_inode(session_, directory, 0, 0);
}

void Session::store_pages(fuse_ino_t ino, std::span<const iovec> from_start) const {
  notify_store(fuse_session_fd(session_), ino, from_start);
}

void Session::prune(std::span<const std::uint64_t> inodes) const {
  notify_prune(fuse_session_fd(session_), inodes);
}

void Session::drop_pages(fuse_ino_t ino, off_t offset, off_t bytes) {
  if (is_closing_) return;
  Workers::note_wait();
  const std::shared_lock lock(kernel_waits_);
  page_drops_.begin(ino);
  const bool is_known =
      !is_closing_ && fuse_lowlevel_notify_inval_inode(session_, ino, offset, bytes) != -ENOENT;
  page_drops_.end(ino);
  if (!is_known) page_drops_.forget(ino);  // No FORGET will come.
}

void Session::write_back(fuse_ino_t ino, std::uint64_t begin, std::uint64_t end) {
  if (begin >= end) return;
  workers_.expect_to_block();
  drop_pages(ino, static_cast<off_t>(begin), static_cast<off_t>(end - begin));
  if (kernel_only_queues_writeback())
    workers_.wait_for_writeback([&](fuse_ino_t written) { return written == ino; });
}

void Session::write_back_in_place(fuse_ino_t ino) {
  workers_.expect_to_block();
  write_back_all(open_root(), [&](fuse_ino_t written) { return written == ino; });
}

// The daemon calls syncfs as any program would. Unlike fsync it needs no path to the file, and
// takes none of the locks that the kernel holds during a rename. If the mount has been moved or
// covered, only sync reaches it. The error of either may be another file's.
void Session::write_back_all(const Descriptor& root, Workers::InodeFilter is_wanted) {
  workers_.expect_to_block();
  const std::shared_lock lock(kernel_waits_);
  if (is_closing_) return;
  if (root) {
    syncfs(root.get());
  } else {
    sync();
  }
  workers_.wait_for_writeback(is_wanted);
}

Descriptor Session::open_root() const {
  if (is_closing_ || !is_at_mount_point()) return Descriptor();
  return Descriptor(open(mount_point_.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
}

// The only way to tell the kernel a size unasked is to store into its cache.
void Session::raise_size(fuse_ino_t ino, std::uint64_t size_bytes, std::byte last_byte) {
  const auto last = static_cast<off_t>(size_bytes - 1);
  fuse_bufvec data = FUSE_BUFVEC_INIT(1);
  data.buf[0].mem = &last_byte;
  {
    const std::shared_lock lock(kernel_waits_);
    if (!is_closing_) fuse_lowlevel_notify_store(session_, ino, last, &data, {});
  }
  drop_pages(ino, last, 1);  // A write may have overtaken the byte.
}

void Session::drop_name(fuse_ino_t directory, const std::string& name) {
  if (is_closing_) return;
  const std::shared_lock lock(kernel_waits_);
  if (!is_closing_) fuse_lowlevel_notify_inval_entry(session_, directory, name.data(), name.size());
}

void Session::expire_name(fuse_ino_t directory, const std::string& name) {
  if (is_closing_) return;
  const std::shared_lock lock(kernel_waits_);
  if (!is_closing_) notify_expire_entry(fuse_session_fd(session_), directory, name);
}

// The kernel takes the directory's lock before it finds that no file can have such a name.
void Session::await_directory(fuse_ino_t directory) {
  expire_name(directory, std::string(NAME_MAX + 1, '.'));
}

}  // namespace pmfuse
