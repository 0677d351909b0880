"""What the compiled modules take for granted."""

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
