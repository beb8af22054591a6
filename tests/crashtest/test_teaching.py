"""What the course says of a real mount: the trees that explain lists, and lab 5."""

import json
import re
import shlex
import subprocess
from pathlib import Path

import harness

LABS = Path(__file__).resolve().parents[2] / "labs"

# Prints the tree as explain would. Step N writes the Nth letter.
LISTER = r"""
for path in $(find . -mindepth 1 -printf '%P\n' | sort); do
  if [ -d $path ]; then printf '%s/, ' $path; continue; fi
  printf '%s:%s:%s, ' $path $(stat -c %a $path) "$(cat $path)"
done
echo
"""


def shell_command(step, statement):
    """The system calls of one step of a script."""
    verb, path, *rest = statement.split()
    if verb == "write":
        data = chr(ord("a") + step - 1) * int(rest[0])
        where = "1<>" if rest[1:] == ["at", "0"] else ">>"
        return f"printf {data} {where}{path}"
    return {
        "create": "umask 0; : >{0}",
        "mkdir": "mkdir {0}",
        "truncate": ": >{0}",
        "chmod": "chmod {1} {0}",
        "rename": "mv -T {0} {1}",
        "unlink": "rm {0}",
        "fsync": "sync {0}",
    }[verb].format(path, *rest)


def in_explains_words(line):
    def describe(found):
        name, mode, data = found.groups()
        steps = [f"step {ord(letter) - ord('a') + 1}" for letter in sorted(set(data))]
        facts = [f"{len(data)} bytes from {' and '.join(steps)}"] if data else []
        facts += [f"mode {mode}"] if mode != "666" else []
        return f"{name} ({', '.join(facts)})" if facts else name

    return re.sub(r"([\w/]+):(\d+):(\w*)", describe, line).removesuffix(", ") or "no files"


class ExplainTest(harness.CrashTest):
    def compare(self, setup, program):
        """Returns the trees that only explain lists. crashtest must find no other."""
        statements = [*setup.split("; "), "persist", *program.split("; ")]
        start = statements.index("persist")
        explanation = self.execute(
            [harness.PMFUSECTL, "explain", "-", "--json"], 0, input=";".join(statements)
        )
        steps = json.loads(explanation.stdout)["steps"][start:]
        listed = {each["tree"] for step in steps for each in step["allowed"]}
        # A file's bytes do not say that it is torn, only which steps they came from.
        listed = {tree.replace(", torn", "") for tree in listed}

        commands = [
            shell_command(*each) for each in enumerate(statements, 1) if each[0] != start + 1
        ]
        log = self.folder / "states"
        log.write_text("")
        self.crashtest(
            "; ".join(commands[start:]),
            f"{{ {LISTER} }} >>{shlex.quote(str(log))}",
            # Nothing is persisted unasked until the unmount, however slow the machine is.
            *("--persist-delay", 3600000, "-o", "size=8M"),
            setup="; ".join(commands[:start]),
            images=200,
        )
        found = set(map(in_explains_words, log.read_text().splitlines()))
        self.assertEqual(found - listed, set())
        return listed - found

    def test_a_save_by_truncation(self):
        only_listed = self.compare("create f; write f 4", "truncate f 0; write f 4; fsync f")
        self.assertEqual(only_listed, {"f (1 to 3 bytes from step 5)"})

    def test_a_save_by_rename(self):
        only_listed = self.compare("create f; write f 4", "create t; write t 4; rename t f")
        self.assertEqual(only_listed, {"f (4 bytes from step 2), t (1 to 3 bytes from step 5)"})

    def test_unrelated_changes_in_either_order(self):
        setup = "mkdir d; create d/a; create b"
        self.assertEqual(self.compare(setup, "unlink d/a; chmod b 600"), set())

    def test_an_overwrite_that_is_torn(self):
        self.assertEqual(self.compare("create f; write f 16", "write f 16 at 0"), set())


BANK = """#!/bin/sh -e
save() { echo $1 $2 >new; BEFORE; mv new both; AFTER; }
case $1 in
  open) save 100 0 ;;
  show) cat both ;;
  pay) for _ in $(seq $2); do read -r a b <both; save $((a - 10)) $((b + 10)); echo paid; done ;;
esac
"""


class BankTest(harness.CrashTest):
    def verdicts(self, program):
        done = subprocess.run(
            [LABS / "check", "bank", program], env=self.env, capture_output=True, text=True
        )
        self.assertEqual(done.returncode, int("WRONG" in done.stdout), done.stdout + done.stderr)
        self.assertEqual(list(self.temporary.iterdir()), [])
        return done.stdout

    def bank(self, before, after):
        program = self.folder / "my 'bank'"
        program.write_text(BANK.replace("BEFORE", before).replace("AFTER", after))
        program.chmod(0o755)
        return program

    def test_the_command_of_the_manual_catches_the_first_bank(self):
        manual = (LABS.parent / "docs/labs.md").read_text()
        command = re.search(r"(?ms)^cp labs/bank.*?pay 3$", manual)[0]
        (self.folder / "labs").symlink_to(LABS)
        self.assertIn("The check fails", self.execute(["bash", "-ec", command], 1).stdout)

    def test_each_step_towards_a_safe_bank(self):
        for before, after, verdict in [
            ("exit 0", ":", "^WRONG  it works"),
            ("echo 100 10 >x; mv x both", "sync both", "^right.*\nWRONG .*half done"),
            (":", ":", "^right.*\nWRONG .*Bob was told"),
            (":", "sync both", "^(right.*\n){2}WRONG .*'new' becomes 'both' before"),
            ("sync new", "sync both", "^(right.*\n){2}WRONG .*change of names"),
            ("sync new", "sync .", "^(right.*\n){3}$"),
        ]:
            with self.subTest(before=before, after=after):
                self.assertRegex(self.verdicts(self.bank(before, after)), verdict)


if __name__ == "__main__":
    harness.main()
