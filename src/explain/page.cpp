// A story as JSON, and the page that shows it. The page's own text is in page/.
#include <absl/strings/str_replace.h>
#include <nlohmann/json.hpp>

#include "explain/explain.h"
#include "explain_page.h"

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
  return {{"offset", row.offset}, {"bytes", row.bytes}, {"lines", row.lines},
          {"field", row.field},   {"value", row.value}, {"points_to", row.points_to}};
}

Json from_box(const Box& box) {
  return {{"object", box.object},     {"kind", box.kind},
          {"title", box.title},       {"offset", box.offset},
          {"standing", box.standing}, {"rows", array_of(box.rows, from_row)}};
}

Json from_aftermath(const Aftermath& aftermath) {
  return {{"tree", aftermath.tree},
          {"leaked_bytes", aftermath.leaked_bytes},
          {"fault", aftermath.fault},
          {"witness", aftermath.witness}};
}

Json from_cut(const PowerCut& cut) {
  return {{"aftermaths", array_of(cut.aftermaths, from_aftermath)},
          {"images", cut.images},
          {"tried_all", cut.tried_all}};
}

Json from_event(const Event& event) {
  return {{"kind", name_of(event.kind)},
          {"subject", event.subject},
          {"details", event.details},
          {"offset", event.offset},
          {"bytes", event.bytes},
          {"commit_point", event.is_commit_point},
          {"dropped", event.is_dropped},
          {"pending", event.pending},
          {"cut", event.cut},
          {"latest", event.latest},
          {"durable", event.durable}};
}

Json from_step(const Step& step) {
  return {{"line", step.line}, {"text", step.text}, {"events", array_of(step.events, from_event)}};
}

}  // namespace

std::string to_json(const Story& story) {
  return Json{{"dropped", story.dropped},
              {"steps", array_of(story.steps, from_step)},
              {"cuts", array_of(story.cuts, from_cut)},
              {"boxes", array_of(story.boxes, from_box)}}
      .dump();
}

std::string to_html(const Story& story) {
  // With no '<' in it, nothing in the JSON can end its script element.
  const std::string json = absl::StrReplaceAll(to_json(story), {{"<", "\\u003c"}});
  return absl::StrReplaceAll(kPageHtml, {{"/*STYLE*/", kPageStyle},
                                         {"/*DRAW*/", kPageDraw},
                                         {"/*STEPPER*/", kPageStepper},
                                         {"/*STORY*/", json}});
}

}  // namespace pmfuse::explain
