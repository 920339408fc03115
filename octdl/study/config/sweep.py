"""From one command's overrides to its jobs."""

from collections.abc import Sequence
from itertools import product

from octdl.errors import InputError
from octdl.study.config.job import Job, make_job
from octdl.study.config.overrides import keys_of, swept_values

_MAX_JOBS = 10_000


def make_jobs(overrides: Sequence[str], *, multirun: bool) -> list[Job]:
    """With `multirun`, one job for each combination of the values, as Hydra's sweeps give them.

    A `method.*` setting goes to those of the methods that have it.
    """
    if not multirun:
        return [make_job(overrides)]
    values, count = [], 1
    for override in overrides:
        values.append(swept_values(override, _MAX_JOBS + 1))
        if (count := count * len(values[-1])) > _MAX_JOBS:
            raise InputError(f"This sweep has over {_MAX_JOBS:,} combinations. Split it up.")
    combinations = [(own, keys_of(own)) for own in product(*values)]
    anywhere = set().union(*(keys for _, keys in combinations))
    return [
        make_job([x for x in own if x.lstrip("+").partition("=")[0] not in anywhere - keys])
        for own, keys in combinations
    ]
