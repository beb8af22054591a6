"""The labs whose answers come from pmfusectl explain and crashcheck."""

import argparse
import functools
import os
import re
import shlex
from collections.abc import Iterator

from checks.common import LABS, CannotCheck, Json, Verdict, ask, pmfusectl

COUNTEREXAMPLE = "create /tmp; append /tmp 700; rename /tmp /a"
FENCE_VERBS = ("create", "mkdir", "link", "unlink", "rmdir", "persist")
ROUND_RECORDS = 4
NO_SCRIPT = Verdict("your script", None, "name its file")


def crash_states(explanation: Json, events: Json) -> list[Json]:
    return [each for event in events for each in explanation["cuts"][event["cut"]]["aftermaths"]]


def paths_in(tree: str) -> set[str]:
    return {path.rstrip("/") for path in re.sub(r" \([^)]*\)", "", tree).split(", ")}


def count_fences(events: Json) -> int:
    return sum(event["kind"] == "fence" for event in events)


def create_answers() -> tuple[int, str, int]:
    """The fences, the store and the leak of lab 1."""
    explanation = pmfusectl("explain", str(LABS / "create.txt"))
    events = [event for step in explanation["steps"][2:] for event in step["events"]]
    trees = [{each["tree"] for each in crash_states(explanation, [event])} for event in events]
    first = next(event for event, left in zip(events, trees, strict=True) if left != trees[0])
    leak = max(each["leaked_bytes"] for each in crash_states(explanation, events))
    return count_fences(events[: trees.index(trees[-1]) + 1]), first["subject"], leak


def check_create(answers: argparse.Namespace) -> Iterator[Verdict]:
    fences, store, leak = create_answers()
    yield ask(
        answers,
        "fences",
        "the fences until the file is safe",
        lambda answer: answer == fences,
        "count from step 3 up to the last commit point, and that one too",
    )
    yield ask(
        answers,
        "store",
        "the store that lets the file survive",
        lambda answer: answer == store,
        "in step 5, find where a power cut can first leave the file, and give that field in full",
    )
    yield ask(
        answers,
        "leak",
        "the leak",
        lambda answer: answer == leak,
        "in each round, add up what is allocated before anything points to it",
    )


@functools.cache
def fence_answers() -> tuple[str, int]:
    """The fence and the byte of lab 2."""
    report = pmfusectl("crashcheck", "--script", COUNTEREXAMPLE, "--drop", "fence:streamed-data")
    told = (report["violation"] or {}).get("story", "")
    fence = re.search(r"power is cut before the (\S+) fence", told)
    byte = re.search(r"but byte (\d+) is", told)
    if not fence or not byte:
        raise CannotCheck("the checker gives no such counterexample; has the engine been changed?")
    return fence[1], int(byte[1])


def check_fence(answers: argparse.Namespace) -> Iterator[Verdict]:
    yield ask(
        answers,
        "cut-before",
        "where the power was cut",
        lambda answer: answer.removeprefix("fence:") == fence_answers()[0],
        "give the fence that is named in the report's line 'The power is cut before ...'",
    )
    yield ask(
        answers,
        "byte",
        "the first wrong byte",
        lambda answer: answer == fence_answers()[1],
        "give the offset in the report's line 'but byte OFFSET is VALUE'",
    )
    if answers.script is None:
        yield NO_SCRIPT
        return
    explanation = pmfusectl("explain", answers.script, "--drop", "fence:retire")
    question = "your script breaks the contract without fence:retire"
    if any(shlex.split(step["text"])[0] not in FENCE_VERBS for step in explanation["steps"]):
        yield Verdict(question, False, "use only " + ", ".join(FENCE_VERBS))
        return
    yield Verdict(
        question,
        any(each["fault"] for cut in explanation["cuts"] for each in cut["aftermaths"]),
        "one round must commit an intent, and a later one must change a word that it holds",
    )


def check_rename(answers: argparse.Namespace) -> Iterator[Verdict]:
    explanation = pmfusectl("explain", answers.script, "--drop", "fence:intent")
    steps = explanation["steps"]
    words = shlex.split(steps[-2]["text"]) if len(steps) > 2 else [""]
    is_alone = (
        words[0] == "rename"
        and steps[-1]["text"] == "persist"
        and not steps[-2]["events"][0]["pending"]
    )
    yield Verdict(
        "the rename has a round to itself",
        is_alone,
        "end with 'persist; rename OLD NEW; persist'",
    )
    if not is_alone:
        return
    names = {os.path.normpath(word).strip("/") for word in words[1:]}
    broken = [
        each["tree"] for each in crash_states(explanation, steps[-1]["events"]) if each["fault"]
    ]
    left = [names & paths_in(tree) for tree in broken]
    hint = "the old name and the new must hang from links in different cache lines"
    yield Verdict("without its intent, it can leave both names", names in left, hint)
    yield Verdict("without its intent, it can leave neither", set() in left, hint)


def last_step(script: str, mode: str) -> Json:
    return pmfusectl("explain", script, "--commit", mode)["steps"][-1]


def check_commit(answers: argparse.Namespace) -> Iterator[Verdict]:
    def is_right(mode: str, answer: int) -> bool:
        return answer == count_fences(last_step(str(LABS / "commit.txt"), mode)["events"])

    yield ask(
        answers,
        "ordered",
        "the fences with commit=ordered",
        lambda answer: is_right("ordered", answer),
        "a round ends when the next record depends on one that is in it",
    )
    yield ask(
        answers,
        "batched",
        "the fences with commit=batched",
        lambda answer: is_right("batched", answer),
        "dependent records share a round, and so their words must land together",
    )
    if answers.script is None:
        yield NO_SCRIPT
        return
    ordered = last_step(answers.script, "ordered")
    question = "batching saves your script no fence"
    if ordered["text"] != "persist" or len(ordered["events"][0]["pending"]) < ROUND_RECORDS:
        yield Verdict(question, False, f"end with a 'persist' of {ROUND_RECORDS} records or more")
        return
    batched = last_step(answers.script, "batched")
    yield Verdict(
        question,
        count_fences(ordered["events"]) <= count_fences(batched["events"]),
        "look for 'after' in its records, and for records that need an intent of their own",
    )
