"""The local web application of ``skdimred review``."""

from ._app import create_app
from ._refit import ResultsWriter
from ._workspace import LOG_NAME, REVIEW_DIRECTORY, Workspace

__all__ = ["LOG_NAME", "REVIEW_DIRECTORY", "ResultsWriter", "Workspace", "create_app"]
