#include "fuzz/mutations.h"

#include <sys/stat.h>

#include <algorithm>
#include <random>

#include "format/checksum.h"
#include "format/superblock.h"
#include "verify/fsck/reading/index_listing.h"
#include "verify/fsck/reading/inode_recovery.h"
#include "verify/fsck/reading/space_maps.h"

namespace pmfuse {
namespace {

enum Action {
  kFlipBit,
  kAdd,
  kSetByte,
  kFlipSharedTag,
  kZeroWord,
  kPointAt,
  kRetarget,
  kCopyWord,
  kCopyObject,
  kZeroObject,
  kScribble,
  kZeroPage,
  kLose,
  kActionCount
};

template <class T>
void update(Medium& medium, Offset offset, const std::function<void(T&)>& edit) {
  T object;
  medium.read(&object, offset, sizeof object);
  edit(object);
  medium.copy(offset, &object, sizeof object);
}

// Makes a count agree with its inverse, and the map with its checksum.
void reseal_map(Offset word, Medium& medium) {
  if (kind_of(medium.load(word)) == PageKind::kShared)
    medium.store(word, shared_word(medium.load(word) & kShareCountMax));
  const Offset map = word / kPageBytes * kPageBytes;
  if (medium.is_lost(map, kPageBytes)) return;
  const std::uint64_t sum = map_checksum(medium.bytes_at(map), extent_of(map));
  medium.store(map, without_map_sum(medium.load(map)) | sum << kMapSumShift);
}

}  // namespace

Mutator::Mutator(Sample sample) {
  const auto medium = sample_image(sample).restore();
  const Pool pool = ObjectFinder(*medium).pool();
  hash_seed_ = pool.superblock().hash_seed;
  families_[kSuperblocks] = {{0, sizeof(PmSuperblock)},
                             {backup_superblock_at(medium->size_bytes()), sizeof(PmSuperblock)}};
  families_[kStateWords] = {{kPoolStateOffset, sizeof(PmPoolState)},
                            {kExtentTableOffset, pool.extent_count() * 8}};
  for (std::uint32_t extent = pool.root_coffer(); extent < pool.extent_count(); ++extent) {
    const std::uint64_t owner = pool.unseal(first_table_word_at(extent));
    if (owner == kFreeExtent) continue;
    if (names_whole_extent(owner)) {
      families_[kStateWords].push_back({first_table_word_at(extent), 8});
      families_[kData].push_back({extent * kExtentBytes, kPageBytes});
      continue;
    }
    if (owner == extent) add_home(pool, extent);
    for (std::uint64_t i = 0; i < kPagesPerExtent; ++i)
      add_objects_in(pool, extent * kExtentBytes + i * kPageBytes);
  }
  if (families_[kGates].empty()) families_[kGates] = families_[kDirectories];
}

void Mutator::add_home(const Pool& pool, CofferId coffer) {
  families_[kStateWords].push_back({coffer_at(coffer), sizeof(PmCoffer)});
  families_[kStateWords].push_back({first_table_word_at(coffer), 16});
  for (std::uint64_t slot = 0; slot < kIntentSlotCount; ++slot) {
    const Offset intent = intent_at(coffer, slot);
    if (slot == 0 || pool.medium().load(intent) != 0)
      families_[kIntents].push_back({intent, 2 * kLineBytes});
  }
}

void Mutator::add_objects_in(const Pool& pool, Offset page) {
  const std::uint64_t word = pool.medium().load(map_word_at(page));
  const PageKind kind = kind_of(word);
  if (kind == PageKind::kFree || kind == PageKind::kReserved) return;
  families_[kMapWords].push_back({map_word_at(page), 8});
  if (holds_data(kind)) families_[kData].push_back({page, kPageBytes});
  if (!has_slots(kind)) return;
  for_each_slot(page, word, [&](Offset slot) {
    if (kind != PageKind::kInodes) {
      if (kind != PageKind::kLines1) families_[kNodesAndValues].push_back({slot, slot_bytes(kind)});
      return;
    }
    const PmAttributes attributes = pool.inode(slot).twin.attributes;
    const bool is_directory = S_ISDIR(attributes.mode);
    if (is_gate(attributes)) families_[kGates].push_back({slot, offsetof(PmInode, inline_data)});
    families_[is_directory ? kDirectories : kFiles].push_back(
        {slot, offsetof(PmInode, inline_data) + 8});
    for (const Offset index : {xattr_link_of(slot), root_link_of(slot)}) {
      for (const IndexEntry& entry : list_index(pool, index).entries) {
        families_[kEntries].push_back({entry.offset, sizeof(PmEntry), index});
      }
      if (!is_directory) break;
    }
  });
}

const Mutator::Object& Mutator::pick(std::uint8_t family, std::uint8_t member) const {
  const std::vector<Object>& objects = families_[family % kFamilyCount];
  return objects[member % objects.size()];
}

void Mutator::apply(const Mutation& mutation, SimulatedMedium& medium) const {
  const Object& object = pick(mutation.family, mutation.member);
  const auto value = std::bit_cast<std::array<std::uint8_t, 4>>(mutation.value);
  const Object& other = pick(value[0], value[1]);
  const Object& sibling = pick(mutation.family, value[1]);
  const Offset at = object.offset + mutation.word % (object.bytes / 8) * 8;
  const std::uint64_t old = medium.load(at);
  // Where a durable word would be, if the object has links.
  const Offset link = object.offset + (at - object.offset) / sizeof(PmLink) * sizeof(PmLink);

  switch ((mutation.action & 0x7f) % kActionCount) {
    case kFlipBit:
      medium.store(at, old ^ 1ULL << value[0] % 64);
      break;
    case kAdd:
      medium.store(at, old + (static_cast<std::uint64_t>(static_cast<std::int8_t>(value[0]))
                              << value[1] % 64));
      break;
    case kSetByte:
      medium.copy(at + value[0] % 8, &value[1], 1);
      break;
    case kFlipSharedTag:
      medium.store(link, seal((medium.load(link) ^ kSharedTag) & kValueMask));
      break;
    case kZeroWord:
      medium.store(at, 0);
      break;
    case kPointAt:
      // The tags from 16 up make sense only for pages, so they are tried less often.
      medium.store(link, seal(Pointer(other.offset / kLineBytes * kLineBytes,
                                      value[2] % (value[3] % 4 == 0 ? 64 : 16))
                                  .bits()));
      break;
    case kRetarget:  // Keeps the tag, and stays in the same page or moves by whole pages or
                     // extents.
      medium.store(link, seal((medium.load(link) +
                               (static_cast<std::uint64_t>(static_cast<std::int8_t>(value[0]))
                                << (value[1] % 4 == 3 ? 21 : 6 + value[1] % 4 * 3))) &
                              kValueMask));
      break;
    case kCopyWord:
      medium.store(at, medium.load(sibling.offset + (at - object.offset) % sibling.bytes));
      break;
    case kCopyObject: {
      std::vector<std::byte> bytes(std::min(object.bytes, sibling.bytes));  // The two may overlap.
      medium.read(bytes.data(), sibling.offset, bytes.size());
      medium.copy(object.offset, bytes.data(), bytes.size());
      break;
    }
    case kZeroObject:
      medium.zero(object.offset, object.bytes);
      break;
    case kScribble: {
      std::mt19937_64 random(mutation.value);
      for (Offset word = at; word < object.offset + object.bytes; word += 8)
        medium.store(word, random());
      break;
    }
    case kZeroPage:
      medium.zero(at / kPageBytes * kPageBytes, kPageBytes);
      break;
    default:
      // Seldom, since metadata on bad blocks is not repaired.
      if (value[0] % 4 == 0) medium.lose(at / kLineBytes * kLineBytes, kLineBytes);
      break;
  }
  if ((mutation.action & 0x80) != 0)
    reseal(static_cast<Family>(mutation.family % kFamilyCount), object, at, medium);
}

void Mutator::reseal(Family family, const Object& object, Offset word, Medium& medium) const {
  const std::uint64_t position = word - object.offset;
  const auto reseal_word = [&] { medium.store(word, seal(medium.load(word) & kValueMask)); };
  switch (family) {
    case kSuperblocks:
      update<PmSuperblock>(medium, object.offset,
                           [](PmSuperblock& copy) { copy.checksum = superblock_checksum(copy); });
      break;
    case kIntents:
      update<PmIntent>(medium, object.offset, [](PmIntent& intent) {
        intent.checksum = intent_checksum(
            std::span(intent.words).first(std::min(intent.header >> 8, PmIntent::kWordsMax)));
      });
      break;
    case kFiles:
    case kDirectories:
    case kGates:
      if (position >= offsetof(PmInode, root) && position < offsetof(PmInode, twins)) reseal_word();
      reseal_inode(medium, object.offset);
      break;
    case kEntries: {
      if (position < offsetof(PmEntry, key)) reseal_word();
      const auto* entry = reinterpret_cast<const PmEntry*>(medium.bytes_at(object.offset));
      medium.store(object.offset + offsetof(PmEntry, key),
                   name_key({entry->name.data(), entry->name_bytes}, hash_seed_, object.index));
      break;
    }
    case kMapWords:
      reseal_map(word, medium);
      break;
    case kStateWords:
    case kNodesAndValues:
      reseal_word();
      break;
    default:
      break;
  }
}

}  // namespace pmfuse
