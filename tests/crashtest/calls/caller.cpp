#include "calls/caller.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/uio.h>
#include <unistd.h>

#include <algorithm>
#include <csetjmp>
#include <csignal>
#include <cstring>
#include <utility>

#include <fmt/format.h>

#include "system.h"

namespace calls {
namespace {

sigjmp_buf on_bus_error;
volatile std::sig_atomic_t is_storing = 0;
volatile std::sig_atomic_t expects_lost_writes = 0;

// When a writeback cache loses a write, the daemon also signals those who map that page, since it
// cannot tell who made it dirty. The caller learns of that loss from close.
void handle_bus_error(int /*number*/, siginfo_t* info, void* /*context*/) {
  const bool is_fault = info->si_code != SI_USER;
  if (is_fault && is_storing != 0) siglongjmp(on_bus_error, 1);
  if (is_fault || expects_lost_writes == 0) {
    std::signal(SIGBUS, SIG_DFL);
    std::raise(SIGBUS);
  }
}

// Returns how many bytes were stored before a SIGBUS, if one came.
std::uint64_t store_cells(char* to, const char* from, std::uint64_t bytes) {
  volatile std::uint64_t done = 0;
  is_storing = 1;
  if (sigsetjmp(on_bus_error, 1) == 0) {
    while (done < bytes) {
      std::memcpy(to + done, from + done, kCellBytes);
      done = done + kCellBytes;
    }
  }
  is_storing = 0;
  return done;
}

AlignedBuffer data_of(const Call& call, std::uint64_t number) {
  AlignedBuffer data(call.bytes);
  for (std::uint64_t i = 0; i < call.bytes / 8; ++i)
    data.words()[i] = word_for(number, call.at + i * 8);
  return data;
}

std::int64_t write_through_pipe(int file, const Call& call, const char* data) {
  int ends[2];
  require(pipe(ends) == 0 && fcntl(ends[1], F_SETPIPE_SZ, call.bytes) > 0, "pipe");
  require(::write(ends[1], data, call.bytes) == static_cast<ssize_t>(call.bytes),
          "write to a pipe");
  auto offset = static_cast<off64_t>(call.at);
  const ssize_t written = splice(ends[0], nullptr, file, &offset, call.bytes, 0);
  close(ends[0]);
  close(ends[1]);
  return written;
}

}  // namespace

Caller::Caller(Conditions conditions)
    : conditions_(conditions), model_(conditions.has_writeback_cache, 0) {
  expects_lost_writes = conditions.is_pool_full && conditions.has_writeback_cache ? 1 : 0;
  struct sigaction action {};
  action.sa_sigaction = handle_bus_error;
  action.sa_flags = SA_SIGINFO | SA_RESTART;
  require(sigaction(SIGBUS, &action, nullptr) == 0, "sigaction");
}

void Caller::run(const Call& call) {
  print_line(call.text());
  Result result;
  try {
    result = make(call);
  } catch (const std::exception& error) {
    throw std::runtime_error(
        fmt::format("call {}, {}: {}", model_.call_count() + 1, call.text(), error.what()));
  }
  // On a full pool, a writeback cache reports its losses only to fsync and close, and a failure of
  // either may stand for any page. Closing at once keeps each with the call that caused it.
  if (conditions_.is_pool_full && conditions_.has_writeback_cache && call.bytes != 0 &&
      (close_all(call.name).kind != Result::kDone || result.kind != Result::kDone)) {
    result.kind = Result::kLost;
  }
  print_line(result.text());
  model_.apply(call, result);
}

Result Caller::make(const Call& call) {
  const char* const name = call.name.c_str();
  const auto at = static_cast<off64_t>(call.at);
  const auto allocate = [&](int mode) {
    return result_of(fallocate(descriptor(name, call), mode, at, static_cast<off_t>(call.bytes)),
                     call.bytes);
  };
  if (call.verb == "create") {
    const int file = open(name, O_WRONLY | O_CREAT | O_EXCL, 0644);
    if (file >= 0) descriptors_[name][O_WRONLY] = file;
    return result_of(file);
  }
  if (call.verb == "unlink") {
    close_all(name);
    return result_of(unlink(name));
  }
  if (call.verb == "rename") {
    close_all(call.other);
    const Result result = result_of(rename(name, call.other.c_str()));
    if (result.kind == Result::kDone) std::swap(descriptors_[name], descriptors_[call.other]);
    return result;
  }
  if (call.verb == "copy") {
    auto from = static_cast<off64_t>(call.from);
    off64_t to = at;
    const ssize_t copied = copy_file_range(descriptor(call.other, {}), &from,
                                           descriptor(name, call), &to, call.bytes, 0);
    return result_of(copied, copied);
  }
  if (call.verb == "close") return close_all(name);
  if (call.verb == "truncate") return result_of(ftruncate(descriptor(name, call), at));
  if (call.verb == "fsync") return result_of(fsync(descriptor(name, call)));
  if (call.verb == "fdatasync") return result_of(fdatasync(descriptor(name, call)));
  if (call.verb == "allocate") return allocate(0);
  if (call.verb == "punch") return allocate(FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE);
  if (call.verb == "zero") return allocate(FALLOC_FL_ZERO_RANGE);
  if (call.verb == "write") return write(call);
  if (call.verb == "map") return store_through_mapping(call);
  if (call.verb == "read") return compare(call);
  throw std::runtime_error("there is no call " + call.verb);
}

Result Caller::result_of(std::int64_t returned, std::uint64_t bytes) const {
  if (returned >= 0) return {Result::kDone, bytes};
  require(errno == ENOSPC && conditions_.is_pool_full, "the call");
  return {Result::kRefused};
}

Result Caller::write(const Call& call) {
  const int file = descriptor(call.name, call);
  const AlignedBuffer data = data_of(call, model_.call_count());
  const int flags = call.has("rwf_dsync") ? RWF_DSYNC : 0;
  std::int64_t written = 0;
  if (call.has("aio")) {
    static AioQueue queue;
    queue.submit_write(file, data.bytes(), call.bytes, call.at, flags);
    written = queue.next_event().res;
    if (written < 0) errno = static_cast<int>(-written);
  } else if (call.has("splice")) {
    written = write_through_pipe(file, call, data.bytes());
  } else {
    const iovec piece{data.bytes(), call.bytes};
    written = pwritev2(file, &piece, 1, static_cast<off_t>(call.at), flags);
  }
  return result_of(written, written);
}

Result Caller::store_through_mapping(const Call& call) {
  const std::uint64_t end = call.at + call.bytes;
  const int file = open(call.name.c_str(), O_RDWR);
  require(file >= 0, "open");
  auto* const base = static_cast<char*>(mmap(nullptr, end, PROT_WRITE, MAP_SHARED, file, 0));
  const int error = errno;
  close(file);
  // Before Linux 6.6, a mount with cache=none can have no shared mappings.
  if (base == MAP_FAILED && error == ENODEV) return {Result::kRefused};
  require(base != MAP_FAILED, "mmap");

  Result result{Result::kDone, store_cells(base + call.at,
                                           data_of(call, model_.call_count()).bytes(), call.bytes)};
  if (result.bytes < call.bytes) {
    if (!conditions_.is_pool_full) throw std::runtime_error("SIGBUS, on a pool that has room");
    result.kind = Result::kRefused;
  } else if (call.has("msync") && msync(base, end, MS_SYNC) != 0) {
    require(errno == ENOSPC && conditions_.is_pool_full && conditions_.has_writeback_cache,
            "msync");
    result.kind = Result::kLost;
  }
  if (!call.has("stay")) munmap(base, end);
  return result;
}

Result Caller::compare(const Call& call) {
  const File& expected = *model_.names().at(call.name);
  if (expected.is_unknown) return {Result::kDone};
  const int file = open(call.name.c_str(), O_RDONLY);
  require(file >= 0, "open");
  const off_t size = lseek(file, 0, SEEK_END);
  if (static_cast<std::uint64_t>(size) != expected.size)
    throw std::runtime_error(fmt::format("the size is {}, and not {}", size, expected.size));
  std::vector<std::uint64_t> words(size / 8);
  for (off_t begin = 0, end = 0; (begin = lseek(file, end, SEEK_DATA)) >= 0;) {
    end = lseek(file, begin, SEEK_HOLE);
    require(pread(file, &words[begin / 8], end - begin, begin) == end - begin, "read");
  }
  close(file);
  for (std::size_t i = 0; i < words.size(); ++i) {
    const std::uint64_t word = expected.cells.at(i * 8 / kCellBytes).now;
    if (words[i] != word)
      throw std::runtime_error(
          fmt::format("read {:#x} at {}, and not {:#x}", words[i], i * 8, word));
  }
  return {Result::kDone};
}

int Caller::descriptor(const std::string& name, const Call& how) {
  const int flags = (how.verb.empty() ? O_RDONLY : O_WRONLY) | (how.has("direct") ? O_DIRECT : 0) |
                    (how.has("o_sync") ? O_SYNC : 0) | (how.has("o_dsync") ? O_DSYNC : 0);
  const auto [found, is_new] = descriptors_[name].try_emplace(flags);
  if (is_new) found->second = open(name.c_str(), flags);
  require(found->second >= 0, "open");
  return found->second;
}

Result Caller::close_all(const std::string& name) {
  Result result{Result::kDone};
  for (const auto& [flags, file] : std::exchange(descriptors_[name], {})) {
    if (close(file) == 0) continue;
    require(errno == ENOSPC && conditions_.is_pool_full && conditions_.has_writeback_cache,
            "close");
    result.kind = Result::kLost;
  }
  return result;
}

}  // namespace calls
