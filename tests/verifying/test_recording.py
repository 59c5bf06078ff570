import pytest

from porttui import prims as px
from porttui.prims.schedule import whole_graph
from porttui.verifying.recording import as_python


@pytest.mark.parametrize(("on_gpu", "device"), [(False, "DeviceRef.CPU()"), (True, "DEVICE")])
def test_a_graph_that_starts_with_a_constant_is_written_out_on_one_device(on_gpu, device):
    x = px.placeholder("float32", (3,))
    [call] = whole_graph([x], [x * px.constant([2], "float32")]).calls
    text = "\n".join(as_python(call.program, {}, on_gpu))
    assert f"device={device}" in text and "ops.mul(inputs[0]" in text
