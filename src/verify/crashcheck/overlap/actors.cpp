#include "verify/crashcheck/overlap/actors.h"

#include <sys/mman.h>
#include <unistd.h>

#include <fmt/format.h>

#include "base/cpu.h"
#include "direct/client/client_engine.h"
#include "direct/daemon/shareable_coffer.h"
#include "direct/daemon/shared_inodes.h"
#include "verify/crashcheck/caller.h"
#include "verify/crashcheck/oracle/dry_run.h"
#include "volume/coffer_table.h"
#include "volume/reclaim/reclaim_thread.h"

namespace pmfuse::crashcheck {
namespace {

using Role = Stage::Role;

constexpr int kRounds = 2;  // Each shares the coffer and unshares it.
constexpr int kCallsPerClient = 5;
constexpr std::array kPaths = {"/a/x", "/a/y", "/a/z", "/b/x", "/b/y"};

CofferId coffer_in(Stage& stage) { return stage.daemon->coffer_of(kRootIno); }

// Makes calls on an engine, and logs them.
class User {
 public:
  User(Stage& stage, DryRun& guess, Engine& engine, const std::string& name)
      : stage_(stage),
        guess_(guess),
        engine_(engine),
        caller_(engine),
        name_(name),
        handle_("@" + name) {}

  // The file that is open, or 0.
  Ino file() const { return file_; }
  Action on_file(Verb verb) const { return {verb, handle_}; }
  Action open(const std::string& path) const { return {Verb::kOpen, path, handle_}; }

  // Most random calls fail at once and overlap nothing, so this prefers one that may well succeed.
  Action choose() const {
    Action action = any_action();
    for (int tries = 0; tries < 4 && !DryRun(guess_).apply(action); ++tries) action = any_action();
    return action;
  }

  Action any_action() const {
    using enum Verb;
    Rng& rng = stage_.rng;
    const std::string path = rng.pick(kPaths);
    if (rng.one_in(2)) {
      static constexpr std::array kVerbs = {kCreate, kCreate, kMkdir,  kUnlink,
                                            kRmdir,  kRename, kRename, kExchange};
      const Verb verb = rng.pick(kVerbs);
      return {verb, path, verb >= kRename ? rng.pick(kPaths) : ""};
    }
    if (file_ == 0) return open(path);
    const std::array<Action, 9> actions = {{
        {kAppend, handle_, "", {1 + rng.below(5000)}},
        {kAppend, handle_, "", {1 + rng.below(100)}},
        // Within one page, so that a kill leaves all or none of the part that is overwritten.
        {kWrite, handle_, "", {rng.below(200), 1 + rng.below(300)}},
        {kTruncate, handle_, "", {rng.below(6000)}},
        {kChmod, handle_, "", {0700 + rng.below(64)}},
        {kSetxattr, handle_, "user.a", {1 + rng.below(300)}},
        {kLink, handle_, path},
        on_file(kRead),
        on_file(kClose),
    }};
    return rng.pick(actions);
  }

  // The caller ends the call, since that of a killed client lasts until the daemon has recovered.
  LoggedCall& start(const Action& action, std::function<void()> kill = {}) {
    LoggedCall& call =
        stage_.begin_call({.who = name_, .is_clients = kill != nullptr, .action = action});
    // With a coarse clock most overwrites change no time, and so share the inode's lock.
    set_clock(static_cast<std::int64_t>(2000 + call.facts.serial / 16));
    const Role role(stage_, std::move(kill));
    stage_.scheduler.maybe_switch();
    const Result<> result = execute(call);
    caller_.forget_all();
    if (result) std::ignore = guess_.apply(action);
    call.error = result ? 0 : result.error();
    return call;
  }
  void act(const Action& action) { stage_.end_call(start(action)); }

 private:
  Result<> execute(LoggedCall& call) {
    const Action& action = call.action;
    if (action.verb == Verb::kRead) {
      const Stat stat = PMFUSE_TRY(engine_.get_attributes(file_));
      call.seen = {.mode = stat.mode, .link_count = stat.link_count, .size_bytes = stat.size_bytes};
    } else if (action.verb == Verb::kAppend) {
      // A Caller would ask for the size first, which is two calls.
      const std::string data = data_of(call.facts.serial, 0, action.numbers[0]);
      PMFUSE_TRY(engine_.append(file_, std::as_bytes(std::span(data))));
    } else {
      call.facts.new_file = PMFUSE_TRY(caller_.call(action, call.facts.serial)).new_file;
      if (action.verb == Verb::kClose) file_ = 0;
      if (action.verb != Verb::kOpen) return {};
      file_ = caller_.held().back().ino;
      call.found = caller_.held().back().generation;
    }
    return {};
  }

  Stage& stage_;
  DryRun& guess_;
  Engine& engine_;
  Caller caller_;
  const std::string name_;
  const std::string handle_;
  Ino file_ = 0;
};

// A client process, from its admission to its end. It also stands in for its socket.
class Process final : private DaemonService {
 public:
  Process(Stage& stage, std::unique_ptr<Client> record)
      : stage_(stage), record_(std::move(record)) {}

  Outcome<> attach(ClientFault fault) {
    const std::uint64_t pool_bytes = stage_.medium.size_bytes();
    SharedMemory block = PMFUSE_TRY(
        must("mapping the shared block", SharedMemory::map(Descriptor(dup(record_->block_file())),
                                                           SharedBlock::bytes_for(pool_bytes))));
    block_ = block.bytes();
    MountBlock mount = fault == ClientFault::kIgnoresHeldInodes
                           ? PMFUSE_TRY(must("making a block", MountBlock::create(pool_bytes)))
                           : mount_block_of(*stage_.daemon)->alias();
    engine_.emplace(Membership{stage_.daemon->coffers().pool_of(coffer_in(stage_)),
                               SharedBlock(std::move(block), pool_bytes), std::move(mount),
                               record_->number(), *this},
                    stage_.mount_options);
    if (fault == ClientFault::kIgnoresLocks) make_block_private();
    return {};
  }
  Engine& engine() { return *engine_; }

  bool is_alive() const override { return !is_dead_; }
  void kill() {
    is_dead_ = true;
    make_block_private();
  }
  // The daemon's part, whether the client has died or only left.
  void recover() {
    engine_.reset();
    const Role role(stage_);
    record_->recover_client();
    record_.reset();
  }

 private:
  void make_block_private() {
    const void* const mapped = mmap(block_.data(), block_.size(), PROT_READ | PROT_WRITE,
                                    MAP_PRIVATE | MAP_FIXED, record_->block_file(), 0);
    PMFUSE_CHECK(mapped == block_.data());
  }

  std::optional<std::uint32_t> grant_extent() override { return ask(&DaemonService::grant_extent); }
  void release_extent(std::uint32_t extent) override {
    ask([&](DaemonService& daemon) { daemon.release_extent(extent); });
  }
  std::uint64_t grant_generations() override { return ask(&DaemonService::grant_generations); }
  bool make_room() override { return ask(&DaemonService::make_room); }
  ExtentTable::Balance balance() override { return ask(&DaemonService::balance); }
  std::optional<SpaceManager::Usage> usage() override { return ask(&DaemonService::usage); }

  template <class Request>
  std::invoke_result_t<Request, DaemonService&> ask(const Request& request) {
    if (is_dead_) throw CallAborted{};
    const Role role(stage_);
    return std::invoke(request, static_cast<ShareableCoffer&>(stage_.daemon->coffer(kRootIno)));
  }

  Stage& stage_;
  std::unique_ptr<Client> record_;
  std::span<std::byte> block_;
  std::optional<ClientEngine> engine_;
  bool is_dead_ = false;
};

class Cast {
 public:
  explicit Cast(Stage& stage)
      : stage_(stage),
        daemon_(stage, guess_, *stage.daemon, "daemon"),
        kernel_(stage, guess_, *stage.daemon, "kernel") {}

  void play_round() {
    clients_left_ = 2 + static_cast<int>(stage_.rng.below(2));
    has_unshared_ = false;
    std::vector<std::function<void()>> tasks;
    const auto add = [&](auto task) {
      tasks.emplace_back([task, cpu = static_cast<int>(tasks.size())] {
        pretend_cpu(cpu);
        task();
      });
    };
    add([this] { be_daemon(); });
    add([this] { be_kernel(); });
    add([this] { be_keeper(); });
    for (int client = 0; client < clients_left_; ++client) {
      add([this, client] {
        stage_.note(be_client(client == 0 ? stage_.options.fault : ClientFault::kNone));
        --clients_left_;
      });
    }
    stage_.scheduler.run(tasks);
  }

  void close_files() {
    for (User* const user : {&daemon_, &kernel_}) {
      if (user->file() != 0) user->act(user->on_file(Verb::kClose));
    }
  }

 private:
  void be_daemon() {
    for (int call = 0; call < 7; ++call) {
      // The first calls leave work for the share, and the last ones meet the unshare.
      if (call >= 2) stage_.idle(8);
      while (call == 5 && clients_left_ != 0) stage_.scheduler.switch_now();
      daemon_.act(daemon_.choose());
    }
  }

  void be_kernel() {
    Rng& rng = stage_.rng;
    stage_.idle(20);
    if (kernel_.file() != 0) kernel_.act(kernel_.on_file(Verb::kClose));
    stage_.idle(20);
    const std::string path = rng.pick(kPaths);
    kernel_.act(kernel_.open(rng.one_in(2) ? path : std::string(split_path(path).first)));
    if (kernel_.file() == 0) return;
    stage_.idle(20);
    const std::shared_ptr<Sharing> sharing = grant_lease();
    // A lease that outlasts the clients has the unshare read the inode afresh.
    const bool outlasts = rng.one_in(2);
    while (outlasts && !has_unshared_) stage_.scheduler.switch_now();
    stage_.idle(40);
    if (sharing) end_lease(*sharing);
    kernel_.act(kernel_.on_file(Verb::kRead));
  }

  LoggedCall& begin_lease_call(LoggedCall::Kind kind) {
    return stage_.begin_call(
        {.who = "kernel", .kind = kind, .action = kernel_.on_file(Verb::kRead)});
  }
  std::atomic<bool>& lease_in(const Sharing& sharing) const {
    return sharing.block.entry(sharing.pool.offset_of(kernel_.file())).is_leased;
  }

  // These two take the steps of fuse/leases.cpp. Null if there is no lease to be had just now.
  std::shared_ptr<Sharing> grant_lease() {
    const Role role(stage_);
    std::shared_ptr<Sharing> sharing;
    if (const Result<CofferGuard> guard = stage_.daemon->coffers().try_guard(coffer_in(stage_)))
      sharing = static_cast<ShareableCoffer&>(**guard).sharing();
    if (!sharing || !prepare_lease(*stage_.daemon, *sharing, kernel_.file())) return nullptr;
    stage_.idle(4);
    stage_.end_call(begin_lease_call(LoggedCall::kGrantLease));
    lease_in(*sharing) = true;
    ++stage_.counts.leases;
    return sharing;
  }
  void end_lease(const Sharing& sharing) {
    const Role role(stage_);
    LoggedCall& call = begin_lease_call(LoggedCall::kEndLease);
    lease_in(sharing) = false;
    // Locking the inode waits for a change that has begun.
    if (const Result<Stat> stat = stage_.daemon->get_attributes(kernel_.file()); !stat)
      stage_.note(failed_call("stat", stat.error()));
    stage_.end_call(call);
  }

  void be_keeper() {
    ReclaimThread reclaimer(*stage_.daemon);
    for (; !has_unshared_; stage_.scheduler.switch_now()) {
      const bool is_last_try = clients_left_ == 0;
      {
        const Role role(stage_);
        reclaimer.step();
      }
      if (attached_ != 0) continue;
      const Role role(stage_);
      stage_.recording.unsharers.insert(role.thread());
      stage_.is_surely_shared = false;
      is_unsharing_ = true;
      has_unshared_ = unshare_coffer(*stage_.daemon, coffer_in(stage_), {}) && is_last_try;
      is_unsharing_ = false;
    }
  }

  Outcome<std::unique_ptr<Client>> admit() {
    const Role role(stage_);
    stage_.recording.sharers.insert(role.thread());
    while (true) {
      PMFUSE_TRY(must("sharing", share_coffer(*stage_.daemon, coffer_in(stage_))));
      stage_.scheduler.maybe_switch();
      Result<std::unique_ptr<Client>> record = Client::admit(*stage_.daemon, coffer_in(stage_));
      if (record || (record.error() != EAGAIN && record.error() != EINPROGRESS))
        return must("admitting a client", std::move(record));
      stage_.scheduler.switch_now();
    }
  }

  Outcome<> be_client(ClientFault fault) {
    for (int calls = 0; calls < kCallsPerClient;) {
      stage_.idle(3);
      Process process(stage_, PMFUSE_TRY(admit()));
      ++attached_;
      stage_.is_surely_shared = true;
      stage_.promise_ended_calls();
      const Outcome<> attached = process.attach(fault);
      LoggedCall* const killed = attached ? make_calls(process, calls) : nullptr;
      stage_.idle(10);  // Meanwhile the others may run into what a dead client holds.
      process.recover();
      if (killed != nullptr) stage_.end_call(*killed);
      // An unshare that began before this client came may still be waiting to freeze the coffer.
      if (--attached_ == 0 && is_unsharing_) stage_.is_surely_shared = false;
      PMFUSE_TRY(attached);
    }
    return {};
  }

  // Returns the call in which the client was killed, if it was.
  LoggedCall* make_calls(Process& process, int& calls) {
    User user(stage_, guess_, process.engine(), fmt::format("client{}", ++processes_));
    while (calls++ < kCallsPerClient) {
      LoggedCall& call = user.start(user.choose(), [&] { process.kill(); });
      if (!process.is_alive()) {
        call.was_killed = true;
        call.error = 0;
        return &call;
      }
      stage_.counts.sent_to_mount += call.error == kUseTheMount ? 1 : 0;
      stage_.end_call(call);
    }
    return nullptr;
  }

  Stage& stage_;
  DryRun guess_ = DryRun::after(kOverlapSetup);  // Roughly what the tree is now.
  User daemon_;
  User kernel_;
  int clients_left_ = 0;  // Those that have calls to make in this round.
  int attached_ = 0;
  int processes_ = 0;
  bool is_unsharing_ = false;
  bool has_unshared_ = false;
};

}  // namespace

Outcome<Tree> perform(Stage& stage) {
  const Role role(stage);
  stage.daemon = PMFUSE_TRY(mount(stage.medium, stage.mount_options, /*admits_clients=*/true));
  Cast cast(stage);
  for (int round = 0; round < kRounds; ++round) cast.play_round();
  cast.close_files();
  Outcome<Tree> tree = observe(*stage.daemon);
  stage.note(unmount(std::move(stage.daemon)));
  stage.promise_ended_calls();
  PMFUSE_TRY(stage.outcome);
  return tree;
}

}  // namespace pmfuse::crashcheck
