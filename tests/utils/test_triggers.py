import pytest

from callbacks.metrics.triggers import Trigger


@pytest.mark.parametrize(
    ("text", "seconds"), [("30s", 30), ("250ms", 0.25), ("1.5 m", 90), ("2min", 120), ("1h", 3600)]
)
def test_a_duration_fires_once_it_has_passed(text, seconds):
    trigger = Trigger.parse(text)
    times = [0, 0.99 * seconds, seconds, 1.5 * seconds, 2 * seconds]
    assert [trigger.fires(1, now) for now in times] == [False, False, True, False, True]


def test_steps_fire_at_multiples_wherever_the_fit_starts():
    trigger = Trigger.parse(50)
    assert [step for step in range(130, 260) if trigger.fires(step, 0)] == [150, 200, 250]


def test_a_clock_that_is_set_back_does_not_hold_a_window_open():
    trigger = Trigger.parse("1s")
    assert [trigger.fires(1, now) for now in (5000, 1400, 1401)] == [False, True, True]
