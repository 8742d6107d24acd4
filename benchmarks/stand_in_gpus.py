"""An `nvidia-smi` for a machine that has no GPU. The tests use it too."""

from pathlib import Path

# A file named `used.N` beside it holds the MiB that GPU N has in use.
_SCRIPT = """#!/bin/sh
index=0
while [ $index -lt COUNT ]; do
  used=0
  [ -f "${0%/*}/used.$index" ] && read used < "${0%/*}/used.$index"
  uuid=GPU-0000000$index-5ad1-4000-8000-000000000000
  case "$1" in
    --query-gpu=index,uuid,name) echo "$index, $uuid, Stand-in GPU" ;;
    --query-gpu=uuid,memory.used) echo "$uuid, $used" ;;
    --query-gpu=uuid,compute_cap) echo "$uuid, 8.6" ;;
    *) echo "not a query that the stand-in knows: $1" >&2; exit 2 ;;
  esac
  index=$((index + 1))
done
"""


def install(folder: Path, count: int) -> None:
    folder.mkdir(exist_ok=True)
    (folder / "nvidia-smi").write_text(_SCRIPT.replace("COUNT", str(count)))
    (folder / "nvidia-smi").chmod(0o755)
