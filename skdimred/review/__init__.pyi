from ._app import create_app as create_app
from ._log import LOG_NAME as LOG_NAME
from ._log import REVIEW_DIRECTORY as REVIEW_DIRECTORY
from ._refit import ResultsWriter as ResultsWriter
from ._workspace import Workspace as Workspace
