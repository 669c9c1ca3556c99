"""The only module that imports scikit-learn's private API."""

from collections.abc import Iterator
from typing import Any

from sklearn.callback._callback_support import callback_management_context
from sklearn.utils._param_validation import HasMethods, Interval, StrOptions, validate_params

__all__ = [
    "HasMethods",
    "Interval",
    "StrOptions",
    "callback_management_context",
    "follows_pipeline_step",
    "is_search_candidate",
    "validate_params",
]


def follows_pipeline_step(estimator: Any) -> bool:
    """Return whether a Pipeline is fitting ``estimator`` on the output of an earlier step."""
    return any(
        task.task_id and task.parent and task.parent.estimator_name == "Pipeline"
        for task in _iter_parent_tasks(estimator)
    )


def is_search_candidate(estimator: Any) -> bool:
    """Return whether a parameter search is fitting ``estimator`` in order to score it."""
    return any(
        "candidate-split-evaluation" in (task.task_name, task.source_task_name)
        for task in _iter_parent_tasks(estimator)
    )


def _iter_parent_tasks(estimator: Any) -> Iterator[Any]:
    task = getattr(estimator, "_parent_callback_ctx", None)
    while task is not None:
        yield task
        task = task.parent
