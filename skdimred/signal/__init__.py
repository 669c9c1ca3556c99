"""From detector strain to triggers, Gravity Spy's views and segment lists."""

from ._qscan import qscan
from ._scan import scan_strain
from ._segments import make_segments

__all__ = ["make_segments", "qscan", "scan_strain"]
