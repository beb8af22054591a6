// Draws one view as an SVG of boxes and arrows. Names from the script reach the page only through
// textContent, never as markup.
"use strict";

const BOX_WIDTH = 256, PAGE_WIDTH = 160, ROW = 15, HEAD = 18, GAP_X = 34, GAP_Y = 26, MARGIN = 8;
const CHARACTER = 6.63, BAR = 12, LINE_BYTES = 64, SCALE_MIN = 0.7, SCALE_MAX = 1.25;
const STATES = {
  d: {name: "dirty", letter: "D"},
  f: {name: "flushed", letter: "F"},
  p: {name: "durable", letter: "✓"},
  ".": {name: "untouched", letter: ""},
};

function shape(parent, tag, attributes, text) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  if (text !== undefined) element.textContent = text;
  return parent.appendChild(element);
}

// Cuts a text short to fit. The whole text stays in a tooltip.
function label(parent, attributes, text, width) {
  const room = Math.floor(width / CHARACTER);
  const letters = [...text];
  const fits = letters.length <= room;
  const element =
      shape(parent, "text", attributes, fits ? text : letters.slice(0, room - 1).join("") + "…");
  if (element.getComputedTextLength() > width + 1) {  // Some scripts have wide letters.
    element.setAttribute("textLength", width);
    element.setAttribute("lengthAdjust", "spacingAndGlyphs");
  }
  if (!fits) shape(element, "title", {}, text);
}

// Gives a place to every object that `boxes` has, which are those of both views all through a
// step. So nothing moves within a step, and an object is at the same spot on both sides.
//
// An object goes below the first that points to it, but the entries of a chain go side by side.
function layOut(boxes) {
  const places = new Map();
  for (const box of boxes) {
    const place =
        places.get(box.object) ?? {kind: box.kind, rows: 0, below: new Set(), beside: new Set()};
    places.set(box.object, place);
    place.rows = Math.max(place.rows, box.rows.length);
    place.width = box.kind === "page" ? PAGE_WIDTH : BOX_WIDTH;
    for (const row of box.rows)
      (row.field === "next" ? place.beside : place.below).add(row.points_to);
  }

  const levels = [];
  const put = (id, depth, leftmost) => {
    const place = places.get(id);
    if (!place || place.depth !== undefined) return;
    const level = (levels[depth] ??= {end: MARGIN, height: 0});
    Object.assign(place, {depth, x: Math.max(leftmost, level.end)});
    level.end = place.x + place.width + GAP_X;
    level.height = Math.max(level.height, HEAD + place.rows * ROW + 3);
    for (const child of place.below) put(child, depth + 1, place.x);
    for (const sibling of place.beside) put(sibling, depth, place.x);
  };
  const ids = [...places.keys()].sort((a, b) => a - b);
  const idOf = (kind) => ids.find((id) => places.get(id).kind === kind);
  put(ids[0], 0, MARGIN);  // The root directory.
  const map = places.get(idOf("map")), intent = places.get(idOf("intent"));
  // The intent slot hangs below the map, beside the root.
  Object.assign(intent, {depth: 0, x: levels[0].end});
  Object.assign(map, {depth: 0, x: levels[0].end});
  const mapHeight = HEAD + map.rows * ROW + 3 + MARGIN;
  levels[0].height = Math.max(levels[0].height, mapHeight + HEAD + intent.rows * ROW + 3);
  levels[0].end += BOX_WIDTH + GAP_X;
  for (const id of ids) put(id, 1, MARGIN);  // What nothing points to any more.

  let y = MARGIN;
  for (const level of levels.filter(Boolean)) {
    level.y = y;
    y += level.height + GAP_Y;
  }
  for (const place of places.values()) place.y = levels[place.depth].y;
  intent.y += mapHeight;
  const width = Math.max(...levels.filter(Boolean).map((level) => level.end));
  return {places, width: width - GAP_X / 3, height: y - GAP_Y + MARGIN};
}

const overlaps = (row, event) => row.bytes > 0 && row.offset < event.offset + event.bytes &&
    event.offset < row.offset + row.bytes;
const worstOf = (lines) => STATES[[..."dfp."].find((state) => lines.includes(state))];

// Fields that share a cache line share one bar, since a line is flushed as a whole.
function drawBars(group, rows) {
  const lineOf = (row) => Math.floor(row.offset / LINE_BYTES);
  for (let first = 0, end = 1; first < rows.length; first = end++) {
    if (rows[first].bytes === 0) continue;
    while (end < rows.length && rows[end].bytes > 0 && lineOf(rows[end]) === lineOf(rows[first]))
      end++;
    const state = worstOf(rows.slice(first, end).map((row) => row.lines).join(""));
    const y = HEAD + first * ROW + 2, height = (end - first) * ROW - 1;
    shape(group, "rect", {class: state.name, x: 2, y, width: BAR, height, rx: 2});
    shape(group, "text", {class: "letter", x: 2 + BAR / 2, y: y + height / 2 + 3}, state.letter);
  }
}

function drawPage(group, row, width) {
  const each = (width - 8) / row.lines.length;
  for (const run of row.lines.matchAll(/(.)\1*/g)) {
    const state = STATES[run[1]];
    const x = 4 + run.index * each, length = run[0].length * each;
    shape(group, "rect", {class: state.name, x, y: HEAD + 3, width: length, height: ROW - 3});
    if (length > BAR)
      shape(group, "text", {class: "letter", x: x + length / 2, y: HEAD + 12}, state.letter);
  }
}

function asideOf(box, isReplayed) {
  if (isReplayed) return box.kind === "intent" ? "a mount replays this" : "on replay";
  if (box.replayed_standing) return "until replay";
  return box.standing === "leaked" ? "would leak" : "";
}

// What a row says, and in which style.
function valueOf(row, box, room, differs) {
  if (row.replayed) {
    const both = `${row.value} ⇒ ${row.replayed.value}`;
    return [both.length * CHARACTER <= room ? both : `⇒ ${row.replayed.value}`, "replayed"];
  }
  const text = row.value.replace(/ bytes?\b/, " B");
  if (row.value === "junk") return [text, "junk"];
  if (row.bytes === 0) return [text, "dram"];
  const selected = box.rows.find((other) => other.field === "selector")?.value;
  if (row.field.startsWith("twins") && row.field !== selected) return [text, "idle-twin"];
  return [text, differs(row) ? "differs" : ""];
}

// `willReplay` says that the view holds an intent that a mount would finish.
function drawBox(svg, box, place, event, differs, willReplay) {
  const isReplayed = box.kind === "intent" ? willReplay : box.replayed_standing === "reachable";
  const {width} = place, height = HEAD + box.rows.length * ROW + 3;
  const group = shape(
      svg, "g", {class: `box ${box.standing} ${isReplayed ? "replay" : ""}`, transform: `translate(${place.x} ${place.y})`});
  shape(group, "title", {}, `${box.title} at 0x${box.offset.toString(16)}. ${OBJECTS[box.kind]}`);
  shape(group, "rect", {class: "body", width, height, rx: 4});
  shape(group, "rect", {class: "head", width, height: HEAD, rx: 4});
  const aside = asideOf(box, isReplayed);
  label(group, {class: "title", x: 6, y: 13}, box.title, width - 12 - aside.length * CHARACTER);
  shape(group, "text", {class: "aside", x: width - 6, y: 13}, aside);

  box.rows.forEach((row, i) => {
    const y = HEAD + i * ROW + 1.5;
    if (overlaps(row, event)) shape(group, "rect", {class: "touched", y, width, height: ROW});
    if (box.kind === "page") return drawPage(group, row, width);
    const {field} = row;
    const x = BAR + 7 +
        (field ? (Math.max(field.length, box.kind === "inode" ? 8 : 6) + 1) * CHARACTER : 0);
    const line = shape(group, "g", {class: "row"});
    shape(line, "title", {}, termOf(box, row));
    shape(line, "text", {class: "field", x: BAR + 7, y: y + 11}, field);
    const [text, style] = valueOf(row, box, width - x - 2, differs);
    label(line, {class: style, x, y: y + 11}, text, width - x - 2);
  });
  if (box.kind !== "page") drawBars(group, box.rows);
  shape(group, "rect", {class: "frame", width, height, rx: 4});
}

// An arrow leaves its row to the right. It enters the next box along from the left; to reach any
// other it follows the gaps between the boxes, and comes in from above.
function drawArrow(svg, from, row, to, style) {
  const group = shape(svg, "g", {class: style});
  const x = from.x + from.width, y = from.y + HEAD + row * ROW + 9;
  shape(group, "circle", {class: "tip", cx: x, cy: y, r: 2.5});
  if (to.y === from.y && to.x > x && to.x - x <= GAP_X) {
    const end = to.y + HEAD / 2;
    shape(
        group, "path",
        {class: "arrow", d: `M${x} ${y} C${x + 18} ${y} ${to.x - 24} ${end} ${to.x - 6} ${end}`});
    shape(group, "path", {class: "tip", d: `M${to.x} ${end} l-8 -4 v8 z`});
    return;
  }
  const lane = x + 8 + ((from.rows - 1 - row) % 4) * 4;
  const street = to.y - 11 - ((from.rows - 1 - row) % 3) * 4;
  const end = to.x + to.width * (to.x >= x ? 0.2 : to.x + to.width > from.x ? 0.6 : 0.8);
  const corners = [[x, y], [lane, y], [lane, street], [end, street], [end, to.y - 6]];
  shape(group, "path", {class: "arrow", d: rounded(corners)});
  shape(group, "path", {class: "tip", d: `M${end} ${to.y} l-4 -8 h8 z`});
}

function rounded(points) {
  const toward = ([x, y], [toX, toY]) => {
    const distance = Math.hypot(toX - x, toY - y) || 1,
          share = Math.min(5, distance / 2) / distance;
    return [x + (toX - x) * share, y + (toY - y) * share];
  };
  const bends = points.slice(1, -1).map(
      (corner, i) => `L${toward(corner, points[i])} Q${corner} ${toward(corner, points[i + 2])}`);
  return `M${points[0]} ${bends.join(" ")} L${points.at(-1)}`;
}

// `others` are the boxes of the other view; links that differ from theirs stand out.
function drawView(holder, boxes, others, layout, event, mustFit) {
  const isStacked = matchMedia("(max-width: 900px)").matches;
  const fit = Math.min(
      (holder.offsetWidth - 2) / layout.width,
      isStacked ? Infinity : (holder.offsetHeight - 2) / layout.height);
  const scale = Math.min(Math.max(fit, mustFit ? 0 : SCALE_MIN), SCALE_MAX);
  const svg = shape(holder, "svg", {
    viewBox: `0 0 ${layout.width} ${layout.height}`,
    width: layout.width * scale,
    height: layout.height * scale,
  });
  const otherTargets = new Map(others.flatMap((box) => box.rows)
                                   .filter((row) => row.bytes > 0 && row.value !== "junk")
                                   .map((row) => [row.offset, row.points_to]));
  const differs = (row) =>
      otherTargets.has(row.offset) && otherTargets.get(row.offset) !== row.points_to;

  const willReplay = holder.id === "durable" && holdsCommittedIntent(boxes);
  for (const box of boxes)
    drawBox(svg, box, layout.places.get(box.object), event, differs, willReplay);
  for (const box of boxes) {
    box.rows.forEach((row, i) => {
      const draw = (to, style) => {
        if (boxes.some((target) => target.object === to))
          drawArrow(svg, layout.places.get(box.object), i, layout.places.get(to), style);
      };
      const isIdle = box.standing !== "reachable" || row.replayed;
      draw(
          row.points_to,
          box.replayed_standing === "reachable" && !row.replayed ? "replayed" :
              isIdle                                             ? "idle" :
              differs(row)                                       ? "differs" :
                                                                   "");
      if (row.replayed) draw(row.replayed.points_to, "replayed");
    });
  }
  holder.replaceChildren(svg);
  const touched = svg.querySelector(".touched");
  if (touched) bringIntoView(holder, touched);
}

// Scrolls the holder alone, and only if it must.
function bringIntoView(holder, element) {
  const outer = holder.getBoundingClientRect(), inner = element.getBoundingClientRect();
  if (inner.left < outer.left || inner.right > outer.right)
    holder.scrollLeft += (inner.left + inner.right - outer.left - outer.right) / 2;
  if (inner.top < outer.top || inner.bottom > outer.bottom)
    holder.scrollTop += (inner.top + inner.bottom - outer.top - outer.bottom) / 2;
}
