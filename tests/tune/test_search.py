"""The search, on jobs whose speed under any choice of fixes is a formula."""

import random
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest

from nsysan._tune import outcome
from nsysan._tune.draft import Choice, Job
from nsysan._tune.inside.messages import Line, Loader, Model, Region, Report, Survey, Upload
from nsysan._tune.profiles import Profile
from nsysan._tune.runs import RunFailed
from nsysan._tune.search import Search
from nsysan._tune.switches import permits
from nsysan._tune.trials import OutOfBudget

SCRIPT = """\
import torch
optimizer = torch.optim.Adagrad(model.parameters())
for x in DataLoader(data):
    loss = model(x.to(device))
    loss.backward()
"""
FEEDING = {"loader_workers", "pinned_async_copy", "copy_stream"}


class Machine:
    """Stands in for Trials. `step` gives the ms of work and of waiting for a batch."""

    ceiling = None

    def __init__(self, folder, step, named=FEEDING, noise=lambda run: 1, budget=50):
        (folder / "train.py").write_text(SCRIPT)
        line = [Line(str(folder / "train.py"), number) for number in range(6)]
        survey = Survey(
            uploads=[Upload(line[4], True, True, False)],
            regions=[Region(line[4], 5)],
            models=[Model("model", line[2], True, True)],
            whole_batch_uploaded=True,
            ampere=True,
            has_nsysan=True,
        )
        loader = Loader(line[3], True, "DataLoader", iterated_at=line[3], epochs=1)
        self.job = Job(survey, loader, [], True, True)
        self.step, self.named, self.noise, self.budget = step, named, noise, budget
        self.timed, self.profiled = [], []

    def begin(self):
        return self.time(Choice())

    def time(self, choice):
        if len(self.timed) >= self.budget:
            raise OutOfBudget
        self.timed.append(choice)
        work, wait = (ms * self.noise(len(self.timed)) for ms in self.step(choice))
        pinned = "pinned_async_copy" in choice.fixes
        loader = replace(self.job.loader, workers=choice.workers or 0, pinned=pinned)
        return Report(cuda=True, steps=1000, seconds=work + wait, fetch_seconds=wait, loader=loader)

    def profile(self, choice, timed, steps_per_s):
        self.profiled.append(choice)
        named = self.named(choice) if callable(self.named) else self.named
        return SimpleNamespace(
            named=named - choice.fixes, planned=named, ceiling=self.ceiling, predict=lambda *_: 1.0
        )

    def most_workers(self):
        return 16


def ladder(choice):
    fixes = choice.fixes
    work = 60 + (0 if "copy_stream" in fixes else 5 if "pinned_async_copy" in fixes else 40)
    return work, max(300 / choice.workers - work, 0) if choice.workers else 300


def tuned(machine, allow=()):
    search = Search(machine, permits(allow))
    search.run()
    return search


def kept(search):
    return [rung.fixes for rung in outcome.rungs(search) if rung.kept]


def test_climbs_the_ladder_and_profiles_what_is_left(tmp_path):
    search = tuned(machine := Machine(tmp_path, ladder))
    assert kept(search) == [[], ["loader_workers"], ["pinned_async_copy"], ["copy_stream"]]
    assert search.rate(search.best) == pytest.approx(1000 / 60)
    assert machine.profiled == [Choice(), search.best]
    assert len(machine.timed) <= 9


def test_takes_a_fix_that_only_a_later_profile_shows(tmp_path):
    machine = Machine(tmp_path, ladder, named=lambda choice: FEEDING if choice.fixes else set())
    assert tuned(machine).best.fixes == FEEDING
    assert len(machine.profiled) == 3


def test_a_host_that_speeds_up_is_no_gain(tmp_path):
    machine = Machine(tmp_path, lambda _: (60, 0), noise=lambda run: 2 if run == 1 else 1)
    assert kept(tuned(machine, ["all"])) == [[]]


def test_noise_alone_is_seldom_kept(tmp_path):
    false = 0
    for seed in range(60):
        draw = random.Random(seed).lognormvariate
        machine = Machine(tmp_path, lambda _: (60, 0), {"pinned_async_copy"})
        machine.noise = lambda _, draw=draw: draw(0, 0.1)
        false += bool(tuned(machine).best.fixes)
    assert false <= 4


def test_partners_are_tried_together(tmp_path):
    def step(choice):
        return 50 if {"mixed_precision", "channels_last"} <= choice.fixes else 100, 0

    search = tuned(Machine(tmp_path, step, named=set()), ["mixed_precision", "channels_last"])
    assert kept(search) == [[], ["channels_last", "mixed_precision"]]


def test_a_faster_model_gets_the_workers_that_it_then_needs(tmp_path):
    def step(choice):
        work = 20 if "tf32" in choice.fixes else 100
        return work, max(400 / choice.workers - work, 0) if choice.workers else 400

    search = tuned(Machine(tmp_path, step, named=set()), ["tf32"])
    assert search.best == Choice(frozenset({"loader_workers", "tf32"}), 16)


def test_workers_that_only_seem_idle_are_raised_when_the_profile_asks(tmp_path):
    def step(choice):
        # Ten workers get in each other's way, so each is slower than the loop was alone.
        return 100, 1600 / choice.workers - 100 if choice.workers else 330

    machine = Machine(tmp_path, step, named={"loader_workers"})
    time, profile = machine.time, machine.profile
    machine.time = lambda choice: replace(
        time(choice), supply=choice.workers and choice.workers * 3
    )
    machine.profile = lambda _, *rest: profile(Choice(), *rest)
    assert tuned(machine).best.workers == 16


def test_nothing_is_tried_on_the_model_while_all_workers_are_busy(tmp_path):
    machine = Machine(tmp_path, lambda choice: (10, 1600 / (choice.workers or 1) - 10), set())
    time = machine.time
    machine.time = lambda choice: replace(
        time(choice), supply=choice.workers and choice.workers / 1.6
    )
    search = tuned(machine, ["all"])
    assert {choice.fixes for choice in machine.timed} == {frozenset(), search.best.fixes}
    assert search.best == Choice(frozenset({"loader_workers"}), 16)
    assert "loader" in search.obstacles["compile"]


def test_a_job_that_its_host_holds_back_gets_graphs_before_faster_kernels(tmp_path):
    def step(choice):
        kernels = 1 if "mixed_precision" in choice.fixes else 2
        return kernels if "cuda_graph" in choice.fixes else 10, 0

    machine = Machine(tmp_path, step, named=set())
    machine.ceiling = 500
    search = tuned(machine, ["all"])
    assert [each.fixes for each in search.attempts[1:3]] == [
        {"compile", "cuda_graph"},
        {"mixed_precision", "channels_last"},
    ]
    assert search.rate(search.best) == pytest.approx(1000)


def test_faster_kernels_get_a_second_trial_once_the_host_keeps_up(tmp_path):
    def step(choice):
        kernels = 6 if "mixed_precision" in choice.fixes else 12
        return kernels if "cuda_graph" in choice.fixes else 19, 0

    machine = Machine(tmp_path, step, named=set())  # A profile cannot see into graphs.
    machine.ceiling = 1000 / 12
    search = tuned(machine, ["mixed_precision", "compile"])
    assert search.attempts[1].fixes == {"mixed_precision"} and not search.attempts[1].kept
    assert kept(search) == [[], ["compile", "cuda_graph"], ["mixed_precision"]]


def test_one_unlucky_run_does_not_drop_a_planned_fix(tmp_path):
    def unlucky(run):
        return (
            1.15
            if sum("copy_stream" in each.fixes for each in machine.timed)
            == 1
            == len(machine.timed[-1].fixes & {"copy_stream"})
            else 1
        )

    def step(choice):
        return {0: 200, 1: 115, 2: 100}[len(choice.fixes)], 0

    machine = Machine(tmp_path, step, noise=unlucky)
    assert "copy_stream" in tuned(machine).best.fixes


def test_gains_too_small_to_keep_are_tried_together(tmp_path):
    def step(choice):
        return 100 / 1.025 ** len(choice.fixes), 0

    search = tuned(Machine(tmp_path, step, named=set()), ["tf32", "compile"])
    assert kept(search) == [[], ["tf32", "compile"]]


def test_a_failed_trial_is_dropped_and_the_rest_go_on(tmp_path):
    def step(choice):
        if "channels_last" in choice.fixes:
            raise RunFailed("ran out of memory.")
        return 50 if "mixed_precision" in choice.fixes else 100, 0

    search = tuned(Machine(tmp_path, step, named=set()), ["mixed_precision,channels_last"])
    failed = outcome.rungs(search)[1]
    assert (failed.reason, failed.steps_per_s) == ("It ran out of memory.", None)
    assert search.best.fixes == {"mixed_precision"}


def test_numerics_are_left_alone_unless_allowed(tmp_path):
    machine = Machine(tmp_path, lambda _: (60, 0), named={"tf32", "compile", "cuda_graph"})
    tuned(machine)
    assert set(machine.timed) == {Choice()}


def test_a_search_that_is_cut_short_keeps_only_what_was_decided(tmp_path):
    search = Search(Machine(tmp_path, ladder, budget=4), frozenset())
    with pytest.raises(OutOfBudget):
        search.run()
    assert kept(search) == [[], ["loader_workers"]]
    assert "before it was decided" in outcome.rungs(search)[-1].reason


@pytest.mark.parametrize(
    ("owner", "fact", "refused", "why"),
    [
        ("loader", "iterable", {"loader_workers"}, "IterableDataset"),
        ("survey", "buffer_reused", FEEDING, "share a buffer"),
        ("survey", "changed_after_upload", FEEDING - {"loader_workers"}, "changed in place"),
    ],
)
def test_a_fix_that_would_change_the_data_is_never_run(tmp_path, owner, fact, refused, why):
    machine = Machine(tmp_path, ladder)
    setattr(getattr(machine.job, owner), fact, True)
    search = tuned(machine)
    assert {fix for choice in machine.timed for fix in choice.fixes} == FEEDING - refused
    assert all(why in search.obstacles[fix] for fix in refused)


def test_what_is_not_allowed_is_predicted_from_a_real_profile(tmp_path):
    trace = Path(__file__).parents[1] / "data" / "resnet-fp32.sqlite.xz"
    machine = Machine(tmp_path, lambda _: (118, 0))
    machine.profile = lambda choice, _, rate: Profile(trace, choice.fixes, rate)
    untried = {each.fix: each for each in outcome.untried(tuned(machine), frozenset())}
    assert "--allow mixed_precision" in untried["mixed_precision"].reason
    both = max(untried[fix].predicted for fix in ("mixed_precision", "channels_last"))
    assert both == pytest.approx(16.75, rel=0.25)  # as recorded with both
