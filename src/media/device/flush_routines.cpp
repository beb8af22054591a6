#include "media/device/flush_routines.h"

#include <libpmem2.h>

#include <algorithm>
#include <cstdint>
#include <cstring>

#include "base/check.h"
#include "media/medium.h"

#ifdef __x86_64__
#include <cpuid.h>
#include <immintrin.h>
#else
#include <sys/auxv.h>
#endif

namespace pmfuse {
namespace {

// libpmem2's own threshold, which it does not apply when the caches are persistent.
constexpr std::size_t kNonTemporalBytesMin = 256;

using Flush = void (*)(const void*, std::size_t);

template <void kFlushLine(const char*)>
void flush_lines(const void* at, std::size_t bytes) {
  const auto* const begin = static_cast<const char*>(at);
  const std::size_t skew = reinterpret_cast<std::uintptr_t>(at) % kLineBytes;
  for (std::size_t done = 0; bytes != 0 && done < skew + bytes; done += kLineBytes)
    kFlushLine(begin - skew + done);
}

void flush_nothing(const void* /*at*/, std::size_t /*bytes*/) {}

// Copies, or with a null `from` zeroes, through the caches.
template <Flush kFlush>
void put_cached(char* to, const char* from, std::size_t bytes) {
  from != nullptr ? std::memcpy(to, from, bytes) : std::memset(to, 0, bytes);
  kFlush(to, bytes);
}

#ifdef __x86_64__

void clwb(const char* line) { __asm__ volatile("clwb %0" : : "m"(*line) : "memory"); }
void clflushopt(const char* line) { __asm__ volatile("clflushopt %0" : : "m"(*line) : "memory"); }
void clflush(const char* line) { __asm__ volatile("clflush %0" : : "m"(*line) : "memory"); }
void drain_stores() { _mm_sfence(); }

// Whole lines go past the caches, and so need no flush.
template <Flush kFlush>
void put(char* to, const char* from, std::size_t bytes, unsigned flags) {
  if ((flags & PMEM2_F_MEM_NONTEMPORAL) == 0) return put_cached<kFlush>(to, from, bytes);
  const auto source = [&](std::size_t at) { return from != nullptr ? from + at : nullptr; };
  const std::size_t head = std::min(bytes, -reinterpret_cast<std::uintptr_t>(to) % kLineBytes);
  const std::size_t tail = head + (bytes - head) / kLineBytes * kLineBytes;
  put_cached<kFlush>(to, from, head);
  for (std::size_t at = head; at < tail; at += sizeof(__m128i)) {
    _mm_stream_si128(reinterpret_cast<__m128i*>(to + at),
                     from != nullptr ? _mm_loadu_si128(reinterpret_cast<const __m128i*>(from + at))
                                     : _mm_setzero_si128());
  }
  put_cached<kFlush>(to + tail, source(tail), bytes - tail);
}

#else

// To the point of persistence, where the CPU knows of one, and else to the point of coherency.
void dc_cvap(const char* line) {
  __asm__ volatile("sys #3, c7, c12, #1, %0" : : "r"(line) : "memory");
}
void dc_cvac(const char* line) { __asm__ volatile("dc cvac, %0" : : "r"(line) : "memory"); }
void drain_stores() { __asm__ volatile("dsb sy" : : : "memory"); }

template <Flush kFlush>
void put(char* to, const char* from, std::size_t bytes, unsigned /*flags*/) {
  put_cached<kFlush>(to, from, bytes);
}

#endif

template <Flush kFlush>
constexpr FlushRoutines kRoutines{
    .flush = kFlush,
    .drain = drain_stores,
    .copy =
        [](void* to, const void* from, std::size_t bytes, unsigned flags) {
          put<kFlush>(static_cast<char*>(to), static_cast<const char*>(from), bytes, flags);
          return to;
        },
    .set =
        [](void* to, int byte, std::size_t bytes, unsigned flags) {
          PMFUSE_CHECK(byte == 0);
          put<kFlush>(static_cast<char*>(to), nullptr, bytes, flags);
          return to;
        }};

}  // namespace

FlushRoutines FlushRoutines::built_in(bool flush_caches) {
  if (!flush_caches) return kRoutines<flush_nothing>;
#ifdef __x86_64__
  unsigned features = 0;
  unsigned other = 0;
  __get_cpuid_count(7, 0, &other, &features, &other, &other);
  if ((features & bit_CLWB) != 0) return kRoutines<flush_lines<clwb>>;
  return (features & bit_CLFLUSHOPT) != 0 ? kRoutines<flush_lines<clflushopt>>
                                          : kRoutines<flush_lines<clflush>>;
#else
  return (getauxval(AT_HWCAP) & HWCAP_DCPOP) != 0 ? kRoutines<flush_lines<dc_cvap>>
                                                  : kRoutines<flush_lines<dc_cvac>>;
#endif
}

void FlushRoutines::stream(void* to, const void* from, std::size_t bytes) const {
  const unsigned flags =
      PMEM2_F_MEM_NODRAIN | (bytes >= kNonTemporalBytesMin ? PMEM2_F_MEM_NONTEMPORAL : 0);
  if (from != nullptr) {
    copy(to, from, bytes, flags);
  } else {
    set(to, 0, bytes, flags);
  }
}

}  // namespace pmfuse
