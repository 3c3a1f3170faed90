"""Says, live, whether a distributed training job is slow or stuck, which rank, and why."""

from launchtree.producer import Publisher, attach, trace_handler
from launchtree.producer._version import VERSION as __version__

__all__ = ["Publisher", "__version__", "attach", "trace_handler"]
