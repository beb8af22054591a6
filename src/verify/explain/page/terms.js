// What the things on the page are for, in the words of docs/design.md. A box or a field tells that
// when it is pointed at, and an event tells it of the field that it touches.
"use strict";

const OBJECTS = {
  inode: "An inode holds a file's attributes, and leads to its data or its entries.",
  entry: "An entry is a name in a directory. It points to an inode, and to the next entry.",
  node: "A node of a tree, which leads to a file's pages or to a directory's chains of entries.",
  page: "A page of data. It is written once, in place, and bytes past the size mean nothing.",
  value: "The value of an xattr. It never changes: a new value is a new object.",
  map: "The map says which space is in use. What is marked there, with no link to it, is a leak.",
  intent: "Only one word can be stored atomically. Words that must change together are first " +
      "logged in the intent, so that a mount can finish the job.",
};
const TWINS = "An inode has two copies of its attributes, its twins. The persister writes only " +
    "one that no mount would read yet, such as the idle one (grey), so a torn store does no harm.";
const SELECTOR = "The selector is one word that names the current twin. Storing it switches all " +
    "the attributes at once.";
const LINK = "A link has two words. Calls store and follow the latest word, which the next mount " +
    "ignores. The persister stores the durable word, which is all that counts after a crash.";
const NOTE = "This is no intent, only a note in the same slot, and is never replayed. If the " +
    "daemon is killed, it tells the next one which lines to flush.";
const FENCES = {
  "streamed-data": "Large writes go past the caches, so they need a fence but no flush.",
  overwrite: "An overwrite is done in place. Until this fence it can be torn.",
  prepare: "Never point to an object before it is initialised: from here a link or a selector " +
      "may safely name what was flushed.",
  intent: "The intent is committed and durable, so the operation survives although none of its " +
      "words is in place yet. A mount would replay it: ⇒ in the durable view shows the result.",
  commit: "The new links and selectors are now durable, in their own places.",
  retire: "The round is over, and a mount has nothing to replay.",
};

function termOf(box, row) {
  if (row.bytes === 0) return "The latest attributes are in DRAM until they are put in a twin.";
  if (box.kind === "inode" && row.field === "selector") return SELECTOR;
  if (box.kind === "inode" && row.field.startsWith("twins")) return TWINS;
  return /^(root|xattrs|parent|next|target|slots)/.test(row.field) ? LINK : OBJECTS[box.kind];
}

const holdsCommittedIntent = (boxes) =>
    boxes.some((box) => box.kind === "intent" && box.rows[0].value.startsWith("committed"));

function lessonOfIntent(event, box) {
  const state = box.rows[0].value;
  if (event.subject === "intent.words")
    return event.details[0].startsWith("about to") ? NOTE : OBJECTS.intent;
  if (event.subject === "intent.checksum")
    return "The checksum seals the intent. A mount ignores an intent that is only partly there.";
  if (state.startsWith("noted")) return NOTE;
  return state === "idle" ?
      "The words are in place, so the intent is retired: its slot is emptied." :
      "The intent is committed. If all its lines reach the medium, a mount will replay it: " +
          "that is, store each of its words in place.";
}

// `boxes` are those of the latest view, after the event.
function lessonOf(event, boxes) {
  if (event.dropped) return "This is left out, so what it would have made durable may be lost.";
  if (event.kind === "call") return event.details.join(" ");
  if (event.kind === "fence") return FENCES[event.subject] ?? "";
  if (event.kind === "record")
    return "The call leaves a record in DRAM. From it the persister will repeat the change in " +
        "the durable view.";
  const box = boxes.find((each) => each.rows.some((row) => overlaps(row, event)));
  if (event.subject.startsWith("intent"))
    return lessonOfIntent(event, boxes.find((each) => each.kind === "intent"));
  if (event.kind === "flush")
    return "A flush starts cache lines on their way. They are sure to be durable only after a fence.";
  if (!box) return "";
  const rows = box.rows.filter((row) => overlaps(row, event));
  return rows.length === 1 ? termOf(box, rows[0]) : OBJECTS[box.kind];
}
