#include "mmap/workloads.h"

#include <fcntl.h>
#include <libpmem2.h>
#include <libpmemobj.h>
#include <lmdb.h>
#include <sys/mman.h>

#include <array>
#include <cstring>

#include <fmt/format.h>

#include "base/descriptor.h"
#include "workloads/fixtures.h"

namespace pmfuse::bench {
namespace {

using Key = std::array<char, 16>;
using Value = std::array<char, 100>;

Key key_of(std::uint64_t number) {
  Key key;
  fmt::format_to_n(key.data(), key.size(), "{:016}", number);
  return key;
}

Value value_of(std::uint64_t number) {
  Value value;
  value.fill(static_cast<char>(number));
  return value;
}

Descriptor allocate_file(const Meter& meter) {
  const std::filesystem::path path = meter.directory / meter.workload;
  Descriptor file(open(path.c_str(), O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600));
  require(file && fallocate(file.get(), 0, 0, static_cast<off_t>(meter.bytes)) == 0 &&
              fsync(file.get()) == 0,
          path.native(), errno_text);
  return file;
}

// A libpmemobj pool whose root is an array. It is faulted in, since run_map() times the faults.
template <class Element>
class ObjectPool {
 public:
  ObjectPool(const Meter& meter, std::size_t count) {
    int yes = 1;
    check(pmemobj_ctl_set(nullptr, "prefault.at_create", &yes) == 0);
    pool_.reset(pmemobj_create((meter.directory / meter.workload).c_str(), "bench",
                               PMEMOBJ_MIN_POOL + meter.bytes, 0600));
    check(pool_ != nullptr);
    void* const root = pmemobj_direct(pmemobj_root(pool_.get(), count * sizeof(Element)));
    check(root != nullptr);
    root_ = {static_cast<Element*>(root), count};
  }

  static void check(bool is_true) { require(is_true, "libpmemobj", pmemobj_errormsg); }

  std::span<Element> root() const { return root_; }

  void begin() { check(pmemobj_tx_begin(pool_.get(), nullptr, TX_PARAM_NONE) == 0); }

  void set(Element& element, Element value) {
    check(pmemobj_tx_add_range_direct(&element, sizeof element) == 0);
    element = value;
  }

  void commit() {
    pmemobj_tx_commit();
    check(pmemobj_tx_end() == 0);
  }

 private:
  std::unique_ptr<PMEMobjpool, decltype(&pmemobj_close)> pool_{nullptr, pmemobj_close};
  std::span<Element> root_;
};

// Chained buckets. A put is one transaction, which allocates the entry and links it.
class HashTable {
 public:
  HashTable(const Meter& meter, std::size_t buckets) : pool_(meter, buckets) {}

  void put_new(const Key& key, const Value& value) {
    require(get(key) == nullptr, "put", [] { return "the key is there already"; });
    PMEMoid& bucket = bucket_of(key);
    pool_.begin();
    const PMEMoid entry = pmemobj_tx_alloc(sizeof(Entry), 0);
    ObjectPool<PMEMoid>::check(!OID_IS_NULL(entry));
    *entry_at(entry) = {bucket, key, value};
    pool_.set(bucket, entry);
    pool_.commit();
  }

  const Value* get(const Key& key) const {
    const Entry* entry = entry_at(bucket_of(key));
    while (entry != nullptr && entry->key != key) entry = entry_at(entry->next);
    return entry != nullptr ? &entry->value : nullptr;
  }

 private:
  struct Entry {
    PMEMoid next;
    Key key;
    Value value;
  };

  static Entry* entry_at(PMEMoid id) { return static_cast<Entry*>(pmemobj_direct(id)); }

  PMEMoid& bucket_of(const Key& key) const {
    const std::size_t hash = std::hash<std::string_view>()({key.data(), key.size()});
    return pool_.root()[hash % pool_.root().size()];
  }

  ObjectPool<PMEMoid> pool_;
};

void check_lmdb(int error) {
  if (error != 0) throw std::runtime_error(fmt::format("LMDB: {}", mdb_strerror(error)));
}

void time_lmdb_commits(const Meter& meter, std::string_view name, unsigned flags) {
  MDB_env* environment = nullptr;
  check_lmdb(mdb_env_create(&environment));
  const std::unique_ptr<MDB_env, decltype(&mdb_env_close)> closer(environment, mdb_env_close);
  check_lmdb(mdb_env_set_mapsize(environment, meter.bytes));
  check_lmdb(
      mdb_env_open(environment, (meter.directory / name).c_str(), flags | MDB_NOSUBDIR, 0600));

  const auto commit = [&](std::uint64_t first, std::uint64_t count, Value value) {
    MDB_txn* transaction = nullptr;
    MDB_dbi database = 0;
    check_lmdb(mdb_txn_begin(environment, nullptr, 0, &transaction));
    check_lmdb(mdb_dbi_open(transaction, nullptr, 0, &database));
    for (std::uint64_t number = first; number < first + count; ++number) {
      Key key = key_of(number);
      MDB_val key_bytes{key.size(), key.data()};
      MDB_val value_bytes{value.size(), value.data()};
      check_lmdb(mdb_put(transaction, database, &key_bytes, &value_bytes, 0));
    }
    check_lmdb(mdb_txn_commit(transaction));
  };
  const std::uint64_t keys = meter.bytes / 1024;
  commit(0, keys, value_of(0));
  Random random(1);
  meter.measure(name, [&](std::uint64_t turn) { commit(random.below(keys), 1, value_of(turn)); });
}

}  // namespace

void run_key_value(const Meter& meter) {
  const std::uint64_t keys = meter.bytes / 512;
  HashTable table(meter, keys);
  // The limit is for a system that needs msync. The others put all the keys long before it.
  const Meter::Timing puts = Meter::time(keys, 10 * meter.seconds, [&](std::uint64_t number) {
    table.put_new(key_of(number), value_of(number));
  });
  meter.report("kv-put", puts);
  Random random(1);
  meter.measure("kv-get", [&](std::uint64_t) {
    const std::uint64_t number = random.below(puts.operations);
    const Value* const value = table.get(key_of(number));
    require(value != nullptr && *value == value_of(number), "get", [] { return "a put is lost"; });
  });
}

void run_transactions(const Meter& meter) {
  ObjectPool<std::uint64_t> pool(meter, meter.bytes / 2 / sizeof(std::uint64_t));
  const std::span<std::uint64_t> words = pool.root();
  Random random(1);
  meter.measure("tx", [&](std::uint64_t turn) {
    pool.begin();
    pool.set(words[random.below(words.size())], turn);
    pool.set(words[random.below(words.size())], turn);
    pool.commit();
  });
}

void run_stores(const Meter& meter) {
  const Descriptor file = allocate_file(meter);
  pmem2_config* config = nullptr;
  pmem2_source* source = nullptr;
  pmem2_map* map = nullptr;
  require(pmem2_config_new(&config) == 0 && pmem2_source_from_fd(&source, file.get()) == 0 &&
              pmem2_config_set_required_store_granularity(config, PMEM2_GRANULARITY_PAGE) == 0 &&
              pmem2_map_new(&map, config, source) == 0,
          "libpmem2", pmem2_errormsg);
  auto* const bytes = static_cast<char*>(pmem2_map_get_address(map));
  const pmem2_persist_fn persist = pmem2_get_persist_fn(map);
  pmem2_get_memset_fn(map)(bytes, 1, meter.bytes, 0);  // Faults the pages in.
  Random random(1);
  meter.measure("store", [&](std::uint64_t turn) {
    char* const line = bytes + random.below(meter.bytes / kLineBytes) * kLineBytes;
    std::memset(line, static_cast<char>(turn), kLineBytes);
    persist(line, kLineBytes);
  });
  pmem2_map_delete(&map);
  pmem2_source_delete(&source);
  pmem2_config_delete(&config);
}

void run_map(const Meter& meter) {
  const Descriptor file = allocate_file(meter);
  const auto map = [&](int flags) {
    return mmap(nullptr, meter.bytes, PROT_READ | PROT_WRITE, flags, file.get(), 0);
  };
  const auto page_bytes = static_cast<std::uint64_t>(getpagesize());
  for (const std::string_view name : {"map-allocated", "map-written"}) {
    void* mapped = nullptr;
    const Meter::Timing timing = Meter::time(1, 0, [&](std::uint64_t) {
      mapped = map(MAP_SHARED_VALIDATE | MAP_SYNC);
      if (mapped == MAP_FAILED) mapped = map(MAP_SHARED);  // As PMDK does.
      require(mapped != MAP_FAILED, "mmap", errno_text);
      for (std::uint64_t offset = 0; offset < meter.bytes; offset += page_bytes)
        static_cast<volatile char*>(mapped)[offset] = 1;
    });
    meter.report(name, timing);
    require(munmap(mapped, meter.bytes) == 0 && fsync(file.get()) == 0, "unmapping", errno_text);
  }
}

void run_lmdb(const Meter& meter) {
  time_lmdb_commits(meter, "lmdb-commit", 0);
  time_lmdb_commits(meter, "lmdb-writemap", MDB_WRITEMAP);
}

}  // namespace pmfuse::bench
