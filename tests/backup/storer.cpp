// backup_storer WAY_A WAY_B [traced] stores 1, 2, 3... to the file "a" and then to "b", for ever.
//
// A way is "map", "write", or "long": one write of the number at both ends of 3 MiB. It prints a
// line once it is under way, and exits if a call fails or is interrupted.

#include <err.h>
#include <fcntl.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <unistd.h>

#include <cstdint>
#include <cstdio>
#include <string_view>
#include <thread>
#include <vector>

namespace {

class Counter {
 public:
  Counter(const char* name, std::string_view way)
      : file_(open(name, O_RDWR | O_CREAT | O_CLOEXEC, 0644)),
        words_(way == "long" ? (3 << 20) / sizeof(std::uint64_t) : 1) {
    if (file_ < 0 || ftruncate(file_, 4096) != 0) err(1, "%s", name);
    if (way != "map") return;
    void* const page = mmap(nullptr, 4096, PROT_READ | PROT_WRITE, MAP_SHARED, file_, 0);
    if (page == MAP_FAILED) err(1, "mmap");
    mapped_ = static_cast<std::uint64_t*>(page);
  }

  void store(std::uint64_t count) {
    if (mapped_ != nullptr) return __atomic_store_n(mapped_, count, __ATOMIC_RELEASE);
    words_.front() = words_.back() = count;
    const std::size_t bytes = words_.size() * sizeof count;
    if (pwrite(file_, words_.data(), bytes, 0) != static_cast<ssize_t>(bytes)) err(1, "pwrite");
  }

 private:
  const int file_;
  std::vector<std::uint64_t> words_;
  std::uint64_t* mapped_ = nullptr;
};

// The kernel does not restart this call after a stop.
void wait_for_nothing() {
  epoll_event event{};
  epoll_wait(epoll_create1(EPOLL_CLOEXEC), &event, 1, -1);
  err(1, "epoll_wait");
}

}  // namespace

int main(int argc, char** argv) {
  if (argc < 3) errx(2, "give two ways");
  prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);  // For a daemon that is not root, under Yama.
  // As under a debugger, so that nobody else can trace it.
  if (argc > 3 && ptrace(PTRACE_TRACEME, 0, nullptr, nullptr) != 0) err(1, "ptrace");
  std::thread(wait_for_nothing).detach();
  Counter first("a", argv[1]);
  Counter second("b", argv[2]);
  for (std::uint64_t count = 1;; ++count) {
    first.store(count);
    second.store(count);
    if (count == 1 && (std::puts("storing") < 0 || std::fflush(stdout) != 0)) return 1;
  }
}
