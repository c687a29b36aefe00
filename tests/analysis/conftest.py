import pytest
from analysis.loop import Loop


@pytest.fixture
def play(new_trace):
    """`play(job)` is the opened trace of 20 steps of it."""

    def play(job, steps=20, **recording):
        return Loop(new_trace(), **recording).run(job, steps).open()

    return play
