"""Generates workloads and prints the paths of their files."""

import argparse

from bench.processes import StepError
from bench.workloads import model_files


def _batch_size(word: str) -> int | None:
    if word == "symbolic":
        return None
    if not word.isdecimal() or int(word) < 1:
        raise argparse.ArgumentTypeError(f"found '{word}', expected a positive integer or symbolic")
    return int(word)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.workloads", description=__doc__)
    parser.add_argument("names", metavar="NAME", nargs="+", help="for example resnet50_int8")
    parser.add_argument(
        "--batch", metavar="N", type=_batch_size, nargs="+", help="sizes, or symbolic (the default)"
    )
    arguments = parser.parse_args()
    try:
        for name in arguments.names:
            print(*model_files(name, arguments.batch or [None]), sep="\n", flush=True)
    except ValueError as error:
        parser.error(str(error))
    except StepError as error:
        parser.exit(1, f"error: {error}\n")


if __name__ == "__main__":
    main()
