"""The charts, as Plotly's JSON."""

import html
from itertools import cycle
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from surefoot.diagnostics.run_log import RunLog
from surefoot.diagnostics.run_view import RunView
from surefoot.formatting import number
from surefoot.math.intervals import iqm_with_interval

_POINTS, _NOISY_POINTS = 200, 40
# Okabe and Ito's, which stay apart for colour-blind readers.
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9")
_GREY = "#8a8f98"
_EPISODE_TITLES = {"obs": "Observations", "action": "Actions", "reward": "Reward"}

Floats = NDArray[np.float64]


class Chart(NamedTuple):
    title: str
    topic: str
    """Chooses the caption in the template."""
    traces: list[dict[str, Any]]
    logarithmic: bool = False
    x_title: str = "env steps"


def downsample(log: RunLog, name: str, points: int = _POINTS) -> tuple[Floats, Floats]:
    """Steps and values, as means over stretches of equally many rows."""
    known = np.isfinite(values := log.column(name))
    steps, values = log.column("step")[known], values[known]
    starts = np.unique(np.arange(points if len(values) else 0) * len(values) // points)
    counts = np.diff(starts, append=len(values))
    return np.add.reduceat(steps, starts) / counts, np.add.reduceat(values, starts) / counts


def charts_of(view: RunView) -> list[Chart]:
    log, bound = view.log, view.bound
    steps, norms = log.column("step"), log.column("grad_norm_sq")
    running = np.nancumsum(norms) / np.maximum(np.isfinite(norms).cumsum(), 1)
    shown = np.unique(np.linspace(0, len(steps) - 1, _POINTS, dtype=int))
    limit = [_line("bound", steps[[0, -1]], np.full(2, bound["bound"] or 0), _GREY, "dash")]

    def lines(points: int = _POINTS, **labels: str) -> list[dict[str, Any]]:
        pairs = zip(labels.items(), _COLOURS, strict=False)
        return [
            _line(label, *downsample(log, name, points), colour)
            for (name, label), colour in pairs
            if name in log.rows[-1]
        ]

    is_episodic = log.between("episode_return").size > 0
    score = lines(episode_return="training return") if is_episodic else lines(reward="reward")
    if log.between("eval_return").size and is_episodic:
        score.append(_line("evaluation", *downsample(log, "eval_return"), _COLOURS[1]))
    if (reference := log.comparisons.get("reference")) and is_episodic:
        score.append(
            _line("reference", steps[[0, -1]], np.full(2, reference["second"]), _GREY, "dash")
        )
    labels = {"grad_norm_sq": "signal, ‖∇J‖²", "grad_variance": "noise, σ²"}
    noise = lines(_NOISY_POINTS, **labels, critic_bias="the critic's bias, ‖b‖²")
    reached = [
        _line("mean ‖∇J‖²", steps[shown], running[shown], _COLOURS[0]),
        *limit * bool(bound["bound"]),
    ]
    charts = [
        Chart("Return" if is_episodic else "Reward for a step", "step", score),
        Chart("Signal against noise", "grad_variance", noise, logarithmic=True),
        Chart("Step size and KL", "kl", lines(kl="KL", step_size="step size"), logarithmic=True),
        Chart("Smoothness", "smoothness", lines(smoothness="smoothness"), logarithmic=True),
    ]
    if log.traits["plain_gradient"]:  # the bound is about no other update
        charts.append(
            Chart("Stationarity beside its bound", "grad_norm_sq", reached, logarithmic=True)
        )
    # A topic is a column, which an algorithm need not have measured.
    first, *others = (each for each in charts if each.topic in log.rows[-1])
    return [first, *(_cost_chart(log, key) for key in log.limits), *others, _time_chart(view.times)]


def behaviour_charts(behaviour: dict[str, Any] | None) -> list[Chart]:
    if behaviour is None:
        return []
    charts = []
    for kind, title in _EPISODE_TITLES.items():
        series = zip(behaviour["episode"][kind].items(), _COLOURS, strict=False)
        lines = [_line(name, np.arange(len(ys)) + 0.0, ys, colour) for (name, ys), colour in series]
        charts += [Chart(title, "episode", lines, x_title="step of the episode")] * bool(lines)
    for action in behaviour["actions"]:
        bars = {"type": "bar", "x": action["centres"], "y": action["shares"], "showlegend": False}
        bars |= {"marker": {"color": _COLOURS[0]}, "hoverinfo": "x+y"}
        charts.append(
            Chart(f"Share of steps by {action['name']}", "action", [bars], x_title="value")
        )
    return charts


def comparison(groups: dict[str, list[RunView]]) -> Chart:
    traces = []
    for (name, views), colour in zip(groups.items(), cycle(_COLOURS)):
        curves = [downsample(each.log, "episode_return") for each in views]
        if not (curves := [curve for curve in curves if curve[0].size]):
            continue
        start, end = max(steps[0] for steps, _ in curves), min(steps[-1] for steps, _ in curves)
        steps = np.linspace(min(start, end), end, _POINTS // 2)
        middle, low, high = iqm_with_interval(np.array([np.interp(steps, *c) for c in curves]))
        band = _line(name, np.r_[steps, steps[::-1]], np.r_[low, high[::-1]], colour)
        band |= {"fill": "toself", "fillcolor": colour, "opacity": 0.15, "line": {"width": 0}}
        band |= {"showlegend": False, "hoverinfo": "skip"}
        traces += [band, _line(name, steps, middle, colour)]
    return Chart("Return", "comparison", traces)


def _cost_chart(log: RunLog, key: str) -> Chart:
    ends = log.column("step")[[0, -1]]
    lines = [
        _line("training", *downsample(log, f"cost/{key}"), _COLOURS[0]),
        _line("evaluation", *downsample(log, f"eval_cost/{key}"), _COLOURS[1]),
        _line("limit", ends, np.full(2, log.limits[key]), _GREY, "dash"),
    ]
    return Chart(f"{key} in an episode", "cost", lines)


def _time_chart(times: dict[str, float]) -> Chart:
    bars = {
        "type": "bar",
        "orientation": "h",
        "y": [html.escape(name) for name in reversed(times)],
        "x": list(reversed(times.values())),
        "text": [f"{number(seconds, 2)} s" for seconds in reversed(times.values())],
        "marker": {"color": _COLOURS[0]},
        "showlegend": False,
        "hoverinfo": "skip",
    }
    return Chart("Where the time went", "time", [bars], x_title="seconds")


def _line(
    name: str, steps: Floats, values: Floats, colour: str, dash: str = "solid"
) -> dict[str, Any]:
    return {
        "name": html.escape(name, quote=False),  # Plotly would render a few tags
        "x": steps.round().tolist(),
        "y": [float(f"{value:.4g}") for value in values],
        "mode": "lines" if len(values) > _NOISY_POINTS or dash != "solid" else "lines+markers",
        "marker": {"size": 4},
        "line": {"color": colour, "dash": dash, "width": 2},
    }
