"""Appends numbered records, or checks them.

records.py write FILE FOLDER   Goes on until FOLDER/stop exists, and prints how many it wrote
records.py check FILE COUNT
"""

import os
import sys
import time


def record(number):
    return f"{number:09}\n".encode() * (1 + number % 50)


def write(path):
    """Each record also passes through a new name, so a call that was done twice would fail."""
    log = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    count = 0
    while not os.path.exists(f"{sys.argv[3]}/stop"):
        os.mkdir(f"{path}.{count}")
        assert os.write(log, record(count)) == len(record(count))
        os.rmdir(f"{path}.{count}")
        count += 1
        if count % 8 == 0:
            time.sleep(0.004)  # Or the pool would fill up.
    print(count)


def check(path):
    with open(path, "rb") as log:
        for number in range(int(sys.argv[3])):
            assert log.read(len(record(number))) == record(number), number
        assert log.read() == b""


{"write": write, "check": check}[sys.argv[1]](sys.argv[2])
