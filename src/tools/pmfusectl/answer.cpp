#include "tools/pmfusectl/answer.h"

#include <cstring>

#include "base/log.h"
#include "base/sizes.h"

namespace pmfuse {

Outcome<Json> ask_for_json(const std::string& path, const ControlWords& words) {
  Json answer =
      Json::parse(PMFUSE_TRY(ask_daemon(path, words)), nullptr, /*allow_exceptions=*/false);
  if (answer.is_object()) return Outcome<Json>(tl::in_place, std::move(answer));
  return problem(EPROTO, path + " did not answer as a pmfuse mount does");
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

int report_failure(const Problem& problem, bool as_json, int status) {
  log_line(LogLevel::kError, problem.message);
  const char* const name = strerrorname_np(problem.error);
  if (as_json)
    print_answer({{"error", name == nullptr ? "EIO" : name}, {"message", problem.message}});
  return status;
}

}  // namespace pmfuse
