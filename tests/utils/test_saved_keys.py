from typing import ClassVar

from sklearn.base import BaseEstimator
from torch import nn

from skdimred._utils.saved_keys import get_attribute_name, get_fitted_attributes, get_saved_key


class Block(nn.Module):
    _saved_keys: ClassVar = {"linear": "_renamed"}

    def __init__(self):
        super().__init__()
        self._renamed = nn.Linear(1, 1)


class Parent(BaseEstimator):
    _saved_keys: ClassVar = {"count": "_count"}


class Child(Parent):
    _saved_keys: ClassVar = {"block": "steps_.1"}


def test_each_owner_translates_its_part_of_a_path():
    estimator = Child()
    estimator.steps_ = nn.Sequential(Block(), Block())
    assert get_saved_key(estimator, "steps_.0._renamed.bias") == "steps.0.linear.bias"
    assert get_saved_key(estimator, "steps_.1._renamed.bias") == "block.linear.bias"


def test_private_attribute_is_saved_only_if_declared():
    estimator = Child()
    estimator.mean_, estimator._count, estimator._cache = 1, 2, 3
    keys = {get_saved_key(estimator, name): name for name in get_fitted_attributes(estimator)}
    assert keys == {"mean": "mean_", "count": "_count"}
    assert {key: get_attribute_name(estimator, key) for key in keys} == keys
