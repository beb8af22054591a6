// Asking a daemon for JSON, and showing it to people or to programs.
#pragma once

#include <string>

#include <nlohmann/json.hpp>

#include "control/client.h"

namespace pmfuse {

using Json = nlohmann::ordered_json;

// The answer is an object.
Outcome<Json> object_in(const Outcome<std::string>& answer, const std::string& path);
Outcome<Json> ask_for_json(const std::string& path, const ControlWords& words);
Outcome<Json> query_for_json(const std::string& path, const ControlWords& words);

void print_answer(const Json& json);
// A member's value, in the unit that its name calls for.
std::string field_text(const std::string& name, const Json& value);
// Such as "coffer /db", for an element of a list of coffers.
std::string name_of_coffer(const Json& coffer);
Json failure_as_json(const Problem& problem);
// Logs the problem, and for --json also prints it as an object. Returns `status`.
int report_failure(const Problem& problem, bool as_json, int status = 1);

}  // namespace pmfuse
