"""Updates golden.json for new cases and for cases whose revision or protocol version was raised.

If any other numbers moved, it writes nothing and exits with status 1.
"""

import argparse
import sys
from pathlib import Path

if __name__ == "__main__":
    sys.path[0] = str(Path(__file__).resolve().parents[1])

from regression.cases import CASES
from regression.golden import GOLDEN_FILE, read_records, update_records


def update_golden_file(cases=CASES, path=GOLDEN_FILE):
    """Update the file at `path`, print what changed and return the exit status."""
    previous = read_records(path)
    comparisons = update_records(cases, path)
    if rejected := [item.message for item in comparisons.values() if item.status == "rejected"]:
        print(*rejected, f"{path.name} was not changed.", sep="\n\n", file=sys.stderr)
        return 1
    for case_id, comparison in comparisons.items():
        if comparison.status == "outdated":
            print("Updated" if case_id in previous else "Added", case_id)
    for case_id in sorted(previous.keys() - comparisons.keys()):
        print("Removed", case_id)
    print(f"{path.name} is up to date: {len(comparisons)} cases.")
    return 0


if __name__ == "__main__":
    argparse.ArgumentParser(description=__doc__).parse_args()
    sys.exit(update_golden_file())
