"""What the lowerings mean, checked in numpy: it is instant, so the sweeps can be wide."""

import numpy as np
import pytest
from lowerings import fused_sweeps, image_sweeps, quantized_sweeps, tensor_sweeps
from lowerings.cases import Case, drawn, fixed, sweeps_in


@pytest.mark.parametrize("sweep", sweeps_in(image_sweeps, tensor_sweeps, fused_sweeps, quantized_sweeps))
def test_the_primitives_give_what_the_reference_gives(sweep):
    for case in drawn(sweep, 100):
        case.check(case.in_numpy())


def test_a_crop_may_reach_into_the_far_padding():
    [y] = Case("Pad", np.int32([1, 2, 3]), fixed([-4, 2]), np.int32(-1)).in_numpy()
    assert y.tolist() == [-1]


def test_log_softmax_keeps_a_probability_near_one():
    [y] = Case("LogSoftmax", np.float32([0, -20])).in_numpy()
    np.testing.assert_allclose(y, [-np.exp(-20), -20], rtol=1e-6)


def test_a_scattered_mean_counts_the_old_value_and_rounds_down():
    case = Case("ScatterElements", np.int32([-4, 5]), [0, 0], np.int32([1, 1]), reduction="mean", opset=29)
    assert case.in_numpy()[0].tolist() == [-1, 5]


@pytest.mark.parametrize("op", ["GatherElements", "GatherND"])
def test_an_index_past_its_axis_does_not_read_the_next_row(op):
    with pytest.raises(IndexError):
        Case(
            op, np.zeros((3, 2), np.float32), [[0, 2]], **({"axis": 1} if op == "GatherElements" else {})
        ).in_numpy()
