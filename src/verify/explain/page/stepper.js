// Steps through the explanation. The event on show is in the address, as in page.html#12.

const byId = (id) => document.getElementById(id);
const explanation = JSON.parse(byId("explanation").textContent);
const events =
    explanation.steps.flatMap(
        (step, i) => step.events.map((event) => ({...event, step, number: i + 1})));
const records = new Map(
    events.filter((event) => event.kind === "record").map((event) => [event.subject, event]));
const boxesOf = (indexes) => indexes.map((index) => explanation.boxes[index]);
let position = 0;

function add(parent, tag, text = "", className = "") {
  const element = parent.appendChild(document.createElement(tag));
  element.textContent = text;
  element.className = className;
  return element;
}

function headline(event) {
  if (event.kind === "call") return `${String(event.number).padEnd(2)} ${event.step.text}`;
  return event.kind === "return" ? "done" : `${event.kind.padEnd(6)} ${event.subject}`;
}

const styleOf = (event) => (event.commit_point ? "commit" : event.dropped ? "left-out" : "");

function showEvent(event) {
  const holder = byId("event");
  holder.replaceChildren();
  holder.className = styleOf(event);
  const isEdge = event.kind === "call" || event.kind === "return";
  add(holder, "b", event.kind === "return" ? `${event.step.text}: done` : headline(event));
  if (event.commit_point) add(holder, "span", "commit point", "badge");
  add(holder, "code", isEdge ? event.subject : event.details.join("; "));
  add(holder, "p", lessonOf(event, boxesOf(event.latest)));
}

// Every tree that the contract allows. That is known for the ends of steps, so within a step it is
// the last end: the step may only add to those trees, or rule some out.
function showAllowed(event) {
  const ended = event.kind === "return" ? event.number : event.number - 1;
  const {allowed, allowed_is_complete: isComplete} = explanation.steps[ended - 1] ??
      {allowed: [{tree: "no files"}], allowed_is_complete: true};
  const count = !isComplete ? "many trees" :
      allowed.length > 1    ? `any of ${allowed.length} trees` :
                              "one tree";
  byId("moment").textContent =
      `${ended === 0 ? "At the start" : `After step ${ended}`}, a real mount can leave`;
  byId("trees").textContent = count;
  byId("allowed").replaceChildren();
  for (const {tree, condition} of allowed) {
    const item = add(byId("allowed"), "li");
    add(item, "code", tree);
    if (allowed.length > 1) add(item, "small", condition);
  }
  if (!isComplete)
    add(byId("allowed"), "li", "Too many more: any of those steps together, any write in part");
}

function showCut(cut) {
  byId("images").textContent = `${cut.tried_all ? "all" : "a sample of"} ${cut.images} images`;
  byId("cut").replaceChildren();
  const brokenFirst = [...cut.aftermaths].sort((a, b) => Boolean(b.fault) - Boolean(a.fault));
  for (const {tree, leaked_bytes: leaked, fault, witness} of brokenFirst) {
    const item = add(byId("cut"), "li", "", fault ? "broken" : "");
    add(item, "code", tree);
    if (leaked) add(item, "small", `up to ${leaked} bytes to reclaim`);
    if (fault) add(item, "small", `✗ Broken when ${witness}: ${fault}`);
  }
}

function showPending(numbers, committed) {
  byId("pending").replaceChildren();
  if (numbers.length === 0) add(add(byId("pending"), "li"), "code", "none");
  for (const number of numbers) {
    const record = records.get(String(number));
    const item = add(byId("pending"), "li");
    add(item, "b", number);
    const after = record.details.find((detail) => detail.startsWith("after")) ?? "";
    add(item, "code", record.step.text);
    if (committed.includes(number))
      add(item, "b", "✓ committed");
    else
      add(item, "small", after ? `pending, ${after}` : "pending");
    item.title = record.details.join("\n");
  }
}

function show(wanted) {
  position = Math.min(Math.max(wanted, 0), events.length - 1);
  const event = events[position];
  [...byId("trace").children].forEach((item, i) => {
    item.classList.toggle("future", i > position);
    if (i === position)
      item.setAttribute("aria-current", "step");
    else
      item.removeAttribute("aria-current");
  });
  bringIntoView(byId("trace"), byId("trace").children[position]);
  showEvent(event);
  showCut(explanation.cuts[event.cut]);
  showAllowed(event);
  showPending(event.pending, event.committed);

  event.step.layout ??=
      layOut(boxesOf([...new Set(event.step.events.flatMap((e) => [...e.latest, ...e.durable]))]));
  const latest = boxesOf(event.latest), durable = boxesOf(event.durable);
  const willReplay = holdsCommittedIntent(durable);
  byId("standing").className = willReplay ? "replay" : "";
  byId("standing").textContent = willReplay ? "a mount first replays the intent: see ⇒" :
                                              "what is sure to be on the medium";
  drawView(byId("latest"), latest, durable, event.step.layout, event, byId("fit").checked);
  drawView(byId("durable"), durable, latest, event.step.layout, event, byId("fit").checked);

  byId("slider").value = position;
  byId("position").textContent = `${position + 1} / ${events.length}`;
  for (const [id, move] of Object.entries(MOVES)) byId(id).disabled = !(move() in events);
}

function go(wanted) {
  if (!(wanted in events)) return;
  show(wanted);
  location.replace(`#${position + 1}`);
}

// Each function gives the position that its button leads to, which may be none.
const MOVES = {
  previous: () => position - 1,
  next: () => position + 1,
  "previous-step": () =>
      events.findLastIndex((e, i) => i < position && (e.kind === "return" || i === 0)),
  "next-step": () => events.findIndex((e, i) => i > position && e.kind === "return"),
  "next-commit": () => events.findIndex((e, i) => i > position && e.commit_point),
};
const KEYS = {
  ArrowLeft: MOVES.previous,
  ArrowRight: MOVES.next,
  ArrowUp: MOVES["previous-step"],
  ArrowDown: MOVES["next-step"],
  c: MOVES["next-commit"],
  C: MOVES["next-commit"],
  Home: () => 0,
  End: () => events.length - 1,
};

events.forEach((event, i) => {
  const isBroken = explanation.cuts[event.cut].aftermaths.some((state) => state.fault);
  const text = headline(event) + (event.commit_point ? "  ◆ commit point" : "");
  const item =
      add(byId("trace"), "li", text, `${event.kind} ${styleOf(event)} ${isBroken ? "broken" : ""}`);
  item.title = text;
  item.onclick = () => go(i);
});
if (explanation.dropped) byId("dropped").textContent = `without ${explanation.dropped}`;
for (const [id, move] of Object.entries(MOVES)) byId(id).onclick = () => go(move());
byId("fit").onchange = () => show(position);
for (const [one, other] of [["latest", "durable"], ["durable", "latest"]])
  byId(one).onscroll = () => byId(other).scrollTo(byId(one).scrollLeft, byId(one).scrollTop);
byId("slider").max = events.length - 1;
byId("slider").oninput = () => go(Number(byId("slider").value));
addEventListener("keydown", (press) => {
  if (press.altKey || press.ctrlKey || press.metaKey || !Object.hasOwn(KEYS, press.key)) return;
  press.preventDefault();
  go(KEYS[press.key]());
});
const addressed = () => (parseInt(location.hash.slice(1), 10) || 1) - 1;
addEventListener("hashchange", () => addressed() === position || show(addressed()));
addEventListener("resize", () => show(position));
show(addressed());
