#include "fuse/session/workers.h"

#include <linux/fuse.h>
#include <poll.h>
#include <sched.h>
#include <sys/eventfd.h>

#include <algorithm>
#include <cstring>
#include <memory>
#include <optional>

#include "base/check.h"
#include "base/cpu.h"
#include "base/log.h"
#include "base/memory.h"
#include "base/pause.h"
#include "fuse/session/interrupts.h"
#include "fuse/session/observer.h"

namespace pmfuse {
namespace {

constexpr auto kWatchdogTick = std::chrono::milliseconds(1);
// Longer than a caller takes between two calls of one job.
constexpr auto kPause = std::chrono::microseconds(50);
constexpr auto kForgetWaitMax = std::chrono::milliseconds(200);
constexpr auto kWaitStep = std::chrono::microseconds(50);
// A shorter stall may only mean that the machine is busy.
constexpr unsigned kTicksBeforeSpares = 4;
constexpr unsigned kWorkersMax = 4096;
// More than the kernel can have queued at once.
constexpr unsigned kQueuedRequestsMax = 2 * kWorkersMax;
constexpr unsigned kFailedPollsMax = 6;
constexpr unsigned kPollsSkippedInACrowd = 4;

thread_local std::atomic<std::uint64_t>* own_phase = nullptr;
thread_local bool has_waited = false;  // In the request that this worker is serving.

unsigned usable_cpus() {
  cpu_set_t allowed;
  return sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed) : cpu_count();
}

// For a counter that only one thread changes.
void bump(std::atomic<std::uint64_t>& counter) {
  counter.store(counter.load(std::memory_order_relaxed) + 1, std::memory_order_release);
}

void make_even(std::atomic<std::uint64_t>& phase) {
  if (phase.load(std::memory_order_relaxed) % 2 == 1) bump(phase);
}

// The kernel's locks on pages, or its queue of dirty ones, wait for the reply to these.
bool holds_up_pages(std::uint32_t opcode) {
  return opcode == FUSE_READ || opcode == FUSE_WRITE || opcode == FUSE_SETATTR ||
         opcode == FUSE_RELEASE;
}

}  // namespace

void Workers::note_wait() { has_waited = true; }

void Workers::before_reply() {
  if (!std::exchange(has_waited, false) || current_request == nullptr) return;
  if (!holds_up_pages(current_request->opcode)) linger_for_pause();
}

// Room for one request, placed so that the data of a WRITE starts on a page.
struct Workers::Inbox {
  static constexpr std::size_t kPage = 4096;
  static constexpr std::size_t kStart = kPage - sizeof(fuse_in_header) - sizeof(fuse_write_in);

  std::byte* start() { return room + kStart; }

  alignas(kPage) std::byte room[kPage + kWriteBytesMax + kPage];
  std::size_t bytes;
  std::optional<ActiveWork> work;  // From before a request is read until it has been served.
};

Workers::Workers(unsigned threads, std::chrono::microseconds busy_poll, Hooks hooks)
    : cpus_(usable_cpus()),
      regulars_(threads != 0 ? threads : std::clamp(cpus_, 4U, 16U)),
      // On one CPU, polling only keeps the caller from running.
      busy_poll_(cpus_ > 1 ? busy_poll : std::chrono::microseconds(0)),
      hooks_(std::move(hooks)),
      ended_(eventfd(0, EFD_CLOEXEC)) {
  if (!ended_) throw std::system_error(errno, std::generic_category(), "cannot make an eventfd");
  workers_.resize(kWorkersMax);
}

void Workers::start(fuse_session* session) {
  session_ = session;
  device_ = fuse_session_fd(session);
  PMFUSE_CHECK(fcntl(device_, F_SETFL, O_NONBLOCK) == 0);
  hire(regulars_);
  watchdog_ = std::thread([this] { watch(); });
}

// Throws std::bad_alloc or std::system_error.
void Workers::hire(unsigned count) {
  const MayFail may_fail;
  for (; count > 0 && hired_ < kWorkersMax; --count) {
    Worker& worker = *(workers_[hired_] = std::make_unique<Worker>());
    // Left uninitialised, so that it takes memory only as far as requests reach.
    std::unique_ptr<Inbox> inbox(new Inbox);
    const std::scoped_lock lock(parking_mutex_);
    // It must be counted before it takes a request, or a waiter could miss it.
    worker.thread = std::thread([this, &worker, own = std::move(inbox)] {
      { const std::scoped_lock counted(parking_mutex_); }
      work(worker, *own);
    });
    ++awake_;
    ++hired_;
  }
}

void Workers::finish() {
  if (session_ == nullptr) return;
  stop();
  if (watchdog_.joinable()) watchdog_.join();
  for (const auto& worker : all()) worker->thread.join();
}

void Workers::stop() {
  {
    const std::scoped_lock lock(parking_mutex_);
    stopping_ = true;
  }
  parking_.notify_all();
  activity_.notify_all();
  eventfd_write(ended_.get(), 1);
}

void Workers::work(Worker& worker, Inbox& inbox) {
  pthread_setname_np(pthread_self(), "pmfuse-worker");
  own_phase = &worker.phase;
  while (!stopping_) {
    if (try_receive(worker, inbox)) {
      // This one was already waiting. A lone caller often has its next request ready, which a
      // second worker would not speed up.
      const bool is_crowded = has_new_caller(*current_request) || moves_bulk_data(*current_request);
      if (is_crowded && !has_listener_ && awake_ < cpus_ + stuck_) recruit();
      serve(worker, inbox);
    } else if (!has_listener_.exchange(true)) {
      worker.is_listener = true;
      const bool received = listen(worker, inbox);
      if (!std::exchange(worker.is_listener, false)) continue;
      is_paused_.store(false, std::memory_order_relaxed);
      has_listener_ = false;
      if (received) serve(worker, inbox);
    } else {
      // The listener's pause may have come before the end of this worker's request.
      if (is_paused_) note_pause(worker);
      park();
    }
  }
}

bool Workers::try_receive(Worker& worker, Inbox& inbox) {
  inbox.work.emplace();
  bump(worker.phase);
  const ssize_t bytes = read(device_, inbox.start(), sizeof inbox.room - Inbox::kStart);
  if (bytes >= static_cast<ssize_t>(sizeof(fuse_in_header))) {
    inbox.bytes = bytes;
    current_request = reinterpret_cast<const fuse_in_header*>(inbox.start());
    return true;
  }
  bump(worker.phase);
  inbox.work.reset();
  // ENOENT is a request that was interrupted on the way, and ENODEV is the unmount.
  if (errno == EAGAIN || errno == EINTR || errno == ENOENT) return false;
  if (errno != ENODEV) log(LogLevel::kError, "cannot read /dev/fuse: {}", std::strerror(errno));
  stop();
  return false;
}

bool Workers::listen(Worker& worker, Inbox& inbox) {
  if (poll_briefly(worker, inbox)) return true;
  while (!stopping_ && worker.is_listener) {
    pollfd events[] = {{device_, POLLIN}, {ended_.get(), POLLIN}};
    constexpr timespec kTimeout{0, std::chrono::nanoseconds(kPause).count()};
    const bool awaits_pause = hooks_.on_pause && !is_paused_;
    if (ppoll(events, std::size(events), awaits_pause ? &kTimeout : nullptr, nullptr) == 0) {
      note_pause(worker);
    } else if (try_receive(worker, inbox)) {
      return true;
    }
  }
  return false;
}

void Workers::note_pause(Worker& worker) {
  is_paused_ = true;
  if (!hooks_.on_pause) return;
  hooks_.on_pause([&] {
    if (std::exchange(worker.is_listener, false)) has_listener_ = false;
    expect_to_block();
  });
}

// Polling in vain wastes a CPU that the caller may be waiting for, so each failure in a row
// doubles the number of waits that go straight to sleep.
bool Workers::poll_briefly(Worker& worker, Inbox& inbox) {
  if (polls_to_skip_ > 0) {
    --polls_to_skip_;
    return false;
  }
  const auto start = std::chrono::steady_clock::now();
  for (auto now = start; now < start + busy_poll_ && !stopping_;) {
    if (try_receive(worker, inbox)) {
      failed_polls_ = 0;
      return true;
    }
    now = std::chrono::steady_clock::now();
    if (now >= start + kPause && !is_paused_) note_pause(worker);
    if (!worker.is_listener) return false;
  }
  polls_to_skip_ = (1U << failed_polls_) - 1;
  failed_polls_ = std::min(failed_polls_ + 1, kFailedPollsMax);
  return false;
}

void Workers::serve(Worker& worker, Inbox& inbox) {
  // Several callers can make better use of a CPU than polling does.
  if (has_new_caller(*current_request)) {
    last_caller_ = current_request->pid;
    polls_to_skip_ = kPollsSkippedInACrowd;
  }
  const fuse_ino_t writeback_ino = is_writeback(*current_request) ? current_request->nodeid : 0;
  worker.writeback_ino.store(writeback_ino, std::memory_order_relaxed);
  worker.opcode.store(current_request->opcode, std::memory_order_release);
  ++received_;
  if (writeback_ino != 0) ++writebacks_;
  activity_.notify_all();
  bump(worker.served[std::min(current_request->opcode, kOpcodeCount - 1)]);
  if (request_observer != nullptr) request_observer->on_request(*current_request);
  note_if_interrupt(*current_request);
  has_waited = false;
  const fuse_buf request{.size = translate_request({inbox.start(), inbox.bytes}),
                         .mem = inbox.start()};
  if (current_request->opcode == FUSE_SYNCFS && hooks_.on_syncfs) {
    reply_with_error(device_, hooks_.on_syncfs());
  } else {
    fuse_session_process_buf(session_, &request);
  }
  worker.opcode.store(0, std::memory_order_relaxed);
  make_even(worker.phase);
  inbox.work.reset();
  if (fuse_session_exited(session_) != 0) stop();
}

// The kernel's own requests have no caller.
bool Workers::has_new_caller(const fuse_in_header& request) const {
  return request.pid != 0 && request.pid != last_caller_;
}

void Workers::park() {
  std::unique_lock lock(parking_mutex_);
  --awake_;
  parking_.wait(lock, [&] { return recruits_ > 0 || stopping_; });
  if (recruits_ > 0) --recruits_;
}

// False if nobody is parked.
bool Workers::recruit() {
  {
    const std::scoped_lock lock(parking_mutex_);
    if (awake_ == hired_) return false;
    ++awake_;
    ++recruits_;
  }
  parking_.notify_one();
  return true;
}

void Workers::watch() {
  pthread_setname_np(pthread_self(), "pmfuse-watchdog");
  unsigned stalled_ticks = 0;
  while (!stopping_) {
    const std::uint64_t seen = received_;
    std::this_thread::sleep_for(kWatchdogTick);
    { const ActiveWork outlast_pause; }  // A pause is no reason to hire spares.
    stuck_ = count_stuck();
    const bool is_stalled = !has_listener_ && received_ == seen;
    stalled_ticks = is_stalled ? stalled_ticks + 1 : 0;
    if (has_listener_) {
      activity_.wait_until([&] { return received_ != seen || stopping_; });
    } else if (is_stalled) {
      // In proportion, so that a crowd of callers that get stuck is soon out of the queue.
      unsigned wanted = std::max(1U, stuck_ / 2);
      while (wanted > 0 && recruit()) --wanted;
      try {
        if (stalled_ticks >= kTicksBeforeSpares && has_queue() && !is_memory_short()) hire(wanted);
      } catch (const std::exception&) {
        continue;  // The system has no thread or memory for a spare, so callers wait their turn.
      }
    }
  }
}

unsigned Workers::count_stuck() {
  unsigned stuck = 0;
  for (const auto& worker : all()) {
    const std::uint64_t phase = worker->phase;
    if (std::exchange(worker->watched_phase, phase) == phase && worker->opcode != 0) ++stuck;
  }
  return stuck;
}

bool Workers::has_queue() const {
  pollfd queue{device_, POLLIN};
  return poll(&queue, 1, 0) > 0;
}

bool Workers::has_ended() const {
  pollfd connection{device_, 0};
  return poll(&connection, 1, 0) > 0;
}

void Workers::expect_to_block() {
  note_wait();
  if (!has_listener_) recruit();
}

RequestCounts Workers::request_counts() const {
  RequestCounts counts;
  for (const auto& worker : all()) {
    for (std::uint32_t opcode = 0; opcode < kOpcodeCount; ++opcode) {
      counts[name_of_opcode(opcode)] += worker->served[opcode];
    }
  }
  return counts;
}

void Workers::wait_for_forgets() {
  const auto deadline = std::chrono::steady_clock::now() + kForgetWaitMax;
  const auto has_time = [&] { return !stopping_ && std::chrono::steady_clock::now() < deadline; };
  // Twice, since a FORGET may itself be waiting for the answer to a RELEASE.
  for (int round = 0; round < 2; ++round) {
    while (has_queue() && has_time()) {
      expect_to_block();
      std::this_thread::sleep_for(kWaitStep);
    }
    for (const auto& worker : all()) {
      const std::uint64_t seen = worker->phase;
      const auto may_be_forgetting = [&] {
        const std::uint32_t opcode = worker->opcode;
        return seen % 2 == 1 && worker->phase == seen && worker->given_up_phase != seen &&
               (opcode == 0 || gives_references_back(opcode));
      };
      const auto patience = std::chrono::steady_clock::now() + kForgetWaitMax;
      while (may_be_forgetting()) {
        if (std::chrono::steady_clock::now() > patience) worker->given_up_phase = seen;
        std::this_thread::sleep_for(kWaitStep);
      }
    }
  }
}

// The kernel holds writeback back only while its queue is full of it, so once the queue is empty,
// every earlier WRITE is with some worker. Busy callers may never let it empty, hence the bound.
void Workers::wait_for_writeback(InodeFilter is_wanted) {
  const auto may_be_storing = [&](const Worker& worker) {
    if (worker.opcode == 0) return true;
    const fuse_ino_t ino = worker.writeback_ino;
    return ino != 0 && is_wanted(ino);
  };
  // A worker that has answered such a WRITE may call this, and two must not wait for each other.
  for (const auto& worker : all()) {
    if (&worker->phase == own_phase) worker->writeback_ino = 0;
  }
  // Twice, since a second copy of a page is queued only when the first is answered.
  for (int round = 0; round < 2; ++round) {
    const auto others = [&] { return static_cast<std::int64_t>(received_ - writebacks_); };
    const std::int64_t bound = others() + kQueuedRequestsMax;
    while (!stopping_ && has_queue() && others() < bound) {
      expect_to_block();
      std::this_thread::sleep_for(kWaitStep);
    }
    for (const auto& worker : all()) {
      const std::uint64_t seen = worker->phase;
      while (!stopping_ && &worker->phase != own_phase && seen % 2 == 1 && worker->phase == seen &&
             may_be_storing(*worker)) {
        std::this_thread::sleep_for(kWaitStep);
      }
    }
  }
}

// The kernel hands out requests in order, so the earlier ones are all with some worker by now.
void Workers::wait_for_earlier_requests() {
  // Stepping aside first keeps two such handlers from waiting for each other.
  if (own_phase != nullptr) make_even(*own_phase);
  for (const auto& worker : all()) {
    const std::uint64_t seen = worker->phase;
    while (seen % 2 == 1 && worker->phase == seen) {
      if (is_caller_dying()) return;  // That request may be waiting for a stopped client.
      std::this_thread::sleep_for(kWaitStep);
    }
  }
}

}  // namespace pmfuse
