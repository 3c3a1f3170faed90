"""What runs inside a training job."""

from launchtree.producer._attach import attach
from launchtree.producer._operator_tracer import OperatorTracer
from launchtree.producer._publisher import Publisher
from launchtree.producer._steps import StepTracer
from launchtree.producer._watch import TensorWatch
from launchtree.producer._windows import trace_handler

__all__ = ["OperatorTracer", "Publisher", "StepTracer", "TensorWatch", "attach", "trace_handler"]
