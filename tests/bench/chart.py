"""Draws the chart of docs/performance.md. It needs matplotlib.

usage: scripts/bench --json | python3 tests/bench/chart.py docs/performance.svg
"""

import json
import sys

import matplotlib.pyplot as plt

COLOURS = {"tensorbroker": "#1b6ca8", "floor": "#c8c8c8"}


def label(micros: float) -> str:
    return f"{micros / 1000:.3g} ms" if micros >= 1000 else f"{micros:.3g} µs"


def main() -> None:
    rows = json.load(sys.stdin)
    bars = [
        (f"{waiting}: {side}", side, nanos / 1000)
        for waiting, key in [("polling", "poll_rtt_ns"), ("sleeping", "sleep_rtt_ns")]
        for side, nanos in sorted(rows[key].items(), key=lambda figure: figure[1])
    ]
    bars.append(("copied through gRPC", "grpc", rows["frame_answered_us"]["grpc"]))
    names, sides, micros = zip(*bars, strict=True)

    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "tensorbroker"})
    figure, axes = plt.subplots(figsize=(8, 3.6), layout="constrained")
    drawn = axes.barh(names, micros, color=[COLOURS.get(side, "#787878") for side in sides])
    axes.bar_label(drawn, [label(each) for each in micros], padding=3)
    axes.set(xscale="log", xlim=(0.1, 5 * max(micros)), xlabel="µs at p50, on a log scale")
    axes.set_title("A 1080p frame goes to another process, and is answered")
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(sys.argv[1], metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    main()
