from ._qscan import qscan as qscan
from ._scan import scan_strain as scan_strain
from ._segments import make_segments as make_segments
