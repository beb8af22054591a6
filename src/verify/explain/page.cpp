// An explanation as JSON, and the page that shows it. The page's own text is in page/.
#include <absl/strings/str_replace.h>
#include <nlohmann/json.hpp>

#include "explain_page.h"
#include "verify/explain/explain.h"

namespace pmfuse::explain {
namespace {

using Json = nlohmann::ordered_json;

template <class T>
Json array_of(const std::vector<T>& items, Json (*convert)(const T&)) {
  Json array = Json::array();
  for (const T& item : items) array.push_back(convert(item));
  return array;
}

Json from_row(const Box::Row& row) {
  Json json = {{"offset", row.offset}, {"bytes", row.bytes}, {"lines", row.lines},
               {"field", row.field},   {"value", row.value}, {"points_to", row.points_to}};
  if (!row.replayed_value.empty())
    json["replayed"] = {{"value", row.replayed_value}, {"points_to", row.replayed_points_to}};
  return json;
}

Json from_box(const Box& box) {
  Json json = {{"object", box.object},     {"kind", box.kind},
               {"title", box.title},       {"offset", box.offset},
               {"standing", box.standing}, {"rows", array_of(box.rows, from_row)}};
  if (!box.replayed_standing.empty()) json["replayed_standing"] = box.replayed_standing;
  return json;
}

Json from_crash_state(const CrashState& state) {
  return {{"tree", state.tree},
          {"leaked_bytes", state.leaked_bytes},
          {"fault", state.fault},
          {"witness", state.cause}};
}

Json from_cut(const PowerCut& cut) {
  return {{"aftermaths", array_of(cut.states, from_crash_state)},
          {"images", cut.images},
          {"tried_all", cut.tried_all}};
}

Json from_event(const Event& event) {
  return {{"kind", name_of(event.kind)},  {"subject", event.subject},
          {"details", event.details},     {"offset", event.offset},
          {"bytes", event.bytes},         {"commit_point", event.is_commit_point},
          {"dropped", event.is_dropped},  {"pending", event.pending},
          {"committed", event.committed}, {"cut", event.cut},
          {"latest", event.latest},       {"durable", event.durable}};
}

Json from_allowed(const AllowedTree& allowed) {
  return {{"tree", allowed.tree}, {"condition", allowed.condition}};
}

Json from_step(const ScriptStep& step) {
  return {{"line", step.line},
          {"text", step.text},
          {"events", array_of(step.events, from_event)},
          {"allowed", array_of(step.allowed.trees, from_allowed)},
          {"allowed_is_complete", step.allowed.is_complete}};
}

}  // namespace

std::string to_json(const Explanation& explanation) {
  return Json{{"dropped", explanation.dropped},
              {"commit", explanation.commit_mode},
              {"persisted_records", explanation.persisted_records},
              {"records_with_intent", explanation.records_with_intent},
              {"steps", array_of(explanation.steps, from_step)},
              {"cuts", array_of(explanation.cuts, from_cut)},
              {"boxes", array_of(explanation.boxes, from_box)}}
      .dump();
}

std::string to_html(const Explanation& explanation) {
  // With no '<' in it, nothing in the JSON can end its script element.
  const std::string json = absl::StrReplaceAll(to_json(explanation), {{"<", "\\u003c"}});
  return absl::StrReplaceAll(kPageHtml, {{"/*STYLE*/", kPageStyle},
                                         {"/*TERMS*/", kPageTerms},
                                         {"/*DRAW*/", kPageDraw},
                                         {"/*STEPPER*/", kPageStepper},
                                         {"/*EXPLANATION*/", json}});
}

}  // namespace pmfuse::explain
