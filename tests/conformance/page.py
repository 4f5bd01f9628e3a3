"""What docs/operators.md promises."""

import fnmatch
import re

from bench.machine import REPOSITORY

_PAGE = (REPOSITORY / "docs/operators.md").read_text()


def table(heading):
    """The cells of the first table under it, without the header."""
    section = _PAGE.partition(f"# {heading}\n")[2]
    lines = re.search(r"(^\|.*\n)+", section, re.M)[0].splitlines()
    return [[cell.strip() for cell in line.strip("|").split("|")] for line in lines[2:]]


def _row_for(name, rows):
    for row in rows:
        patterns = re.findall("`(.*?)`", row[0])
        if any(fnmatch.fnmatchcase(name.removeprefix("test_"), pattern) for pattern in patterns):
            return row
    return None


OPERATORS = {name for _, names in table("Operators") for name in names.split(", ")}
MICROSOFT_OPERATORS = {
    name for _, names in table("Operators of ONNX Runtime") for name in names.split(", ")
}
# The last row has those that no input or output may have.
TYPES = {name for names, _ in table("Types")[:-1] for name in names.split(", ")}
LIMITED = table("Refused although supported")
DIFFERING = table("Beyond ONNX's tolerance")


def limit_of(name):
    return _row_for(name, LIMITED)


def difference_of(name, device):
    row = _row_for(name, DIFFERING)
    return row if row and (device != "CPU" or row[1] != "GPU") else None
