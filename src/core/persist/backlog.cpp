#include "core/persist/backlog.h"

#include <sys/mman.h>
#include <unistd.h>

#include "base/check.h"
#include "base/cpu.h"

namespace pmfuse {

Backlog::Backlog(unsigned queue_count, unsigned records, bool is_resident)
    : queues_(std::min(queue_count, 1U << kQueueBits)),
      queue_records_(std::bit_floor(std::max<std::uint64_t>(records / queues_.size(), 1))),
      entries_(static_cast<Entry*>(
          ::mmap(nullptr, capacity() * sizeof(Entry), PROT_READ | PROT_WRITE,
                 MAP_PRIVATE | MAP_ANONYMOUS | (is_resident ? MAP_POPULATE : 0), -1, 0))) {
  if (entries_ == MAP_FAILED) throw std::bad_alloc();
  if (!is_resident) ::madvise(entries_, capacity() * sizeof(Entry), MADV_NOHUGEPAGE);
}

Backlog::~Backlog() {
  for (unsigned index = 0; index < queue_count(); ++index) {
    Queue& queue = queues_[index];
    const LockGuard lock(queue.lock);
    clear_entries(index, queue);
  }
  ::munmap(entries_, capacity() * sizeof(Entry));
}

void Backlog::clear_entries(unsigned index, Queue& queue) {
  const std::uint64_t end = queue.end;
  const std::uint64_t used = std::min(end - std::exchange(queue.shrunk_at, end), queue_records_);
  for (std::uint64_t sequence = end - used; sequence < end; ++sequence) {
    Entry& entry = entry_of(id_of(index, sequence));
    std::destroy_at(&entry.record);
    entry.state = 0;
  }
}

void Backlog::shrink(unsigned index) {
  Queue& queue = queues_[index];
  const LockGuard lock(queue.lock);
  if (queue.begin != queue.end) return;
  clear_entries(index, queue);
  // Only the pages that the queue has to itself.
  const std::uint64_t bytes = queue_records_ * sizeof(Entry);
  const std::uint64_t page = ::getpagesize();
  const std::uint64_t first = (index * bytes + page - 1) / page;
  const std::uint64_t end = (index + 1) * bytes / page;
  if (first < end) {
    ::madvise(reinterpret_cast<std::byte*>(entries_) + first * page, (end - first) * page,
              MADV_DONTNEED);
  }
}

Backlog::Pushed Backlog::push(unsigned index, Record& record, const Predecessors& predecessors) {
  Queue& queue = queues_[index];
  const LockGuard lock(queue.lock);
  const std::uint64_t sequence = queue.end.load(std::memory_order_relaxed);
  const RecordId next = id_of(index, sequence);
  Entry& entry = entry_of(next);
  if (sequence - queue.shrunk_at < queue_records_) {
    std::construct_at(&entry.record);
  } else if ((entry.state.load(std::memory_order_acquire) & kDurable) != kDurable) {
    return {.oldest = id_of(index, sequence - queue_records_)};
  }

  if (!record.delta.freed.empty()) queue.freeing_end.store(sequence + 1, std::memory_order_relaxed);
  const std::uint64_t freed_before = queue.freed_bytes.load(std::memory_order_relaxed);
  std::uint64_t freed_after = freed_before;
  for (const Allocation& freed : record.delta.freed) freed_after += freed.bytes();
  queue.freed_bytes.store(freed_after, std::memory_order_relaxed);
  for (std::size_t i = 0; i < entry.predecessors.size(); ++i) {
    entry.predecessors[i].store(i < predecessors.size() ? predecessors[i].bits : 0,
                                std::memory_order_release);
  }
  entry.record = std::move(record);
  entry.state.store(state_of(next, kPending), std::memory_order_release);
  queue.end.store(sequence + 1, std::memory_order_release);
  prefetch(id_of(index, sequence + 1));
  // A batch is started early enough that the records are still in the caches, and the ring does not
  // fill.
  const std::uint64_t batch = std::clamp<std::uint64_t>(queue_records_ / 4, 1, 512);
  return {.id = next,
          .was_unwatched = !std::exchange(queue.watched, true),
          .is_filling = (sequence & (batch - 1)) == 0,
          .frees_much = freed_after / kFreedBytesMax != freed_before / kFreedBytesMax};
}

std::optional<Predecessors> Backlog::predecessors(RecordId id) const {
  Predecessors found;
  for (const std::atomic<std::uint64_t>& word : entry_of(id).predecessors) {
    const RecordId predecessor{word.load(std::memory_order_acquire)};
    if (!predecessor) break;
    found.push_back(predecessor);
  }
  if (status(id) != kPending) return std::nullopt;
  return found;
}

void Backlog::prefetch(RecordId id) const {
  constexpr std::size_t kBytes = sizeof(Entry) - (Record::kInodesMax - 2) * sizeof(InodeUpdate);
  prefetch_for_store(&entry_of(id), kBytes);
}

const Record* Backlog::claim(RecordId id, unsigned claimant) {
  Entry& entry = entry_of(id);
  std::uint64_t expected = state_of(id, kPending);
  return entry.state.compare_exchange_strong(expected, state_of(id, claimant)) ? &entry.record
                                                                               : nullptr;
}

void Backlog::set_durable(RecordId id) {
  Entry& entry = entry_of(id);
  PMFUSE_CHECK(status(id) != kPending && status(id) != kDurable);
  // A large operation's lists are on the heap, and should not stay until the ring comes round.
  const auto drop_if_long = [](auto& list) {
    if (list.size() > 4) list.clear();
  };
  Delta& delta = entry.record.delta;
  drop_if_long(delta.allocated);
  drop_if_long(delta.dirty);
  drop_if_long(delta.links);
  drop_if_long(delta.freed);
  drop_if_long(delta.sums);
  entry.state.store(state_of(id, kDurable), std::memory_order_release);
}

Backlog::Span Backlog::outstanding(unsigned index) const {
  const Queue& queue = queues_[index];
  const std::uint64_t begin = queue.begin.load(std::memory_order_acquire);
  const std::uint64_t end = queue.end.load(std::memory_order_acquire);
  // A record whose entry has been reused was durable.
  return {index, std::max(begin, end - std::min(end, queue_records_)), end};
}

void Backlog::trim(const Span& span) {
  std::atomic<std::uint64_t>& begin = queues_[span.queue].begin;
  std::uint64_t known = begin.load();
  while (known < span.end && !begin.compare_exchange_weak(known, span.end)) {
  }
}

bool Backlog::has_pending_frees() const {
  return std::ranges::any_of(queues_,
                             [](const Queue& queue) { return queue.freeing_end > queue.begin; });
}

std::uint64_t Backlog::freed_bytes() const {
  std::uint64_t bytes = 0;
  for (const Queue& queue : queues_) bytes += queue.freed_bytes;
  return bytes;
}

std::uint64_t Backlog::pushed_count() const {
  std::uint64_t count = 0;
  for (const Queue& queue : queues_) count += queue.end - 1;
  return count;
}

bool Backlog::unwatch_if_empty(unsigned index) {
  Queue& queue = queues_[index];
  const LockGuard lock(queue.lock);
  queue.watched = queue.begin != queue.end;
  return !queue.watched;
}

}  // namespace pmfuse
