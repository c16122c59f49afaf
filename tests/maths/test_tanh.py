import numpy as np
import pytest

from flowrl.maths import tanh


@pytest.mark.parametrize("by_exp2_from", [0, np.inf])
def test_either_way_is_close_to_double_precision(by_exp2_from, monkeypatch):
    monkeypatch.setattr(tanh, "_BY_EXP2_FROM", by_exp2_from)
    extremes = [0, 1e-30, 100, -100, np.inf, -np.inf, np.nan]
    values = np.concatenate([extremes, np.linspace(-12, 12, 100_001)]).astype(np.float32)
    out = np.empty_like(values)
    for step in tanh.tanh_steps(values, out):
        step()
    np.testing.assert_allclose(out, np.tanh(values.astype(float)), rtol=0, atol=3e-7)
    assert out[0] == 0 and np.nanmax(np.abs(out)) == 1
