from ._file import load as load
from ._file import save as save
from ._migrations import FORMAT_VERSION as FORMAT_VERSION
