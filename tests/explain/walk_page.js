// Added to the end of a page by test_page.py. It uses the page as a reader would, and leaves what
// it saw in the title.
{
  const seen = {problems: []};
  addEventListener("error", (error) => seen.problems.push(error.message));
  const all = (selector) => [...document.querySelectorAll(selector)];
  const text = (id) => document.getElementById(id).textContent;
  const press = (key) => dispatchEvent(new KeyboardEvent("keydown", {key}));
  const headlineNow = () => document.querySelector("#event b").textContent.replace(/ +/, " ");

  const overlap = (a, b) =>
      a.left < b.right && b.left < a.right && a.top < b.bottom && b.top < a.bottom;
  const marks = new Set();
  seen.lessons = {};
  seen.replays = [];
  seen.allowed = {};
  seen.panels = {};
  for (seen.events = 1;; seen.events++) {
    const frames = all(".frame").map((frame) => frame.getBoundingClientRect());
    const sides = ["#latest", "#durable"].map((side) => all(`${side} .frame`).length);
    for (const boxes of [frames.slice(0, sides[0]), frames.slice(sides[0])]) {
      if (boxes.some((a, i) => boxes.slice(0, i).some((b) => overlap(a, b))))
        seen.problems.push(`boxes overlap at ${text("position")}`);
    }
    if (sides.includes(0) || !text("cut")) seen.problems.push(`nothing at ${text("position")}`);
    for (const mark of ["dirty", "flushed", "durable", "arrow"])
      if (all(`svg .${mark}`).length) marks.add(mark);
    seen.lessons[headlineNow()] ??= document.querySelector("#event p").textContent;
    seen.allowed[headlineNow()] = all("#allowed code").map((tree) => tree.textContent);
    seen.panels[headlineNow()] ??= [text("moment"), text("pending")];
    if (headlineNow() === "fence intent")
      seen.replays.push(all("#durable text.replayed").map((value) => value.firstChild.textContent));
    if (all("#latest .replayed, #latest .replay").length) seen.problems.push("a replay in latest");
    if (all("svg title").some((tip) => /^$|undefined/.test(tip.textContent)))
      seen.problems.push(`a field has no explanation at ${text("position")}`);
    if (document.getElementById("next").disabled || seen.problems.length) break;
    document.getElementById("next").click();
  }
  seen.marks = [...marks].sort();
  seen.titles = all("#durable .title").map((title) => title.firstChild.textContent);
  seen.tree = all("#cut code").map((tree) => tree.textContent).join(" or ");

  seen.keys = ["Home", "ArrowLeft", "ArrowRight", "ArrowDown", "c", "ArrowUp", "End"].map((key) => {
    press(key);
    return headlineNow();
  });
  all("#trace li")[2].click();
  seen.address = location.hash;
  seen.elements = all("img, script").length;
  document.title = encodeURIComponent(JSON.stringify(seen));
}
