"""What the compiled modules take for granted."""

import sys
from types import GetSetDescriptorType

import pytest

from ptxsim.functional.ops import Op


def descendants(kind):
    return [each for child in kind.__subclasses__() for each in (child, *descendants(child))]


def test_no_uncompiled_op_hides_a_field_of_a_compiled_one():
    """Compiled code would go on reading the field."""
    fields = [
        (kind, name)
        for kind in [Op, *descendants(Op)]
        for name, value in vars(kind).items()
        if isinstance(value, GetSetDescriptorType) and not name.startswith("__")
    ]
    if not fields:
        pytest.skip("nothing is compiled")
    hidden = [
        f"{child.__name__}.{name}"
        for kind, name in fields
        for child in descendants(kind)
        if name in vars(child) and not isinstance(vars(child)[name], GetSetDescriptorType)
    ]
    assert hidden == []


def test_the_collector_tracks_every_compiled_class():
    """mypyc frees deep structures by way of the collector's header, even for objects that have none."""
    modules = [
        module
        for name, module in sys.modules.items()
        if name.startswith("ptxsim.") and not (module.__file__ or ".py").endswith(".py")
    ]
    if not modules:
        pytest.skip("nothing is compiled")
    classes = [
        each
        for module in modules
        for each in vars(module).values()
        if isinstance(each, type) and each.__module__ == module.__name__
    ]
    has_gc = 1 << 14
    assert len(classes) > 100
    assert [each.__name__ for each in classes if not each.__flags__ & has_gc] == []
