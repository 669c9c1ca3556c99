"""The context in which every estimator's ``fit`` runs."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from sklearn.callback import CallbackContext

from .sklearn_private import callback_management_context


@contextmanager
def rollback_on_error(estimator: object) -> Iterator[None]:
    """Restore the attributes of ``estimator`` if the block fails or is interrupted."""
    before = vars(estimator).copy()
    try:
        yield
    except BaseException:
        estimator.__dict__ = before
        raise


@contextmanager
def open_fit_task(
    estimator: Any, X: Any, y: Any, *, max_subtasks: int = 0
) -> Iterator[CallbackContext]:
    """Validate the parameters, notify scikit-learn's callbacks, and roll back a failed fit."""
    estimator._validate_params()
    with callback_management_context(estimator):
        task = estimator._init_callback_context(max_subtasks=max_subtasks)
        task.call_on_fit_task_begin(estimator=estimator, X=X, y=y)
        with rollback_on_error(estimator):
            yield task
        task.call_on_fit_task_end(estimator=estimator, X=X, y=y, reconstruction_attributes={})
