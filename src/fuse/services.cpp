#include "fuse/services.h"

#include <thread>

#include <absl/cleanup/cleanup.h>

#include "base/log.h"
#include "base/printable.h"
#include "base/sizes.h"
#include "media/device/pool_file.h"
#include "media/device/pool_lock.h"

namespace pmfuse {
namespace {

constexpr std::chrono::seconds kReleaseWait{30};

// The kernel goes read-only only once every writer has closed. But a file's RELEASE follows its
// last dirty page, and both may still be on their way.
Outcome<> await_last_writer(Session& session, WritableFiles& files) {
  session.workers().expect_to_block();
  const auto deadline = std::chrono::steady_clock::now() + kReleaseWait;
  for (; files.count() != 0; std::this_thread::sleep_for(std::chrono::milliseconds(1))) {
    if (std::chrono::steady_clock::now() > deadline)
      return problem(EBUSY, "files are open for writing; close them, and try again");
  }
  session.workers().wait_for_forgets();
  return {};
}

// A mount that is serving can do without any of its background threads.
void warn_if_out_of_threads(absl::FunctionRef<void()> start) {
  try {
    start();
  } catch (const std::system_error&) {
    log_line(LogLevel::kWarning, out_of_threads().value().message);
  }
}

}  // namespace

Services::Services(Server& server, MappedMedium& medium, DaemonOptions options)
    : server_(server), medium_(medium), options_(std::move(options)) {
  server_.services = this;
}

void Services::note_mounted(Session& session) {
  session_ = &session;
  const std::scoped_lock lock(mutex_);
  start_for(session);
}

std::string Services::describe_medium() {
  const std::scoped_lock lock(description_mutex_);
  return description_;
}

void Services::restart_reclaim() {
  const std::scoped_lock lock(mutex_);
  warn_if_out_of_threads([&] { reclaimer_.emplace(server_.engine).start(); });
}

void Services::renew_description() {
  const std::scoped_lock lock(description_mutex_);
  description_ = medium_.describe();
}

void Services::start() {
  renew_description();
  reclaimer_.emplace(server_.engine).start();
  if (options_.cleaner) cleaner_.emplace(server_.engine).start();
  if (!attach_server_) open_attach_server();
  receiver_ = attach_server_.get();
}

// A client learns the address through the mount, so there is a session by the time these run.
AttachServer::Hooks Services::attach_hooks() {
  return {
      .on_lease_request =
          [this](LeaseRequest request) { server_.leases.submit(*session_, std::move(request)); },
      .on_departure =
          [this] {
            if (server_.reopen_grants.has_names())
              server_.helpers.start([this] { server_.reopen_grants.drop_names(*session_); });
          },
      .on_lack_of_space =
          [this] {
            server_.writable_files.give_back_all(*session_);
            server_.copy_space.give_back_all(*session_);
          }};
}

void Services::open_attach_server() {
  // A client's stores would be missing from a trace.
  if (!options_.session.serves_clients() || !options_.record_directory.empty() ||
      mount_block_of(server_.engine) == nullptr) {
    return;
  }
  Outcome<std::unique_ptr<AttachServer>> opened =
      AttachServer::open(server_.engine, medium_, attach_hooks());
  // The mount can do without.
  if (!opened) return log_line(LogLevel::kWarning, opened.error().message);
  attach_server_ = *std::move(opened);
}

// What needs the mount to exist.
void Services::start_for(const Session& session) {
  announce_mount(medium_.file().fd(), session.device_number());
  if (attach_server_ && !options_.session.read_only && attach_server_->renew_proof()) {
    attach_server_->set_mount_device(session.device_number());
    // Without this proof programs only decline to map files directly.
    if (prove_write_access(medium_.file().fd(), mount_nonce(session.device_number())))
      server_.proved_device = session.device_number();
    server_.direct_address = attach_server_->address();
  }
  if (options_.record_directory.empty()) medium_.start_prefault();  // Those mounts are brief.
}

void Services::stop() {
  server_.direct_address = 0;
  cleaner_.reset();
  reclaimer_.reset();
}

// The kernel makes the same check for its own open files.
Outcome<> Services::check_no_client_writes() const {
  if (!server_.engine.coffers().mapped_files.is_empty())
    return problem(EBUSY, "it is busy: programs have files mapped directly; end them first");
  if (!attach_server_ || !attach_server_->has_writers()) return {};
  return problem(
      EBUSY, "it is busy: direct clients have files open for writing; close them, and try again");
}

Outcome<unsigned long> Services::remount(Session& session, unsigned long flags,
                                         const std::string& list, bool only_check) {
  const std::scoped_lock lock(mutex_);
  PMFUSE_TRY(check_only_flags_change(options_, list, medium_.size_bytes()));
  const unsigned long before = options_.session.generic_flags();
  DaemonOptions wanted = options_;
  wanted.session.set_generic_flags(flags);
  if (wanted == options_) return before;
  if (!options_.record_directory.empty())
    return problem(EOPNOTSUPP, "a crash test is recording it, and needs the flags to stay");
  if (options_.session.read_only) PMFUSE_TRY(check_cache_mode(server_.engine, wanted.session));
  if (wanted.session.read_only) PMFUSE_TRY(check_no_client_writes());
  if (!only_check) PMFUSE_TRY(apply(session, wanted));
  return before;
}

Outcome<> Services::apply(Session& session, const DaemonOptions& wanted) {
  const bool read_only = wanted.session.read_only;
  if (read_only) {
    PMFUSE_TRY(await_last_writer(session, server_.writable_files));
    PMFUSE_TRY(check_no_client_writes());  // Again, since that may have taken long.
  }
  stop();
  Outcome<> changed =
      server_.engine.remount(wanted.for_engine(medium_), [&] { return medium_.reopen(read_only); });
  if (changed) {
    options_ = wanted;
    session.change_options(wanted.session);
    log(LogLevel::kInfo, "remounted {} {}", server_.pool_path,
        read_only ? "read-only" : "for reading and writing");
  }
  warn_if_out_of_threads([&] { start(); });
  warn_if_out_of_threads([&] { start_for(session); });
  return changed;
}

Outcome<Growth> Services::grow(std::optional<std::uint64_t> size_bytes) {
  const std::scoped_lock lock(mutex_);
  if (options_.session.read_only)
    return problem(EROFS, "the mount is read-only; remount it for writing, or unmount it");
  if (!options_.record_directory.empty())
    return problem(EOPNOTSUPP, "a crash test is recording it, and needs the size to stay");
  const auto require_reach = [this](std::uint64_t bytes) {
    return attach_server_ ? attach_server_->require_reach(bytes) : Outcome<>();
  };
  const absl::Cleanup settle = [&] { std::ignore = require_reach(server_.engine.size_bytes()); };
  const Growth growth =
      PMFUSE_TRY(prepare_growth(medium_, server_.engine.size_bytes(), size_bytes, require_reach));
  if (growth.new_bytes == growth.old_bytes) return growth;
  renew_description();
  PMFUSE_TRY(server_.engine.grow(growth.new_bytes));
  log(LogLevel::kInfo, "grew {} from {} to {}", server_.pool_path, format_size(growth.old_bytes),
      format_size(growth.new_bytes));
  warn_if_out_of_threads([&] { medium_.start_prefault(); });
  return growth;
}

DaemonOptions Services::options() {
  const std::scoped_lock lock(mutex_);
  return options_;
}

std::optional<pid_t> Services::hold_clients_back(std::chrono::microseconds patience) {
  AttachServer* const receiver = receiver_;
  return receiver != nullptr ? receiver->hold_clients_back(patience) : std::nullopt;
}

void Services::let_clients_go() {
  if (AttachServer* const receiver = receiver_) receiver->let_clients_go();
}

bool Services::has_clients() {
  AttachServer* const receiver = receiver_;
  return receiver != nullptr && receiver->has_clients();
}

void Services::drop_page_tables() {
  const std::scoped_lock lock(mutex_);
  medium_.drop_page_tables();
}

void Services::restart_prefault() {
  const std::scoped_lock lock(mutex_);
  warn_if_out_of_threads([&] { medium_.start_prefault(); });
}

void Services::resume(Session& session) {
  receiver_ = attach_server_.get();
  warn_if_out_of_threads([&] { start(); });
  warn_if_out_of_threads([&] { note_mounted(session); });
}

Outcome<> check_cache_mode(Volume& engine, const SessionOptions& options) {
  if (options.cache != CacheMode::kWriteback || !options.direct || options.read_only) return {};
  for (const CofferInfo& coffer : engine.admin().list_coffers()) {
    if (coffer.settings.mode != CofferMode::kDirect) continue;
    return problem(EINVAL,
                   fmt::format("cache=writeback does not go with the direct coffer {}; "
                               "leave it out, or add nodirect to do without direct access",
                               printable(engine.admin().path_of_coffer(coffer.id).value_or(""))));
  }
  return {};
}

Outcome<std::string> remount(const ControlCall& call) {
  const unsigned long flags = PMFUSE_TRY(number_in(call.arguments[1]));
  return std::to_string(PMFUSE_TRY(call.request.server().services->remount(
      call.request.session(), flags, call.arguments[2], call.arguments[0] != "apply")));
}

}  // namespace pmfuse
