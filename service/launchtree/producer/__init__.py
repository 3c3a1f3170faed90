"""What runs inside a training job."""

from launchtree.producer._operator_tracer import OperatorTracer
from launchtree.producer._publisher import Publisher
from launchtree.producer._steps import StepTracer
from launchtree.producer._watch import TensorWatch

__all__ = ["OperatorTracer", "Publisher", "StepTracer", "TensorWatch"]
