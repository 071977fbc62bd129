"""Which of a finished run's policies get to challenge its last."""

from surefoot.diagnostics.run_log import settled_return
from surefoot.evaluation.monitor import MOST_SHARE, Monitor
from surefoot.evaluation.selection import Candidate, Choice, Contest
from surefoot.io.run_folder import Row
from surefoot.settings import Settings

_MARGIN = 0.02
# The highest of many noisy means lies above the last one by chance alone.
_PEAK_MARGINS = 5


def contest_for(
    last: Choice, peak: Candidate, monitor: Monitor | None, rows: list[Row], settings: Settings
) -> Contest:
    """`peak` had the highest training return."""
    logged = (row.get(name) for row in rows for name in ("episode_return", "eval_return"))
    returns = [each for each in logged if each is not None] or [0]
    # The range alone would be set by a disastrous start.
    margin = _MARGIN * min(max(returns) - min(returns), abs(max(returns)))
    rivals = monitor.rivals(last.step, margin) if monitor else []
    final = settled_return(rows[-1]) if rows else None
    if settings.constraints:
        rivals += [peak._replace(policy=peak.policy.sampling(True)), peak]
    elif final is not None and peak.score > final + _PEAK_MARGINS * margin:
        rivals.append(peak)
    spare_steps = int(MOST_SHARE * last.step) - (monitor.spent if monitor else 0)
    sampled = rows[-1]["episode_return"] if rows else None
    return Contest(last, rivals, sampled, margin, settings.seed, spare_steps)
