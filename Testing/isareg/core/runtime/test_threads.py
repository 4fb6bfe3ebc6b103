"""Torch's thread count around background jobs."""

import pytest
import torch

from isareg.core.runtime.threads import run_in_background


def test_a_background_job_halves_the_thread_count_and_restores_it():
    thread_count, background_counts = torch.get_num_threads(), []
    torch.set_num_threads(5)
    try:
        with run_in_background(lambda: background_counts.append(torch.get_num_threads())):
            foreground_count = torch.get_num_threads()
        with pytest.raises(ZeroDivisionError), run_in_background(lambda: 1 / 0):
            pass
        assert (background_counts, foreground_count, torch.get_num_threads()) == ([2], 2, 5)
    finally:
        torch.set_num_threads(thread_count)
