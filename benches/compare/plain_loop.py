"""The standard workload as a plain loop: JSON Lines in and out, in memory, with no timer fired."""

import json
import sys
import time


def main() -> None:
    groups: dict[int, tuple[float, list[object]]] = {}
    with open(sys.argv[1], encoding="utf-8") as lines, open(sys.argv[2], "w", encoding="utf-8") as output:
        for line in lines:
            item = json.loads(line)
            key = item["group"]
            if key not in groups:
                groups[key] = (time.monotonic() + 60, [])
            items = groups[key][1]
            items.append(item)
            if len(items) == 10:
                del groups[key]
                output.write(json.dumps({"correlation_id": key, "body": items}) + "\n")


if __name__ == "__main__":
    main()
