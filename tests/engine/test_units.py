"""The mechanisms by which a unit declares its own state."""

import pytest

from gpusim.engine.core.hooks import on_team_start
from gpusim.engine.core.state import PerSm, fields_of


def test_two_units_cannot_declare_the_same_array():
    class First:
        free: PerSm[int]

    class Second(First):
        free: PerSm[int]

    with pytest.raises(TypeError, match="Second and First both declare the array free"):
        fields_of(Second)


def test_a_unit_that_the_chip_does_not_import_cannot_ask_for_resets():
    with pytest.raises(TypeError, match="after its hook had been compiled"):
        on_team_start(lambda g, index: None)
