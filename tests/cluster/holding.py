"""Keeping a study in training until a test has done something to it."""

import os

# Every Python of the job imports this. From its fifth step on, a rank's first run is slow.
_SITECUSTOMIZE = """\
import os, sys, time


def slow_down(event, _):
    gradients = sys.modules.get("hpctl.parallel.gradients")
    if event != "open" or steps or not hasattr(gradients, "GradientSum"):
        return
    steps.append(0)
    original = gradients.GradientSum.__call__

    def slowly(*arguments):
        steps[0] += 1
        if steps[0] >= 5:
            open({held!r}, "a").close()
            time.sleep(1)
        original(*arguments)

    gradients.GradientSum.__call__ = slowly


steps = []
if "SLURM_RESTART_COUNT" not in os.environ:
    sys.addaudithook(slow_down)
"""


def hold_training(folder, warm=None):
    """Variables for the job, and a file that appears once it is training.

    With the variables of `warm_starts`, its ranks start warm.
    """
    (folder / "hold").mkdir()
    held = folder / "hold" / "held"
    program = folder / "hold" / "sitecustomize.py"
    program.write_text(_SITECUSTOMIZE.format(held=str(held)))
    if warm:
        return {**warm, "WARM_PRELUDE": str(program)}, held
    path = [str(folder / "hold"), *filter(None, [os.environ.get("PYTHONPATH")])]
    return {"PYTHONPATH": os.pathsep.join(path)}, held
