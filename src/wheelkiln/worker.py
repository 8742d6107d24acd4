"""What a cluster's node runs: `python -m wheelkiln.worker ORDER`."""

import sys
from pathlib import Path

import msgspec

from . import pipeline
from .errors import WheelkilnError
from .fanout.slurm import Order

if __name__ == "__main__":
    order = msgspec.json.decode(Path(sys.argv[1]).read_bytes(), type=Order)
    try:
        sys.exit(not pipeline.run(order.session, Path(order.root), order.request))
    except (WheelkilnError, OSError) as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit("interrupted")
