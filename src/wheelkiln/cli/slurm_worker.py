"""What a cluster's node runs: `python -m wheelkiln.cli.slurm_worker TASK_FILE`."""

import sys
from pathlib import Path

import msgspec

from wheelkiln.run import pipeline
from wheelkiln.run.distributed.slurm import WorkerTask

from .errors import handled_errors


def main(task_file: Path) -> None:
    """Run the jobs that the task file describes, and exit with their result."""
    with handled_errors():
        task = msgspec.json.decode(task_file.read_bytes(), type=WorkerTask)
        try:
            succeeded = pipeline.run(task.session, Path(task.root), task.request).succeeded
        except KeyboardInterrupt:
            sys.exit("interrupted")
    sys.exit(0 if succeeded else 1)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
