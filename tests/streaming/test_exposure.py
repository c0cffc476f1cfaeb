import numpy as np
import pytest

from edgekit.streaming.exposure import Exposure, metered_gain


def flat(level, size=(48, 64)):
    return np.full((*size, 3), level, np.uint8)


@pytest.mark.parametrize("size", [(1, 1), (1, 90_000), (1080, 1920)])
@pytest.mark.parametrize(("level", "gain"), [(0, 24), (7, 15), (21, 5), (60, 1), (255, 1)])
def test_dark_frames_are_raised_and_bright_ones_left(size, level, gain):
    assert metered_gain(flat(level, size)) == pytest.approx(gain)


def test_a_flickering_lamp_does_not_move_the_gain():
    exposure = Exposure()
    gains = [exposure.update(flat(20 + index % 2 * 4), index / 30) for index in range(150)]
    assert np.abs(np.diff(np.log(gains[60:]))).max() < 0.006


@pytest.mark.parametrize("rate", [5, 60])
def test_a_change_of_light_is_followed_at_the_same_pace_at_any_frame_rate(rate):
    exposure = Exposure()
    assert exposure.update(flat(7), 100) == pytest.approx(15)
    gains = [exposure.update(flat(150), 100 + index / rate) for index in range(1, 5 * rate + 1)]
    assert gains == sorted(gains, reverse=True)
    assert np.log(gains[rate - 1]) == pytest.approx(np.log(15) * np.exp(-2))
    assert gains[-1] == pytest.approx(1, abs=0.001)


def test_a_clock_that_steps_back_changes_nothing():
    exposure = Exposure()
    assert exposure.update(flat(7), 100) == exposure.update(flat(150), 3)
