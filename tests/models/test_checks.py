import numpy as np
import pandas as pd
import pytest

from ambigp.models.base.checks import as_matrix

DATES = np.array(["2024-01-31", "NaT"], "datetime64[s]")


@pytest.mark.parametrize(
    "times", [DATES, DATES - DATES[0], list(DATES), pd.DataFrame({"t": DATES})]
)
def test_a_missing_time_is_not_a_huge_number(times):
    with pytest.raises(ValueError, match="NaN or infinite values, first in row 1"):
        as_matrix(times, "X")
