"""`chart.py SHUFFLE.json JOBS.json OUT` draws how much faster Overhand is than each case's best peer."""

import json
import sys
from pathlib import Path

import matplotlib.pyplot as plt


def best_peers(path, is_peer):
    cases = json.loads(Path(path).read_text())
    peers = {case: [line for line in lines if is_peer(line["name"])] for case, lines in cases.items()}
    return {case: min(lines, key=lambda line: line["ratio"]) for case, lines in peers.items() if lines}


def label(case):
    kind, _, rest = case.strip("/").partition("/")
    return f"lineitem, {int(rest):,} partitions" if kind == "lineitem" else (rest or kind).replace("-", " ")


shuffle, jobs, out = sys.argv[1:]
panels = {
    "The shuffle alone, against Ballista at its best": best_peers(shuffle, lambda name: name.startswith("Ballista")),
    "Whole jobs, against the fastest peer": best_peers(jobs, lambda name: name != "Overhand"),
}
plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "overhand"})
heights = [len(cases) + 1 for cases in panels.values()]
figure, axes = plt.subplots(2, figsize=(8, 6.5), sharex=True, height_ratios=heights, layout="constrained")
for axis, (title, cases) in zip(axes, panels.items()):
    for row, line in enumerate(cases.values()):
        axis.barh(row, line["ratio"] - 1, left=1, color="#2b6cb0" if line["ratio"] >= 1 else "#c53030")
        axis.plot(line["spread"], [row, row], color="black", linewidth=1)
        axis.text(max(1, line["ratio"], *line["spread"]) * 1.04, row, f"{line['ratio']:.1f}x", va="center")
    axis.set_yticks(range(len(cases)), [label(case) for case in cases])
    axis.set(xscale="log", xlim=(0.4, 40), ylim=(len(cases) - 0.4, -0.6))
    axis.set_title(title, loc="left")
    axis.axvline(1, color="black", linewidth=0.8)
    axis.spines[["top", "right"]].set_visible(False)
axes[1].set_xticks([0.5, 1, 2, 5, 10, 20], ["0.5x", "1x", "2x", "5x", "10x", "20x"])
axes[1].set_xlabel("times as fast; the lines span the rounds")
figure.savefig(out, metadata={"Date": None})
