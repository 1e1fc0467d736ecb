"""One run of a script."""

from sotarl.common.run.job import train as run_job

__all__ = ["run_job"]
