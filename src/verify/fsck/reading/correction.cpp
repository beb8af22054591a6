#include "verify/fsck/reading/correction.h"

#include "format/checksum.h"

namespace pmfuse {
namespace {

// True of null, and of a pointer to the start of an allocated object, with a tag that suits it.
bool is_plausible_pointer(const Pool& pool, Pointer pointer) {
  if (!pointer) return true;
  const Offset offset = pointer.offset();
  if ((pointer.tag() & kWholeTag) != 0)
    return is_page_tag(pointer.tag()) && pool.can_hold_page(pointer, offset / kPageBytes);
  if (!pool.can_hold(offset, kLineBytes)) return false;
  const std::uint64_t word = read_word(pool, map_word_at(offset));
  const PageKind kind = kind_of(word);
  if (kind == PageKind::kData) return offset % kPageBytes == 0 && is_page_tag(pointer.tag());
  if (kind == PageKind::kShared)
    return offset % kPageBytes == 0 && (pointer.tag() & ~kSharedTag) == 0;
  if (!has_slots(kind) || offset % slot_bytes(kind) != 0) return false;
  constexpr unsigned kTypeTagMax = 15;
  const unsigned tag_max = kind == PageKind::kInodes   ? kTypeTagMax
                           : kind == PageKind::kLines8 ? kTreeHeightMax
                                                       : 0;
  return (detail_of(word) & slot_bit(kind, offset)) != 0 && pointer.tag() <= tag_max;
}

// The largest slot that may start at the offset, with zeros for the rest.
struct SlotImage {
  SlotImage(const Pool& pool, Offset offset) {
    for (std::size_t slot = kLineBytes; slot <= bytes.size(); slot *= 2) {
      if (pool.can_hold(offset, slot) && pool.medium().probe(offset, slot)) size = slot;
    }
    if (size != 0) pool.medium().read(bytes.data(), offset, size);
  }

  template <class T>
  T at(std::size_t position) const {
    T value;
    std::memcpy(&value, &bytes[position], sizeof value);
    return value;
  }
  std::string_view text(std::size_t position, std::size_t length) const {
    return {reinterpret_cast<const char*>(&bytes[position]), length};
  }
  // Searches [begin, end).
  std::optional<std::size_t> correct(std::size_t begin, std::size_t end,
                                     absl::FunctionRef<bool()> is_sound) {
    const auto index =
        correct_byte(std::span(bytes).subspan(begin, std::min(end, size) - begin), is_sound);
    return index ? std::optional(begin + *index) : std::nullopt;
  }

  std::array<std::byte, sizeof(PmTreeNode)> bytes{};
  std::size_t size = 0;
};

}  // namespace

std::optional<std::size_t> correct_byte(std::span<std::byte> bytes,
                                        absl::FunctionRef<bool()> is_sound) {
  unsigned matches = 0;
  std::size_t index = 0;
  std::byte value{};
  for (std::size_t i = 0; i < bytes.size(); ++i) {
    const std::byte stored = bytes[i];
    for (unsigned change = 1; change <= 0xff; ++change) {
      bytes[i] = stored ^ static_cast<std::byte>(change);
      if (!is_sound()) continue;
      ++matches;
      index = i;
      value = bytes[i];
    }
    bytes[i] = stored;
  }
  if (matches != 1) return std::nullopt;
  bytes[index] = value;
  return index;
}

std::optional<std::uint64_t> correct_word(std::uint64_t word,
                                          absl::FunctionRef<bool(std::uint64_t)> is_plausible) {
  if (is_sealed(word)) return word & kValueMask;
  if (word == kBrokenLink || word == 0 || word == ~0ULL) return std::nullopt;
  const auto is_sound = [&] { return is_sealed(word) && is_plausible(word & kValueMask); };
  if (correct_byte(std::as_writable_bytes(std::span(&word, 1)), is_sound)) return word & kValueMask;

  // `is_plausible` reads the maps, which may be damaged too, and so may have refused the right
  // value. For a single flipped bit the check bits suffice, so try again without it.
  std::optional<std::uint64_t> value;
  for (int bit = 0; bit < 64; ++bit) {
    const std::uint64_t candidate = word ^ 1ULL << bit;
    if (!is_sealed(candidate)) continue;
    if (value) return std::nullopt;
    value = candidate & kValueMask;
  }
  return value;
}

std::optional<Pointer> recover_link(const Pool& pool, Offset link) {
  const std::optional<std::uint64_t> bits =
      correct_word(read_word(pool, link),
                   [&](auto candidate) { return is_plausible_pointer(pool, Pointer(candidate)); });
  if (!bits) return std::nullopt;
  return Pointer(*bits);
}

std::optional<Offset> recover_gate(const Pool& pool, CofferId id) {
  return correct_word(read_word(pool, gate_link_at(id)), [&](Offset gate) {
    const Pool whole(pool.medium(), pool.superblock());
    return gate % kInodeBytes == 0 && is_plausible_pointer(whole, Pointer(gate));
  });
}

WordEdit edit_of_byte(const Pool& pool, Offset offset, std::byte value) {
  WordEdit edit{offset / 8 * 8, pool.medium().load(offset / 8 * 8)};
  std::as_writable_bytes(std::span(&edit.second, 1))[offset % 8] = value;
  return edit;
}

std::optional<CorrectedEntry> correct_entry(const Pool& pool, Offset entry, Offset index) {
  SlotImage slot(pool, entry);
  // One bad byte in the name leaves the links sealed, and junk is not worth the search.
  if (!is_sealed(slot.at<std::uint64_t>(offsetof(PmEntry, target)))) return std::nullopt;
  const auto key = [&] { return slot.at<std::uint64_t>(offsetof(PmEntry, key)); };
  const auto name = [&] {
    return slot.text(offsetof(PmEntry, name), slot.at<std::uint8_t>(offsetof(PmEntry, name_bytes)));
  };
  const auto at = slot.correct(offsetof(PmEntry, key), entry_bytes(name().size()), [&] {
    return !name().empty() && entry_bytes(name().size()) <= slot.size &&
           key() == name_key(name(), pool.superblock().hash_seed, index);
  });
  if (!at) return std::nullopt;
  return CorrectedEntry{edit_of_byte(pool, entry + *at, slot.bytes[*at]), key(),
                        std::string(name())};
}

std::optional<CorrectedValue> correct_value(const Pool& pool, Offset value) {
  SlotImage slot(pool, value);
  CorrectedValue corrected{};
  std::string paged;
  const auto is_sound = [&] {
    const auto [size_bytes, checksum] = slot.at<PmValue>(0);
    if (size_bytes > kXattrBytesMax || value_object_bytes(size_bytes) > slot.size) return false;
    corrected.size_bytes = size_bytes;
    corrected.pages.clear();
    if (value_page_count(size_bytes) == 0)
      return value_checksum(slot.text(sizeof(PmValue), size_bytes)) == checksum;
    for (std::uint64_t i = 0; i < value_page_count(size_bytes); ++i) {
      const auto word = slot.at<std::uint64_t>(sizeof(PmValue) + 8 * i);
      if (!is_sealed(word) || !pool.can_hold(word & kValueMask, kPageBytes)) return false;
      corrected.pages.push_back(word & kValueMask);
    }
    paged.resize(corrected.pages.size() * kPageBytes);
    for (std::size_t i = 0; i < corrected.pages.size(); ++i)
      pool.medium().read(&paged[i * kPageBytes], corrected.pages[i], kPageBytes);
    return value_checksum(std::string_view(paged).substr(0, size_bytes)) == checksum;
  };
  const auto at = slot.correct(0, value_object_bytes(slot.at<PmValue>(0).size_bytes), is_sound);
  if (!at || !is_sound()) return std::nullopt;
  corrected.edit = edit_of_byte(pool, value + *at, slot.bytes[*at]);
  return corrected;
}

}  // namespace pmfuse
