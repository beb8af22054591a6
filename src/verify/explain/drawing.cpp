#include "verify/explain/drawing.h"

#include <set>
#include <span>

#include <fmt/format.h>

#include "format/checksum.h"
#include "verify/explain/wording.h"

namespace pmfuse::explain {
namespace {

class DiagramBuilder {
 public:
  // If `attributes` is null, the builder draws the durable view.
  DiagramBuilder(const Caches& caches, const SymbolMap& symbols, const LatestAttributes* attributes)
      : caches_(caches),
        symbols_(symbols),
        attributes_(attributes),
        medium_(is_latest() ? caches.cached() : caches.durable()) {}

  std::vector<Box> draw() && {
    // A mount would finish a committed intent, which changes what is reachable.
    if (!is_latest()) read_replay(intent_at(kCoffer, 0));
    const bool shows_leaks = !is_latest() && replayed_.empty();
    for (const auto& [offset, object] : symbols_.objects()) {
      const bool is_leak = shows_leaks && is_marked(medium_, object);
      Box box{object.id, std::string(name_of(object.kind)), object.name, offset,
              is_leak ? "leaked" : "unreachable"};
      if (object.kind == ObjectKind::kMap) {
        draw_map(object, box);
      } else if (object.kind == ObjectKind::kIntent) {
        draw_intent(object, box);
      } else {
        draw_fields(object, box);
      }
      // An object with no store yet is still on its free list, as far as anyone can see.
      if (!box.rows.empty()) boxes_[object.id] = std::move(box);
    }
    const std::set<int> reached = reach(/*after_replay=*/false);
    const std::set<int> reached_after_replay = reach(/*after_replay=*/true);
    std::vector<Box> boxes;
    for (auto& [id, box] : boxes_) {
      if (reached.contains(id)) box.standing = "reachable";
      if (reached.contains(id) != reached_after_replay.contains(id))
        box.replayed_standing = reached.contains(id) ? "unreachable" : "reachable";
      boxes.push_back(std::move(box));
    }
    return boxes;
  }

 private:
  bool is_latest() const { return attributes_ != nullptr; }
  bool is_committed_intent(Offset slot) const {
    return (medium_.load(slot) & 0xff) == PmIntent::kCommitted;
  }
  bool is_junk(Offset offset) const { return !is_latest() && !caches_.has_been_durable(offset); }

  // Notes what a mount would store, if the slot holds an intent that is committed and whole.
  void read_replay(Offset slot) {
    if (!is_committed_intent(slot)) return;
    std::vector<PmCommitWord> words(medium_.load(slot) >> 8);
    medium_.read(words.data(), slot + offsetof(PmIntent, words), std::span(words).size_bytes());
    if (intent_checksum(words) != medium_.load(slot + offsetof(PmIntent, checksum))) return;
    for (const PmCommitWord& word : words) {
      if (word.link_count() == 0) replayed_[word.offset()] = word.value;
      for (std::uint64_t i = 0; i < word.link_count(); ++i)
        replayed_[word.offset() + i * sizeof(PmLink)] = Pointer(word.value).in_run(i).bits();
    }
  }

  Box::Row row(Offset offset, std::uint64_t bytes, std::string field, std::string value) const {
    std::string lines;
    for (std::uint64_t i = 0; i < lines_in(offset, bytes); ++i)
      lines.push_back(caches_.state_of(offset + i * kLineBytes));
    return {offset, bytes, lines, std::move(field), std::move(value)};
  }

  void draw_fields(const Object& object, Box& box) const {
    for (const Field& field : fields_of(object)) {
      Box::Row drawn = row(field.offset, field.bytes, field.name, "");
      if (drawn.lines.find_first_not_of(kUntouched) == std::string::npos) continue;
      if (field.is_link && is_unused(object, field)) continue;
      if (object.kind != ObjectKind::kPage && is_junk(field.offset)) {
        drawn.value = "junk";
      } else if (field.is_link) {
        draw_link(field, drawn);
      } else {
        drawn.value = value_of(object, field);
      }
      draw_replay(field, drawn);
      box.rows.push_back(std::move(drawn));
    }
    if (!is_latest() || box.rows.empty()) return;
    if (const auto held = attributes_->find(object.offset); held != attributes_->end())
      box.rows.push_back(
          {object.offset + object.bytes, 0, "", "DRAM", word_attributes(held->second)});
  }

  // Most links of a node or an inode are null in both views, and would only take up room.
  bool is_unused(const Object& object, const Field& link) const {
    if (object.kind == ObjectKind::kEntry || link.name == "root" || link.name == "slots[0]")
      return false;
    const auto points = [&](const Medium& medium, Epoch epoch) {
      return static_cast<bool>(follow(medium, link.offset, epoch).value_or(Pointer()));
    };
    return !points(caches_.cached(), symbols_.epoch()) && !points(caches_.cached(), kNoEpoch) &&
           !(caches_.has_been_durable(link.offset) && points(caches_.durable(), kNoEpoch));
  }

  void draw_link(const Field& link, Box::Row& drawn) const {
    const Pointer pointer =
        follow(medium_, link.offset, is_latest() ? symbols_.epoch() : kNoEpoch).value_or(Pointer());
    drawn.value = symbols_.name_of(pointer);
    drawn.points_to = target_of(link, pointer);
  }

  // A link to the parent gets no arrow.
  int target_of(const Field& link, Pointer pointer) const {
    const Object* const target = symbols_.object_at(pointer.offset());
    return target != nullptr && link.name != "parent" ? target->id : -1;
  }

  void draw_replay(const Field& field, Box::Row& drawn) const {
    const auto found = replayed_.find(field.offset);
    if (found == replayed_.end()) return;
    const std::uint64_t word = found->second;
    std::string value = field.is_link ? symbols_.name_of(Pointer(word)) : word_selector(word);
    if (value == drawn.value) return;
    drawn.replayed_value = std::move(value);
    if (field.is_link) drawn.replayed_points_to = target_of(field, Pointer(word));
  }

  static std::string word_selector(std::uint64_t selector) {
    return fmt::format("twins[{}]", twin_of(selector));
  }

  std::string value_of(const Object& object, const Field& field) const {
    if (field.name == "selector") return word_selector(medium_.load(field.offset));
    if (field.name.starts_with("twins")) return word_twin(medium_, field.offset);
    if (field.name == "name") return short_name(name_in_entry(medium_, object.offset));
    return object.kind == ObjectKind::kPage ? "" : "data";
  }

  // A row for each line of the map that has a word for one of the objects.
  void draw_map(const Object& map, Box& box) const {
    std::map<Offset, std::uint64_t> marked_by_line;
    for (const auto& [offset, object] : symbols_.objects()) {
      if (object.kind != ObjectKind::kMap && object.kind != ObjectKind::kIntent)
        marked_by_line[map_word_at(offset) / kLineBytes * kLineBytes] += is_marked(medium_, object);
    }
    for (const auto& [line, marked] : marked_by_line) {
      const std::uint64_t page = (line - map.offset) / 8;
      box.rows.push_back(row(line, kLineBytes, fmt::format("[{}..{}]", page, page + 7),
                             counted(marked, "object") + " allocated"));
    }
    box.standing = "reachable";
  }

  void draw_intent(const Object& slot, Box& box) const {
    const std::uint64_t header = medium_.load(slot.offset);
    box.rows.push_back(row(slot.offset, kLineBytes, "header", word_intent_header(header)));
    box.standing = "reachable";
    if (!is_committed_intent(slot.offset)) return;
    Offset at = slot.offset + offsetof(PmIntent, words);
    for (std::string& word : word_commit_words(medium_, slot.offset, header >> 8, symbols_)) {
      box.rows.push_back(row(at, sizeof(PmCommitWord), "", std::move(word)));
      at += sizeof(PmCommitWord);
    }
  }

  // The objects to which links lead from the root.
  std::set<int> reach(bool after_replay) const {
    std::set<int> reached;
    std::vector<int> to_visit = {symbols_.object_at(root_inode_at(kCoffer))->id};
    while (!to_visit.empty()) {
      const auto box = boxes_.find(to_visit.back());
      to_visit.pop_back();
      if (box == boxes_.end() || !reached.insert(box->first).second) continue;
      for (const Box::Row& link : box->second.rows) {
        const bool is_replayed = after_replay && !link.replayed_value.empty();
        to_visit.push_back(is_replayed ? link.replayed_points_to : link.points_to);
      }
    }
    return reached;
  }

  const Caches& caches_;
  const SymbolMap& symbols_;
  const LatestAttributes* const attributes_;
  const Medium& medium_;
  std::map<Offset, std::uint64_t> replayed_;  // A selector, or the pointer of a link.
  std::map<int, Box> boxes_;
};

}  // namespace

std::vector<Box> draw_latest(const Caches& caches, const SymbolMap& symbols,
                             const LatestAttributes& attributes) {
  return DiagramBuilder(caches, symbols, &attributes).draw();
}

std::vector<Box> draw_durable(const Caches& caches, const SymbolMap& symbols) {
  return DiagramBuilder(caches, symbols, nullptr).draw();
}

}  // namespace pmfuse::explain
