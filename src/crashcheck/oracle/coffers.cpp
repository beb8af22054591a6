// The model's operations on coffers. A coffer is a directory with settings, and every file knows
// which one it is in. The model knows nothing of extents: it is told when space has run out.
#include <algorithm>
#include <cerrno>

#include "crashcheck/oracle/model.h"

namespace pmfuse::crashcheck {

Settings settings_in(const Action& action) {
  constexpr std::uint64_t kQuotaUnitBytes = 2 << 20;
  const auto durability = std::ranges::find(kDurabilities, action.other) - kDurabilities.begin();
  return {static_cast<Settings::Durability>(durability),
          (action.numbers[0] + kQuotaUnitBytes - 1) / kQuotaUnitBytes * kQuotaUnitBytes};
}

std::optional<Change> Model::make_coffer(const Action& action, const Facts& facts) {
  const std::optional<Place> place = place_of(action.path);
  if (!place || place->file) return std::nullopt;
  if (tree_.settings_of(file(place->directory).coffer).durability == Settings::kDirect)
    return Change{.error = EPERM};
  std::optional<Change> change = make({Verb::kMkdir, action.path}, facts);
  file(facts.new_file).coffer = facts.new_file;
  file(facts.new_file).settings = settings_in(action);
  return change;
}

std::optional<Change> Model::set_coffer(const Action& action) {
  const std::optional<FileId> id = find(action.path);
  if (!id || (*id != tree_.root && !tree_.is_coffer(*id))) return std::nullopt;
  Settings& settings = file(*id).settings;
  const Settings wanted = settings_in(action);
  if ((wanted.durability == Settings::kDirect) != (settings.durability == Settings::kDirect))
    return Change{.error = EINVAL};
  settings = wanted;
  return Change{{*id}};
}

// What is in the coffer is not touched, but merely goes out of sight.
std::optional<Change> Model::delete_coffer(const Action& action) {
  const std::optional<Place> place = place_of(action.path);
  if (!place || !place->file || !tree_.is_coffer(*place->file)) return std::nullopt;
  const FileId coffer = *place->file;
  const bool is_in_use = std::ranges::any_of(
      handles_, [&](const auto& handle) { return file(handle.second).coffer == coffer; });
  const bool holds_another = std::ranges::any_of(tree_.paths(), [&](const auto& named) {
    return named.first.starts_with(action.path + "/") && tree_.is_coffer(named.second);
  });
  // Nothing says which of two reasons comes first.
  if (is_in_use && holds_another) return std::nullopt;
  if (is_in_use) return Change{.error = EBUSY};
  if (holds_another) return Change{.error = ECHILD};
  if (action.verb == Verb::kDeleteCoffer && !file(coffer).entries.empty())
    return Change{.error = ENOTEMPTY};
  remove_name(*place);
  return Change{{place->directory}};
}

}  // namespace pmfuse::crashcheck
