"""The kinds of job, one folder each. No kind imports another."""

from .base import JobKind
from .example.plan import ExampleKind
from .ext.plan import ExtKind
from .image.plan import ImageKind
from .merge.plan import MergeKind
from .publish.plan import PublishKind
from .test.plan import WheelTestKind
from .wheel.plan import WheelKind

# In the order in which they are asked: a kind sees the selection and the jobs of those above it.
KINDS: dict[str, type[JobKind]] = {
    "wheel": WheelKind,
    "merge": MergeKind,
    "image": ImageKind,
    "test": WheelTestKind,
    "ext": ExtKind,
    "example": ExampleKind,
    "publish": PublishKind,
}
