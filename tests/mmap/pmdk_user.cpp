// Uses PMDK as any program would, with no word of pmfuse.
//
//   mmap_pmdk_user is-pmem FILE         Prints what libpmem takes a new file for
//   mmap_pmdk_user granularity FILE     The same for libpmem2, and a file that exists
//   mmap_pmdk_user transfer POOL COUNT  Moves money between accounts, and numbers the commits
//   mmap_pmdk_user audit POOL           Checks the total, and prints the last commit's number
#include <fcntl.h>
#include <libpmem.h>
#include <libpmem2.h>
#include <libpmemobj.h>
#include <unistd.h>

#include <array>
#include <cstdio>
#include <numeric>
#include <stdexcept>
#include <string>

namespace {

constexpr std::size_t kFileBytes = 16 << 20;

struct Bank {
  long commits;
  std::array<long, 100'000> accounts;
};

void require(bool is_true, const char* why_not) {
  if (!is_true) throw std::runtime_error(why_not);
}

void print_is_pmem(const char* path) {
  int is_pmem = 0;
  void* const mapped = pmem_map_file(path, kFileBytes, PMEM_FILE_CREATE, 0644, nullptr, &is_pmem);
  require(mapped != nullptr, pmem_errormsg());
  pmem_memcpy_persist(mapped, "stored", 6);
  std::printf("%d\n", is_pmem);
}

void print_granularity(const char* path) {
  pmem2_config* config = nullptr;
  pmem2_source* source = nullptr;
  pmem2_map* map = nullptr;
  const bool is_mapped =
      pmem2_config_new(&config) == 0 && pmem2_source_from_fd(&source, open(path, O_RDWR)) == 0 &&
      pmem2_config_set_required_store_granularity(config, PMEM2_GRANULARITY_PAGE) == 0 &&
      pmem2_map_new(&map, config, source) == 0;
  require(is_mapped, pmem2_errormsg());
  std::puts(pmem2_map_get_store_granularity(map) == PMEM2_GRANULARITY_PAGE ? "page" : "cache line");
  pmem2_map_delete(&map);
  pmem2_source_delete(&source);
  pmem2_config_delete(&config);
}

void add(long& field, long amount) {
  require(pmemobj_tx_add_range_direct(&field, sizeof field) == 0, pmemobj_errormsg());
  field += amount;
}

void use_bank(const char* path, long transfers) {
  PMEMobjpool* const pool = access(path, F_OK) == 0
                                ? pmemobj_open(path, "bank")
                                : pmemobj_create(path, "bank", kFileBytes, 0644);
  require(pool != nullptr, pmemobj_errormsg());
  Bank& bank = *static_cast<Bank*>(pmemobj_direct(pmemobj_root(pool, sizeof(Bank))));
  require(std::reduce(bank.accounts.begin(), bank.accounts.end()) == 0, "money has been lost");
  if (transfers == 0) std::printf("%ld\n", bank.commits);
  for (long i = 0; i < transfers; ++i) {
    pmemobj_tx_begin(pool, nullptr, TX_PARAM_NONE);
    add(bank.commits, 1);
    add(bank.accounts[bank.commits * 7919 % bank.accounts.size()], -bank.commits);
    add(bank.accounts[bank.commits * 104729 % bank.accounts.size()], bank.commits);
    pmemobj_tx_commit();
    require(pmemobj_tx_end() == 0, pmemobj_errormsg());
    std::printf("%ld\n", bank.commits);
    require(std::fflush(stdout) == 0, "cannot print");
  }
  pmemobj_close(pool);
}

}  // namespace

int main(int argc, char** argv) {
  require(argc >= 3, "see the top of pmdk_user.cpp");
  const std::string command = argv[1];
  if (command == "is-pmem") print_is_pmem(argv[2]);
  if (command == "granularity") print_granularity(argv[2]);
  if (command == "audit") use_bank(argv[2], 0);
  if (command == "transfer") use_bank(argv[2], std::stol(argv[3]));
}
