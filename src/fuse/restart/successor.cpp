#include "fuse/restart/successor.h"

#include <sys/prctl.h>

#include <csignal>
#include <exception>

#include "base/log.h"
#include "base/pause.h"
#include "base/printable.h"
#include "direct/shared/block.h"
#include "format/superblock.h"
#include "media/device/pool_file.h"
#include "media/device/system_files.h"

namespace pmfuse {
namespace {

constexpr unsigned kTakeOverSecondsMax = 60;
// SIGBUS is for the medium's bad pages.
constexpr std::array kFatalSignals = {SIGSEGV, SIGILL, SIGFPE, SIGABRT, SIGALRM};

// All is ready beforehand, since a signal handler uses it.
struct WayBack {
  int program = -1;
  std::vector<std::string> words;
  std::vector<char*> pointers;
  std::size_t reason_at = 0;
  std::array<struct sigaction, kFatalSignals.size()> old_actions{};
  std::terminate_handler old_terminate = nullptr;
} way_back;

// With no way back the process ends as if it were killed, which leaves the pool consistent.
[[noreturn]] void go_back(const char* reason) {
  alarm(0);
  if (way_back.program >= 0) {
    way_back.pointers[way_back.reason_at] = const_cast<char*>(reason);
    fexecve(way_back.program, way_back.pointers.data(), environ);
  }
  _exit(EXIT_FAILURE);
}

void prepare_way_back(const Terms& terms, int handover) {
  way_back.words = terms.old_words;
  way_back.words.insert(way_back.words.begin() + 1,
                        {"--failure", "", "--take-over", std::to_string(handover)});
  way_back.reason_at = 2;
  way_back.pointers = pointers_to(way_back.words);
  way_back.program = terms.old_program.get();
  alarm(kTakeOverSecondsMax);
}

Outcome<std::unique_ptr<MappedMedium>> accept_terms(Terms& terms,
                                                    const TakeOverArguments& arguments,
                                                    const std::string& path,
                                                    const OpenOptions& open) {
  if (arguments.failure.empty()) {
    DaemonOptions present = PMFUSE_TRY(parse_daemon_options(terms.options, arguments.is_sloppy));
    present.session.set_generic_flags(terms.generic_flags);
    PMFUSE_TRY(check_restart_can_change(present, terms.changes));
  }
  if (terms.client_version != 0 && terms.client_version != SharedHeader::kVersion) {
    return problem(EPROTO,
                   "it cannot serve the running daemon's direct clients; end those, which "
                   "'pmfusectl coffer list' counts, and try again");
  }
  PoolFile file =
      PMFUSE_TRY(PoolFile::inherit(path, std::move(terms.pool), open.read_only, terms.file_bytes));
  std::unique_ptr<MappedMedium> medium = PMFUSE_TRY(MappedMedium::map(std::move(file), open));
  if (const Outcome<FoundSuperblock> found = find_superblock(*medium); !found)
    return problem(found.error().error, fmt::format("{}: {}", path, found.error().message));
  return medium;
}

}  // namespace

Outcome<> check_can_take_over(const TakeOverArguments& arguments, const Launch& launch,
                              const DaemonOptions& options) {
  try {
    Handover handover(arguments.handover);
    Terms terms;
    terms.carry(handover);
    OpenOptions open = options.pool;
    open.read_only = open.without_lock = true;
    open.grow_limit_bytes = terms.limit_bytes;
    PMFUSE_TRY(accept_terms(terms, arguments, launch.pool, open));
    return {};
  } catch (const std::exception& error) {
    return problem(EPROTO, error.what());
  }
}

Successor::Successor(const TakeOverArguments& arguments, Launch& launch, DaemonOptions& options) {
  // A signal handler on any thread may have made this exec.
  sigset_t unblocked;
  sigfillset(&unblocked);
  for (const int number : {SIGTERM, SIGINT, SIGHUP}) sigdelset(&unblocked, number);
  pthread_sigmask(SIG_UNBLOCK, &unblocked, nullptr);

  way_back.old_terminate = std::set_terminate([] {
    try {
      if (const std::exception_ptr thrown = std::current_exception())
        std::rethrow_exception(thrown);
    } catch (const std::exception& error) {
      give_back(error.what());
    } catch (...) {
      give_back("the pool is damaged; run 'pmfusectl coffer check'");
    }
    std::abort();
  });
  terms_.carry(handover_.emplace(arguments.handover));
  if (arguments.failure.empty()) prepare_way_back(terms_, arguments.handover);
  struct sigaction on_fatal {};
  on_fatal.sa_handler = [](int number) {
    go_back(number == SIGALRM ? "the new program hung while it took the mount over"
                              : "the new program crashed while it took the mount over");
  };
  for (std::size_t i = 0; i < kFatalSignals.size(); ++i)
    sigaction(kFatalSignals[i], &on_fatal, &way_back.old_actions[i]);

  std::ignore = try_pause({});  // There is no other thread yet.
  launch.program = terms_.program;
  prctl(PR_SET_NAME, last_name_of(launch.program).c_str());  // An exec by descriptor loses it.
  options.session.set_generic_flags(terms_.generic_flags);
  options.pool.read_only = options.session.read_only;
  OpenOptions open = options.pool;
  open.grow_limit_bytes = terms_.limit_bytes;
  medium_ = require(accept_terms(terms_, arguments, launch.pool, open));
}

void Successor::give_back(const std::string& reason) {
  const std::string line = "the new program could not take the mount over: " + reason;
  if (way_back.program < 0) log(LogLevel::kError, "{}; mount the pool again", line);
  go_back(line.c_str());
}

void Successor::commit() {
  alarm(0);
  for (std::size_t i = 0; i < kFatalSignals.size(); ++i)
    sigaction(kFatalSignals[i], &way_back.old_actions[i], nullptr);
  std::set_terminate(way_back.old_terminate);
  way_back.program = -1;
  terms_.old_program = Descriptor();
  handover_.reset();
}

}  // namespace pmfuse
