"""The values of a step tag. They are Ascend's, so that its tags need no translation."""

MODEL_BEGIN = 0
MODEL_END = 1
FORWARD_BEGIN = 2
BACKWARD_END = 3
ITERATION_END = 4
ALL_REDUCE = 10_000
"""An iteration's i-th all-reduce begins with ALL_REDUCE + 2i and ends with the next value."""
GET_NEXT = 20_000
"""An iteration's i-th input fetch begins with GET_NEXT + 2i and ends with the next value."""
STEP_BEGIN = 60_000
STEP_END = 60_001
