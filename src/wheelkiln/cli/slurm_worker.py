"""What a cluster's node runs: `python -m wheelkiln.cli.slurm_worker ORDER`."""

import sys
from pathlib import Path

import msgspec

from wheelkiln import pipeline
from wheelkiln.distributed.slurm import WorkerTask
from wheelkiln.errors import WheelkilnError

if __name__ == "__main__":
    order = msgspec.json.decode(Path(sys.argv[1]).read_bytes(), type=WorkerTask)
    try:
        sys.exit(not pipeline.run(order.session, Path(order.root), order.request))
    except (WheelkilnError, OSError) as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit("interrupted")
