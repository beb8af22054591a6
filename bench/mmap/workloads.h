// The workloads of pmfuse-mmap. Each makes its own files, and leaves them behind.
#pragma once

#include "mmap/meter.h"

namespace pmfuse::bench {

// A hash table in libpmemobj, in the style of pmemkv: puts of new keys, and then random gets.
void run_key_value(const Meter& meter);
// libpmemobj transactions that each change two random words.
void run_transactions(const Meter& meter);
// Stores to random cache lines, each with libpmem2's flush and fence.
void run_stores(const Meter& meter);
// mmap and a store to every page: of a file fresh from fallocate, and then of the same file again.
void run_map(const Meter& meter);
// LMDB's durable commits of one put each, without MDB_WRITEMAP and with it.
void run_lmdb(const Meter& meter);

}  // namespace pmfuse::bench
