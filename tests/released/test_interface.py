"""Code and scripts that were written for the release keep working. Adding to it is fine."""

from pathlib import Path

from released.interface import REQUIRED, promises

RELEASED = Path(__file__).with_name("interface.txt").read_text().splitlines()


def test_nothing_released_is_removed_or_changed():
    current = set(promises())
    broken = [line for line in RELEASED if line not in current and not line.endswith(REQUIRED)]
    assert broken == []


def test_nothing_released_requires_a_new_argument():
    required = [line for line in promises() if line.endswith(REQUIRED) and line not in RELEASED]
    assert [line for line in required if line.partition(":")[0] in RELEASED] == []
