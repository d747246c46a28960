"""The backward pass in words: the chain rule written out, and the reason for a NaN or a zero."""

from .console import spell_out_missing_signs
from .diagnosis import Diagnosis, diagnose
from .explanation import Explanation, explain
from .findings import Finding
from .lines import record_lines

__all__ = ["Diagnosis", "Explanation", "Finding", "diagnose", "explain", "record_lines"]

spell_out_missing_signs()
