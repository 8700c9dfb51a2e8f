import pytest

from tests.differential.lightning import compare

# With each seed that has found a fault.
SEEDS = [*range(14), 138, 682]


@pytest.mark.parametrize("seed", SEEDS)
def test_a_generated_program_gives_what_csv_logger_gets(seed, tmp_path):
    assert compare(seed, tmp_path) == []
