#include "preload/atlas.h"

#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>

#include <algorithm>
#include <climits>
#include <mutex>

#include "preload/convert.h"
#include "preload/direct_coffer.h"
#include "preload/inside.h"
#include "preload/late_libraries.h"
#include "preload/mounts.h"

namespace pmfuse::preload {

constinit Lock atlas_lock;

namespace {

constexpr std::size_t kNotBelow = std::string::npos;

// A mount whose coffers are not yet known, or a coffer. Places are added and never freed.
struct Place {
  enum State { kMount, kCoffer, kAttached, kRefused, kSpent };

  const std::string path;
  std::atomic<State> state;
  Place* const next;
  // Where the rest of `path` begins, if the working directory is above it.
  std::atomic<std::size_t> from_working{kNotBelow};
  DirectCoffer coffer;
};

enum class Knowledge { kNone, kNoMounts, kMounts, kWithdrawn };
enum class Working { kUnknown, kKnown, kRefused };  // The last is in a coffer that refused us.

// These change under atlas_lock.
constinit std::atomic<Knowledge> knowledge{Knowledge::kNone};
constinit std::atomic<Working> working{Working::kUnknown};
constinit std::atomic<int> unseen_walks{0};
constinit std::atomic<Place*> first_place{nullptr};

std::string_view without_leading_noise(std::string_view path) {
  while (path.starts_with('/') || path.starts_with("./")) path.remove_prefix(1);
  return path;
}

// What follows `directory` in `path`, which may have extra slashes and dots. "/" if nothing does.
std::optional<std::string_view> rest_below(std::string_view directory, std::string_view path) {
  while (!directory.empty()) {
    if (directory.starts_with('/')) directory.remove_prefix(1);
    path = without_leading_noise(path);
    // Usually all of it matches at once.
    const std::string_view part =
        path.starts_with(directory) ? directory : directory.substr(0, directory.find('/'));
    if (!path.starts_with(part)) return {};
    path.remove_prefix(part.size());
    directory.remove_prefix(part.size());
    if (!part.empty() && !path.empty() && !path.starts_with('/')) return {};
  }
  while (path.starts_with('/')) path.remove_prefix(1);
  return path.empty() ? "/" : path;
}

Place* find_place(std::string_view path, std::string_view& rest) {
  const bool is_absolute = path.starts_with('/');
  for (Place* place = first_place; place != nullptr; place = place->next) {
    const std::size_t skipped = is_absolute ? 0 : place->from_working.load();
    if (skipped == kNotBelow || place->state == Place::kSpent) continue;
    if (const auto found = rest_below(std::string_view(place->path).substr(skipped), path)) {
      rest = *found;
      return place;
    }
  }
  return nullptr;
}

// From here on, under atlas_lock.

void forget_working_directory() {
  working = Working::kUnknown;
  if (Description* const held = working_slot.exchange(nullptr)) {
    const std::scoped_lock lock(table_lock);
    close_description(*held);
  }
}

void add_place(std::string_view path, Place::State state) {
  first_place = new Place{.path = std::string(path), .state = state, .next = first_place};
}

void survey_mounts() {
  for_each_mount([](std::string_view path, bool is_pmfuse) {
    if (is_pmfuse) add_place(path, Place::kMount);
  });
  knowledge = first_place != nullptr ? Knowledge::kMounts : Knowledge::kNoMounts;
}

// A walk in this process would not see what is mounted inside the coffer.
bool has_mount_within(const std::string& coffer) {
  bool is_found = false;
  for_each_mount([&](std::string_view path, bool /*is_pmfuse*/) {
    is_found = is_found || rest_below(coffer, path).value_or("/") != "/";
  });
  if (is_found) remark(&Tally::not_attached, "something is mounted within " + coffer);
  return is_found;
}

void explore_locked(Place& place) {
  if (place.state == Place::kMount) {
    const Outcome<std::vector<std::string>> coffers = find_direct_coffers(place.path);
    if (!coffers) remark(&Tally::not_attached, coffers.error().message);
    if (coffers && coffers->empty()) {
      remark(&Tally::not_attached,
             place.path + " has no direct coffer, or this user cannot open its pool");
    }
    for (const std::string& path : coffers.value_or(std::vector<std::string>())) {
      add_place(path, Place::kCoffer);
    }
    place.state = Place::kSpent;
    forget_working_directory();
  } else if (place.state == Place::kCoffer) {
    const bool is_attached = !has_mount_within(place.path) && place.coffer.attach(place.path);
    place.state = is_attached ? Place::kAttached : Place::kRefused;
  }
}

// The kernel's name for the working directory may be out of date, so the inodes must agree.
void hold_working_directory(DirectCoffer& coffer, std::string_view path) {
  struct statx truth {};
  if (::statx(AT_FDCWD, "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC, STATX_INO, &truth) != 0 ||
      makedev(truth.stx_dev_major, truth.stx_dev_minor) != coffer.attachment().device()) {
    return;
  }
  const std::scoped_lock lock(table_lock);
  const Attachment::Call call(coffer.attachment());
  if (!call) return;
  auto file = coffer.files().open({coffer.files().root(), path}, O_PATH | O_DIRECTORY);
  if (!file || (*file)->ino() != truth.stx_ino) return;
  coffer.use();
  Description& description = make_description(coffer);
  description.file = *std::move(file);
  description.path = path;
  working_slot = &description;
}

// Returns the place that must be explored first, if there is one.
Place* learn_working_directory() {
  static constinit std::array<char, PATH_MAX> name{};
  // libc's getcwd would allocate if the name were too long.
  const bool has_name = ::syscall(SYS_getcwd, name.data(), name.size()) > 0 && name[0] == '/';
  std::string_view rest;
  Place* const inside = has_name ? find_place(name.data(), rest) : nullptr;
  if (inside != nullptr && inside->state < Place::kAttached) return inside;
  if (inside != nullptr && inside->state == Place::kAttached) {
    hold_working_directory(inside->coffer, rest);
  }
  for (Place* place = first_place; place != nullptr; place = place->next) {
    const auto below = has_name ? rest_below(name.data(), place->path) : std::nullopt;
    place->from_working = below && *below != "/" ? place->path.size() - below->size() : kNotBelow;
  }
  const bool is_refused = inside != nullptr && inside->state == Place::kRefused;
  working = is_refused ? Working::kRefused : Working::kKnown;
  return nullptr;
}

void discard_places() {
  forget_working_directory();
  for (Place* place = first_place.exchange(nullptr); place != nullptr; place = place->next) {
    if (place->state.exchange(Place::kSpent) == Place::kAttached) place->coffer.release();
  }
  if (knowledge != Knowledge::kWithdrawn) knowledge = Knowledge::kNone;
}

// Rare work on the atlas, which a thread in the library or a child of vfork never does.
void change_atlas(absl::FunctionRef<void()> change) {
  if (!is_in_program()) return;
  const Undisturbed undisturbed;
  const std::scoped_lock lock(atlas_lock);
  change();
}

void explore(Place& place) {
  const Undisturbed undisturbed;
  if (place.state == Place::kCoffer) load_pmem2();
  const std::scoped_lock lock(atlas_lock);
  explore_locked(place);
}

std::optional<Target> detour(Detour why) {
  count(why);
  return {};
}

std::optional<Target> locate_by_name(std::string_view path) {
  while (true) {
    const Knowledge known = knowledge;
    if (known == Knowledge::kNoMounts) return detour(Detour::kOutside);
    if (known == Knowledge::kWithdrawn) return detour(Detour::kWithdrawn);
    if (known == Knowledge::kNone) {
      change_atlas([] {
        if (knowledge == Knowledge::kNone) survey_mounts();
      });
      continue;
    }

    if (!path.starts_with('/')) {
      if (unseen_walks != 0) return detour(Detour::kNotServed);
      if (working == Working::kRefused) return detour(Detour::kNotAttached);
      if (working == Working::kUnknown) {
        Place* unexplored = nullptr;
        change_atlas([&] {
          if (knowledge == Knowledge::kMounts && working == Working::kUnknown) {
            unexplored = learn_working_directory();
          }
        });
        if (unexplored != nullptr) explore(*unexplored);
        continue;
      }
      if (Description* const start = working_slot) {
        return Target{.slot = &working_slot, .start = start, .path = path};
      }
    }

    std::string_view rest;
    Place* const place = find_place(path, rest);
    if (place == nullptr) return detour(Detour::kOutside);
    const Place::State state = place->state;
    if (state == Place::kAttached) return Target{.coffer = &place->coffer, .path = rest};
    if (state == Place::kRefused) return detour(Detour::kNotAttached);
    explore(*place);
  }
}

}  // namespace

std::optional<Target> locate(int directory, const char* path) {
  if (path == nullptr) return {};
  if (directory == AT_FDCWD || path[0] == '/') {
    const std::string_view name = path;
    return name.size() < PATH_MAX ? locate_by_name(name) : std::nullopt;
  }
  Description* const start = slot_of(directory);
  if (is_direct(start)) return Target{.slot = &slots[directory], .start = start, .path = path};
  return detour(start == kConvertedSlot ? Detour::kConverted : Detour::kOutside);
}

void note_new_working_directory() {
  if (knowledge == Knowledge::kMounts) change_atlas(forget_working_directory);
}

void begin_unseen_walk() { ++unseen_walks; }

void end_unseen_walk() {
  note_new_working_directory();
  --unseen_walks;
}

void discard_atlas() { change_atlas(discard_places); }

void let_go() {
  const int saved_errno = errno;
  discard_atlas();
  convert_all(Cause::kProcessChange);
  errno = saved_errno;
}

void withdraw(Cause cause) {
  const int saved_errno = errno;
  change_atlas([] {
    knowledge = Knowledge::kWithdrawn;
    discard_places();
  });
  convert_all(cause);
  errno = saved_errno;
}

void forget_atlas() {
  if (knowledge != Knowledge::kMounts) return;
  knowledge = Knowledge::kNone;
  first_place = nullptr;
  working = Working::kUnknown;
}

}  // namespace pmfuse::preload
