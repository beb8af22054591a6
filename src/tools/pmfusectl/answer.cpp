#include "tools/pmfusectl/answer.h"

#include <cstring>

#include "base/log.h"
#include "base/sizes.h"

namespace pmfuse {

Outcome<Json> object_in(const Outcome<std::string>& answer, const std::string& path) {
  if (!answer) return tl::unexpected(answer.error());
  Json object = Json::parse(*answer, nullptr, /*allow_exceptions=*/false);
  if (object.is_object()) return Outcome<Json>(tl::in_place, std::move(object));
  return problem(EPROTO, path + " did not answer as a pmfuse mount does");
}

Outcome<Json> ask_for_json(const std::string& path, const ControlWords& words) {
  return object_in(ask_daemon(path, words), path);
}

Outcome<Json> query_for_json(const std::string& path, const ControlWords& words) {
  return object_in(query_daemon(path, words), path);
}

void print_answer(const Json& json) {
  fmt::print("{}\n", json.dump(2, ' ', false, Json::error_handler_t::replace));
}

std::string field_text(const std::string& name, const Json& value) {
  if (value.is_string()) return value.get<std::string>();
  if (value.is_boolean()) return value.get<bool>() ? "yes" : "no";
  if (value.is_number_unsigned() && name.ends_with("_bytes")) {
    return format_size(value.get<std::uint64_t>());
  }
  return value.dump();
}

std::string name_of_coffer(const Json& coffer) {
  const Json path = coffer.value("path", Json());
  return "coffer " + field_text("", path.is_null() ? coffer.value("id", Json()) : path);
}

Json failure_as_json(const Problem& problem) {
  const char* const name = strerrorname_np(problem.error);
  return {{"error", name == nullptr ? "EIO" : name}, {"message", problem.message}};
}

int report_failure(const Problem& problem, bool as_json, int status) {
  log_line(LogLevel::kError, problem.message);
  if (as_json) print_answer(failure_as_json(problem));
  return status;
}

}  // namespace pmfuse
