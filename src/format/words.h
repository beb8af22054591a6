// The encodings that fit one 8-byte word, and so change atomically.
#pragma once

#include <algorithm>
#include <compare>
#include <cstdint>

#include "media/medium.h"

namespace pmfuse {

// Sealed words and latest pointers both keep a value in the low 46 bits.
inline constexpr int kValueBits = 46;
inline constexpr std::uint64_t kValueMask = (1ULL << kValueBits) - 1;

// A sealed word carries a check of its value in the top 18 bits. Neither all zeros nor all ones is
// sealed, so a wiped link does not pass for a hole or for the end of a directory.
constexpr std::uint64_t seal(std::uint64_t value) {
  return value | ((value + 1) * 0x9e3779b97f4a7c15ULL & ~kValueMask);
}
constexpr bool is_sealed(std::uint64_t word) { return seal(word & kValueMask) == word; }

static_assert(!is_sealed(0) && !is_sealed(~0ULL));

// What a link holds: the offset of a line, with a tag in the six low bits. Zero is null.
class Pointer {
 public:
  constexpr Pointer() = default;
  constexpr explicit Pointer(Offset offset, unsigned tag = 0) : bits_(offset | tag) {}

  constexpr Offset offset() const { return bits_ & ~(kLineBytes - 1); }
  constexpr unsigned tag() const { return bits_ & (kLineBytes - 1); }
  constexpr std::uint64_t bits() const { return bits_; }
  constexpr explicit operator bool() const { return bits_ != 0; }
  constexpr bool operator==(const Pointer&) const = default;

  // Member `index` of a run that starts with this pointer: consecutive pages, or all null.
  constexpr Pointer in_run(std::uint64_t index) const {
    return Pointer(bits_ == 0 ? 0 : bits_ + index * kPageBytes);
  }

 private:
  std::uint64_t bits_ = 0;
};

// Tags in a name index. A slot points to a chain of entries, or, with this tag, to a node. An
// entry's target in a directory is tagged with the file type, mode >> 12.
inline constexpr unsigned kIndexNodeTag = 1;
// Tags in a file tree: the height of what is pointed to (0 is a data page), and for a data page
// whether it is only reserved, and reads as zeros. A reserved page that is also provisional becomes
// a hole again after a crash. A page in a whole extent (layout.h) says so too, and so does a
// written page to which other links may point (core/fs/clone.h).
inline constexpr unsigned kHeightTagMask = 7;
inline constexpr unsigned kUnwrittenTag = 8;
inline constexpr unsigned kSharedTag = 16;
inline constexpr unsigned kProvisionalTag = kUnwrittenTag | 16;

inline constexpr unsigned kWholeTag = 32;
constexpr bool is_page_tag(unsigned tag) {
  return (tag & ~(kWholeTag | kUnwrittenTag)) == 0 || tag == kProvisionalTag || tag == kSharedTag;
}

// Each writable mount of a coffer has an epoch, from 1 to kEpochMax and round again. A latest
// pointer counts only during the epoch in its top bits.
using Epoch = std::uint32_t;
inline constexpr Epoch kNoEpoch = 0;
inline constexpr Epoch kEpochMax = (1U << (64 - kValueBits)) - 1;

constexpr std::uint64_t latest_word(Pointer pointer, Epoch epoch) {
  return pointer.bits() | std::uint64_t{epoch} << kValueBits;
}
constexpr Epoch epoch_of(std::uint64_t latest) { return static_cast<Epoch>(latest >> kValueBits); }

// The checksum of the first bytes of a page. It is kept in the latest word of the link to the page,
// which is idle while the two views agree. As it has no epoch, no view takes it for a pointer.
struct PageSum {
  static constexpr std::uint64_t kMarker = 1ULL << (kValueBits - 1);

  // Any other word says that the sum is unknown, which is the sum of no bytes.
  static constexpr PageSum in(std::uint64_t latest) {
    const std::uint64_t bytes = (latest ^ kMarker) >> 32;
    return bytes - 1 < kPageBytes ? PageSum{static_cast<std::uint32_t>(latest), bytes} : PageSum{};
  }
  constexpr std::uint64_t word() const { return bytes == 0 ? 0 : kMarker | bytes << 32 | crc; }
  constexpr bool operator==(const PageSum&) const = default;

  std::uint32_t crc = ~0U;  // See extend_crc().
  std::uint64_t bytes = 0;
};

// An inode's selector: its generation, and which twin is current. The choice takes two bits, 01
// or 10, so that one flipped bit cannot bring back the older twin.
constexpr std::uint64_t selector_word(std::uint64_t generation, unsigned twin) {
  return generation << 2 | (twin + 1);
}
constexpr std::uint64_t generation_of(std::uint64_t selector) { return selector >> 2; }
// 0 or 1, or more if the word is damaged.
constexpr unsigned twin_of(std::uint64_t selector) { return (selector - 1) & 3; }

struct Time {
  std::int64_t seconds = 0;
  std::uint32_t nanoseconds = 0;
  constexpr auto operator<=>(const Time&) const = default;
};

// A time has 34 bits of seconds from 1901 and 30 of nanoseconds. Like ext4, it clamps to 2446.
// Packed times order as times do.
inline constexpr std::int64_t kSecondsMin = -(1LL << 31);
inline constexpr std::int64_t kSecondsMax = kSecondsMin + (1LL << 34) - 1;

constexpr std::uint64_t pack_time(Time time) {
  const std::int64_t seconds = std::clamp(time.seconds, kSecondsMin, kSecondsMax);
  const std::uint32_t nanoseconds = seconds == time.seconds ? time.nanoseconds : 0;
  return static_cast<std::uint64_t>(seconds - kSecondsMin) << 30 |
         std::min(nanoseconds, 999'999'999U);
}
constexpr Time unpack_time(std::uint64_t word) {
  return {static_cast<std::int64_t>(word >> 30) + kSecondsMin,
          std::min(static_cast<std::uint32_t>(word & ((1U << 30) - 1)), 999'999'999U)};
}

}  // namespace pmfuse
