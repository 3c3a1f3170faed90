"""What runs inside a training job."""

from launchtree.producer._publisher import Publisher

__all__ = ["Publisher"]
