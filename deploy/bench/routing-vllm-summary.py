"""Print the tables of a run of routing-vllm.sh, from the folder that it filled."""

import csv
import json
import statistics
import sys
from collections import defaultdict
from pathlib import Path

MEAN_TIME = "End to end, ms"


def figures(counts: dict[str, str], result: dict) -> dict[str, float]:
    """Return a run's figures by their headings. CPU is in milliseconds a request."""
    return {
        MEAN_TIME: 1000 * result["end_to_end_seconds"]["mean"],
        "First token, ms": 1000 * result["first_token_seconds"]["mean"],
        "Cached, %": 100 * float(counts["cached"]) / float(counts["prompt"]),
        **{
            f"CPU of {part}": 1000 * float(counts[part]) / result["sent"]
            for part in ("cores", "frontends", "router", "sidecars")
        },
        "Host busy, %": 100 * result["host_cpu"],
        "Requests": result["sent"],
        "Errors": result["errors"],
    }


def spread(values: list[float], digits: int) -> str:
    mean = f"{statistics.mean(values):.{digits}f}"
    return mean if len(values) == 1 else f"{mean} ± {statistics.stdev(values):.{digits}f}"


def print_table(headings: list[str], rows: list[list[str]]) -> None:
    print()
    for row in [headings, ["---"] * len(headings), *rows]:
        print("|", " | ".join(row), "|")


def main(out: Path) -> None:
    runs: dict[str, dict[str, dict[str, float]]] = defaultdict(dict)
    for counts in csv.DictReader((out / "counts.csv").read_text().splitlines()):
        name, seed = counts["name"], counts["seed"]
        runs[name][seed] = figures(counts, json.loads((out / f"{name}.{seed}/results.json").read_text())["runs"][0])
    first_name, first = next(iter(runs.items()))
    headings = list(next(iter(first.values())))

    print("CPU is in milliseconds a request. Cores and frontends are the engines' two kinds of process.")
    print("Each request's max_tokens was its answer's length. ± is the standard deviation over the seeds.")
    summary = []
    for name, seeds in runs.items():
        # Seeds differ far more than routers, so each run is compared within its seed.
        ratios = [run[MEAN_TIME] / first[seed][MEAN_TIME] for seed, run in seeds.items() if seed in first]
        summary.append([name, spread(ratios, 2), *(spread([run[h] for run in seeds.values()], 1) for h in headings)])
    print_table(["Router", f"Time against {first_name}", *headings], summary)
    print_table(
        ["Router", "Seed", *headings],
        [[name, seed, *(f"{run[h]:.1f}" for h in headings)] for name in runs for seed, run in runs[name].items()],
    )


if __name__ == "__main__":
    main(Path(sys.argv[1]))
