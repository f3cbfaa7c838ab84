"""R sessions and Slurm jobs, where a run often "succeeds" with a warning that voids its result."""

import re

from interceptors.digests.log import Log, LogHandler
from interceptors.digests.roles import LineRole

_DEFERRED_WARNINGS = re.compile(r"(?:In addition: )?Warning messages?:")


def _refine_r(log: Log) -> None:
    """R saves warnings for later, and lists them without the word."""
    bodies = log.document.bodies
    for start in log.document.matching(_DEFERRED_WARNINGS):
        for index in range(start + 1, min(start + 40, len(bodies))):
            if index > start + 1 and not bodies[index].startswith(("In ", "  ")):
                break
            log.recast([index], LineRole.WARNING)


R = {
    LineRole.ERROR: [r"Error(?: in |:)", r"Execution halted", r"! \w"],
    LineRole.WARNING: [r"Warning in ", r"There were \d++ (?:or more )?warnings"],
    LineRole.DETAIL: [r"Calls: ", r"Caused by (?:error|warning)", r"Quitting from lines"],
    LineRole.PLAIN: [r".*Std\. Error", r"Residual standard error"],
    LineRole.NOISE: [r"Loading required package|Attaching package", r"The following objects? \w++ masked"],
}
SLURM = {
    LineRole.ERROR: [
        r".*(?:\*\*\* (?:JOB|STEP) .*CANCELLED|\b(?:OUT_OF_ME\w*+|NODE_FAIL|TIMEOUT|PREEMPTED)\b)",
        r"(?:srun|slurmstepd\S*): (?:error: |Job step aborted|Force Terminated)",
    ]
}

HANDLERS = (
    LogHandler(
        "r", ["Execution halted", "Warning message", "\nCall:\n", "\nError in ", "R version "], R, _refine_r
    ),
    LogHandler("slurm", ["slurmstepd", "srun: ", "sbatch: ", "OUT_OF_ME", "SLURM_JOB"], SLURM),
)
