import inspect
import re

import pytest

import skdimred

ESTIMATORS = [name for name in skdimred.__all__ if name[0].isupper()]


@pytest.mark.parametrize("name", ESTIMATORS)
def test_docstring_and_signature_agree(name):
    cls = getattr(skdimred, name)
    section = inspect.getdoc(cls).split("Parameters\n")[1].split("Attributes\n")[0]
    documented = dict(re.findall(r"^(\w+) : (.*)", section, re.MULTILINE))
    parameters = inspect.signature(cls).parameters
    assert set(documented) == set(parameters)
    for key, parameter in parameters.items():
        suffixes = repr(parameter.default), *["optional"] * (parameter.default is None)
        assert documented[key].replace('"', "'").endswith(suffixes), key
