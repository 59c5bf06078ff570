import pytest
import torch

from porttui.running.threads import on_this_thread


def test_pytorch_has_one_thread_inside_and_its_own_number_after_even_an_error():
    before = torch.get_num_threads()
    torch.set_num_threads(3)
    try:
        with pytest.raises(ValueError, match="threads: 1"), on_this_thread():
            raise ValueError(f"threads: {torch.get_num_threads()}")
        assert torch.get_num_threads() == 3
    finally:
        torch.set_num_threads(before)
