"""The reference result with which the preprocessing tests compare theirs."""

import pytest

from phantoms import align_known_case, apply_mapping, create_known_case


@pytest.fixture
def clean_points():
    """The known case's points, mapped by the registration of its unmodified volumes."""
    return apply_mapping(align_known_case().mapping, create_known_case()[2])
