"""The search, on jobs whose speed under any choice of fixes is a formula."""

import random
import re
from dataclasses import replace
from math import prod
from pathlib import Path
from types import SimpleNamespace

import pytest

from nsysan._analysis.causes.loader import WORKER_SLOWDOWN
from nsysan._analysis.fixes.registry import FIXES
from nsysan._analysis.fixes.standing import Standing
from nsysan._capture.hook.facts import Facts, Line, LoaderFacts, ModelFacts, Region, Upload
from nsysan._capture.hook.messages import Report
from nsysan._tune import finishing, outcome
from nsysan._tune.choice import Choice, allowed_fixes
from nsysan._tune.pace import OutOfBudget
from nsysan._tune.patch import Patch
from nsysan._tune.profiles import Profile
from nsysan._tune.runs import RunFailed
from nsysan._tune.search import Search
from nsysan._tune.source import Sources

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

    ceiling, is_late, is_overdue = None, False, False
    pace = property(lambda self: self)

    def __init__(self, folder, step, named=FEEDING, noise=lambda run: 1, budget=50):
        (folder / "train.py").write_text(SCRIPT)
        line = [Line(str(folder / "train.py"), number) for number in range(6)]
        self.facts = Facts(
            uploads=[Upload(line[4], True, True, False)],
            regions=[Region(line[4], 4, {})],
            models=[ModelFacts("model", line[2], channels_first=True)],
            not_uploaded=0,
            ampere=True,
            cuda=True,
            has_losses=True,
            loader=LoaderFacts(line[3], True, "DataLoader", iterated_at=line[3], epochs=1),
        )
        self.sources = Sources()
        self.step, self.named, self.noise, self.budget = step, named, noise, budget
        self.timed, self.profiled = [], []

    def patch(self, choice):
        return Patch(self.facts, self.sources, choice)

    def begin(self):
        return self.time(Choice())

    def time(self, choice):
        if len(self.timed) >= self.budget:
            raise OutOfBudget
        self.timed.append(choice)
        work, wait = (ms * self.noise(len(self.timed)) for ms in self.step(choice))
        pinned = "pinned_async_copy" in ids(choice)
        loader = replace(self.facts.loader, num_workers=choice.count or 0, pin_memory=pinned)
        return Report(Facts(loader=loader), steps=1000, seconds=work + wait, fetch_seconds=wait)

    def profile(self, choice, timed, steps_per_s):
        self.profiled.append(choice)
        named = self.named(choice) if callable(self.named) else self.named
        return SimpleNamespace(
            named=named - ids(choice), planned=named, ceiling=self.ceiling, predict=lambda *_: 1.0
        )

    def reroute(self, choice, fix):
        return False

    def most_workers(self):
        return 16


def ids(choice):
    return set(choice.values)


def ladder(choice):
    fixes = ids(choice)
    work = 60 + (0 if "copy_stream" in fixes else 5 if "pinned_async_copy" in fixes else 40)
    return work, max(300 / choice.count - work, 0) if choice.count else 300


def tuned(machine, allow=()):
    search = Search(machine, allowed_fixes(allow))
    finishing.climb(search)
    return search


def fed(machine):
    """Its uploads are as fast as they can be."""
    machine.facts.uploads, machine.facts.loader.pin_memory = [], True
    return machine


def kept(search):
    return [rung.fixes for rung in outcome.rungs(search) if rung.kept]


def test_takes_the_whole_ladder_at_once_and_profiles_what_is_left(tmp_path):
    search = tuned(machine := Machine(tmp_path, ladder))
    assert kept(search) == [[], ["loader_workers", "pinned_async_copy", "copy_stream"]]
    assert search.rate(search.best) == pytest.approx(1000 / 60)
    assert machine.profiled == [Choice(), search.best]
    assert len(machine.timed) <= 4


def test_gains_that_only_come_together_are_found_and_what_adds_nothing_goes(tmp_path):
    needed = {"pinned_async_copy", "tf32", "model_graphs"}
    machine = Machine(tmp_path, lambda choice: (10 if needed <= ids(choice) else 40, 0), set())
    machine.ceiling = 200
    rungs = outcome.rungs(search := tuned(machine, ["all"]))
    assert [rung.fixes for rung in rungs if rung.kept] == [[], list(search.best.values)]
    assert ids(search.best) == needed and rungs[1].gain == pytest.approx(4)
    assert rungs[1].parts == pytest.approx(dict.fromkeys(needed, 4))
    idle = {rung.fixes[0] for rung in rungs if "adds nothing" in rung.reason}
    assert idle == {"mixed_precision", "channels_last"}


def test_with_time_for_one_fix_it_runs_without_the_one_that_may_lose(tmp_path):
    gains = {"tf32": 3, "mixed_precision": 0.8, "channels_last": 1.2}

    def step(choice):
        machine.is_late |= len(ids(choice)) == 2
        return 40 / prod(map(gains.get, ids(choice))), 0

    machine = fed(Machine(tmp_path, step, set()))
    assert ids(tuned(machine, gains).best) == {"tf32", "channels_last"}


@pytest.mark.parametrize(("fetch_ms", "is_kept"), [(100, False), (2000, True)])
def test_images_are_decoded_once_only_where_all_workers_are_too_few(tmp_path, fetch_ms, is_kept):
    def step(choice):
        each = fetch_ms / (5 if "decoded_images" in ids(choice) else 1)
        return 20, max(each / choice.count - 20, 0) if choice.count else each

    machine = fed(Machine(tmp_path, step, set()))
    vars(machine.facts.loader).update(image_folder=True, samples=400, batch_size=8)
    assert (["decoded_images"] in kept(tuned(machine))) == is_kept
    assert any("decoded_images" in ids(each) for each in machine.timed) == is_kept


def test_images_that_gain_nothing_do_not_ride_along_with_a_bundle(tmp_path):
    def step(choice):
        return 200 if "tf32" in ids(choice) else 400, 2000 / (choice.count or 1)

    machine = fed(Machine(tmp_path, step, set()))
    vars(machine.facts.loader).update(image_folder=True, samples=400, batch_size=8)
    tried = [each.added for each in tuned(machine, ["tf32"]).attempts]
    assert [ids(each) for each in tried if "decoded_images" in ids(each)] == [{"decoded_images"}]
    assert {"tf32"} in map(ids, tried)


@pytest.mark.parametrize(
    ("repeat", "stated"), [(1.01, {"tf32", "channels_last"}), (1.25, {"tf32"})]
)
def test_a_part_that_is_smaller_than_the_noise_is_not_stated(tmp_path, repeat, stated):
    gains = {"tf32": 3, "channels_last": 1.15}

    def step(choice):
        is_repeat = choice.items and machine.timed.count(choice) > 1
        return 40 * (repeat if is_repeat else 1) / prod(map(gains.get, ids(choice))), 0

    machine = fed(Machine(tmp_path, step, set()))
    rung = outcome.rungs(tuned(machine, gains))[1]
    assert (set(rung.fixes), set(rung.parts)) == (set(gains), stated)


@pytest.mark.parametrize(
    ("predicted", "planned", "tried"), [(26, False, False), (30, False, True), (26, True, True)]
)
def test_a_search_that_is_late_tries_only_what_promises_much(tmp_path, predicted, planned, tried):
    machine = Machine(tmp_path, lambda choice: (40 if ids(choice) else 100, 0), set())
    machine.is_late = True
    machine.profile = lambda *_: SimpleNamespace(
        named={"copy_stream"} if len(machine.timed) > 1 else set(),
        planned={"copy_stream"} if planned and len(machine.timed) > 1 else set(),
        ceiling=None,
        predict=lambda _: predicted,
    )
    search = tuned(machine, ["tf32"])
    assert ids(search.best) == {"pinned_async_copy", "tf32"}
    assert any("copy_stream" in ids(each) for each in machine.timed) == tried


def test_what_adds_nothing_to_a_busy_gpu_goes_before_the_compiler_comes(tmp_path):
    def step(choice):
        return 100 / 2 ** len(ids(choice) & {"mixed_precision", "compile"}), 0

    search = tuned(machine := fed(Machine(tmp_path, step, set())), ["all"])
    compiled = {each for each in machine.timed if each.starts_slowly}
    assert compiled == {search.best} and ids(search.best) == {"mixed_precision", "compile"}


@pytest.mark.parametrize("supply", [100, 6])
def test_workers_that_lose_keep_no_other_fix_from_its_trial(tmp_path, supply):
    def step(choice):
        return 60 if "tf32" in ids(choice) else 90, 80 if choice.count else 10

    machine = fed(Machine(tmp_path, step, set()))
    time, machine.most_workers = machine.time, lambda: 1
    machine.time = lambda choice: replace(time(choice), supply=choice.count and supply)
    assert kept(tuned(machine, ["tf32"])) == [[], ["tf32"]]


def test_small_losses_do_not_add_up_as_fixes_are_dropped(tmp_path):
    def step(choice):
        return (50 if "pinned_async_copy" in ids(choice) else 100) / 1.015 ** len(ids(choice)), 0

    search = tuned(Machine(tmp_path, step, set()), ["tf32,mixed_precision,channels_last"])
    assert len(ids(search.best)) == 3


@pytest.mark.parametrize(("bfloat16", "stays"), [(1.08, True), (0.8, False)])
def test_no_fix_goes_because_the_host_has_become_faster(tmp_path, bfloat16, stays):
    gains = {"tf32": 3, "mixed_precision": bfloat16, "channels_last": 1.08}

    def step(choice):
        has_drifted = sum(len(ids(each)) in (1, 2) for each in machine.timed) > 1
        return (40 if has_drifted else 60) / prod(map(gains.get, ids(choice))), 0

    machine = fed(Machine(tmp_path, step, set()))
    best = ids(tuned(machine, gains).best)
    assert ("mixed_precision" in best) == stays
    assert not stays or best == set(gains)


@pytest.mark.parametrize(("pause_s", "gain"), [(2, (50 + 2) / (10 + 2)), (30, None)])
def test_a_compiled_model_is_charged_for_its_sampling(tmp_path, pause_s, gain):
    def step(choice):
        return 20 if "compile" in ids(choice) else 50 if ids(choice) else 100, 0

    machine = Machine(tmp_path, step, set())
    machine.facts.uses = ["evaluates"]
    machine.pauses = lambda choice, _: [(1, 90), (501, pause_s)] if ids(choice) else [(1, 2)]
    search = Search(machine, allowed_fixes(["compile"]))
    assert finishing.climb(search) == (gain and pytest.approx(gain))
    assert ("compile" in ids(search.best)) == bool(gain)
    assert gain or "every 500 steps, takes 30 s in place of 2 s" in search.attempts[-1].reason


@pytest.mark.parametrize("seen", [1, 2])
def test_long_validation_is_counted_in_the_gain(tmp_path, seen):
    machine = Machine(tmp_path, lambda choice: (10 if ids(choice) else 100, 0), set())
    time, runs, machine.facts.uses = machine.time, [], ["evaluates"]
    machine.time = lambda choice: replace(time(choice), pauses=[(500, 5), (1000, 5)][:seen])
    machine.pauses = lambda *asked: runs.append(asked) or [(500, 5), (1000, 5)]
    gain = finishing.climb(Search(machine, allowed_fixes([])))
    assert (gain, len(runs)) == (pytest.approx((50 + 5) / (5 + 5)), 2 - seen)


def test_validation_is_still_counted_once_it_has_cost_the_compiler_its_place(tmp_path):
    def step(choice):
        return 8 if "compile" in ids(choice) else 10 if ids(choice) else 100, 0

    def passes(choice):
        return [(steps, 9 if "compile" in ids(choice) else 5) for steps in (500, 1000)]

    machine = Machine(tmp_path, step, set())
    time, machine.facts.uses = machine.time, ["evaluates"]
    machine.time = lambda choice: replace(time(choice), pauses=passes(choice))
    gain = finishing.climb(search := Search(machine, allowed_fixes(["compile"])))
    assert "compile" in search.tried - ids(search.best)
    assert gain == pytest.approx((50 + 5) / (5 + 5))


def test_a_job_is_not_run_for_a_validation_that_it_would_not_reach(tmp_path):
    def step(choice):
        return 20 if "compile" in ids(choice) else 100, 0

    machine, runs = fed(Machine(tmp_path, step, set())), []
    machine.facts.uses = ["evaluates"]
    machine.pauses = lambda choice, _: runs.append(choice) or [(300, 1), (600, 1)]
    assert finishing.climb(search := Search(machine, allowed_fixes(["compile"]))) is None
    assert runs == [search.best]


def test_a_large_gain_gets_its_turns_however_noisy_the_first_runs_are(tmp_path):
    def step(choice):
        return 1000 / next(rates[bool(ids(choice))]), 0

    rates = {False: iter([59.2, 44.8, 50, 50, 50]), True: iter([55.1, 64.9, 63, 63, 63])}
    assert ids(tuned(fed(Machine(tmp_path, step, set())), ["tf32"]).best) == {"tf32"}


def test_workers_are_raised_at_once_when_the_kernels_have_become_faster():
    run = Report(Facts(loader=LoaderFacts(None, True, "", num_workers=8)), steps=20, seconds=1)
    run.fetch_seconds, run.supply = 0.35, 20
    assert FIXES["loader_workers"].wanted(Standing(Facts(), run, (), (), (), False, 1.25, 16)) == 16


@pytest.mark.parametrize("graphs_gain", [True, False])
def test_a_doubtful_bundle_waits_for_the_next_one(tmp_path, graphs_gain):
    def step(choice):
        if choice.starts_slowly:
            return 20 if graphs_gain else 200, 0
        return 90 if "tf32" in ids(choice) else 100, 0

    machine = fed(Machine(tmp_path, step, set(), noise=lambda run: 1.03 if run == 1 else 1))
    machine.ceiling = 20
    search = tuned(machine, ["tf32,compile"])
    assert [each.starts_slowly for each in machine.timed[:4]] == [False, False, False, True]
    assert ids(search.best) == {"model_graphs" if graphs_gain else "tf32"}


def test_nothing_is_compiled_under_a_graph_that_waits_for_the_host():
    job = Standing(Facts(), Report(Facts()), {"cuda_graph"}, (), (), False, 0.1, 1)
    assert not FIXES["compile"].wanted(job)
    assert FIXES["compile"].wanted(replace(job, kernel_share=0.6))


def test_the_cost_of_compiling_is_that_of_its_first_run(tmp_path):
    machine = fed(Machine(tmp_path, lambda choice: (50 if ids(choice) else 100, 0), set()))
    time = machine.time

    def cold_at_first(choice):
        seconds = 5 if not ids(choice) else 15 if choice in machine.timed else 65
        return replace(time(choice), start_up_s=seconds)

    machine.time = cold_at_first
    assert outcome.one_time_cost(tuned(machine, ["compile"])) == (60, 1200)


def test_takes_a_fix_that_only_a_later_profile_shows(tmp_path):
    machine = Machine(tmp_path, ladder, named=lambda choice: FEEDING if ids(choice) else set())
    assert ids(tuned(machine).best) == FEEDING
    assert len(machine.profiled) == 3


def test_a_host_that_speeds_up_is_no_gain(tmp_path):
    machine = Machine(tmp_path, lambda _: (60, 0), noise=lambda run: 2 if run == 1 else 1)
    assert kept(tuned(machine, ["all"])) == [[]]


@pytest.mark.parametrize(("ms", "runs"), [(20, 1), (30, 2)])
def test_a_vast_gain_over_a_kept_rung_needs_no_second_look_at_that(tmp_path, ms, runs):
    def step(choice):
        return ms if "compile" in ids(choice) else 50 if ids(choice) else 200, 0

    search = tuned(machine := Machine(tmp_path, step, {"pinned_async_copy"}), ["compile"])
    assert ids(search.best) == {"pinned_async_copy", "compile"}
    assert machine.timed.count(search.best.minus("compile")) == runs
    assert machine.timed.count(Choice()) == 2


def test_noise_alone_is_seldom_kept(tmp_path):
    false = 0
    for seed in range(60):
        draw = random.Random(seed).lognormvariate
        machine = Machine(tmp_path, lambda _: (60, 0), {"pinned_async_copy"})
        machine.noise = lambda _, draw=draw: draw(0, 0.1)
        false += bool(ids(tuned(machine).best))
    assert false <= 4


def test_partners_are_tried_together(tmp_path):
    def step(choice):
        return 50 if {"mixed_precision", "channels_last"} <= ids(choice) else 100, 0

    search = tuned(Machine(tmp_path, step, named=set()), ["mixed_precision", "channels_last"])
    assert kept(search) == [[], ["mixed_precision", "channels_last"]]


def test_a_faster_model_gets_the_workers_that_it_then_needs(tmp_path):
    def step(choice):
        work = 20 if "tf32" in ids(choice) else 100
        return work, max(400 / choice.count - work, 0) if choice.count else 400

    search = tuned(Machine(tmp_path, step, named=set()), ["tf32"])
    assert search.best == Choice().plus({"loader_workers": 16, "tf32": 1})


def test_workers_that_only_seem_idle_are_raised_when_the_profile_asks(tmp_path):
    def step(choice):
        # Ten workers get in each other's way, so each is slower than the loop was alone.
        return 100, 1600 / choice.count - 100 if choice.count else 330

    machine = Machine(tmp_path, step, named={"loader_workers"})
    time, profile = machine.time, machine.profile
    machine.time = lambda choice: replace(time(choice), supply=choice.count and choice.count * 3)
    machine.profile = lambda _, *rest: profile(Choice(), *rest)
    assert tuned(machine).best.count == 16


def test_nothing_is_tried_on_the_model_while_all_workers_are_busy(tmp_path):
    machine = Machine(tmp_path, lambda choice: (10, 1600 / (choice.count or 1) - 10), set())
    time = machine.time
    machine.time = lambda choice: replace(time(choice), supply=choice.count and choice.count / 1.6)
    search = tuned(machine, ["all"])
    assert {fix for choice in machine.timed for fix in choice.values} == {"loader_workers"}
    assert search.best == Choice().plus({"loader_workers": 16})
    assert "loader" in search.obstacles["compile"]


@pytest.mark.parametrize(("wait_with_all", "count", "said"), [(90, 14, []), (25, 16, ["20%"])])
def test_the_wait_that_is_told_is_that_of_the_kept_workers(tmp_path, wait_with_all, count, said):
    waits = {14: 60, 16: wait_with_all}

    def step(choice):
        return 100, waits[choice.count] if choice.count else 1400 / 2 / WORKER_SLOWDOWN[1] - 1

    machine = fed(Machine(tmp_path, step))
    machine.profile = lambda *_: None
    search = tuned(machine)
    assert search.best.count == count and 16 in {choice.count for choice in machine.timed}
    reasons = [each.reason for each in outcome.untried(search) if each.fix == "loader_workers"]
    assert re.findall(r"\d+%", "".join(reasons)) == said


@pytest.mark.parametrize(("most", "compiles"), [(15, False), (17, True)])
def test_busy_workers_count_as_all_if_few_more_would_fit(tmp_path, most, compiles):
    def step(choice):
        return (100, 60) if choice.count else (100, 1400 / 2 / WORKER_SLOWDOWN[1] - 1)

    machine = fed(Machine(tmp_path, step, {"loader_workers"}))
    time, machine.is_late, machine.most_workers = machine.time, True, lambda: most
    machine.time = lambda choice: replace(time(choice), supply=choice.count and 1000 / 160)
    machine.profile = lambda *_: SimpleNamespace(
        named=set(), planned=set(), ceiling=None, predict=lambda _: None
    )
    vars(machine.facts.loader).update(image_folder=True, samples=400, batch_size=8)
    search = tuned(machine, ["compile"])
    assert search.best.count == 14
    assert any(each.starts_slowly for each in machine.timed) == compiles
    assert ("decoded_images" in search.tried) != compiles


@pytest.mark.parametrize(
    ("is_late", "graphed_ms", "compiles_again"),
    [(True, 40, False), (True, 44, False), (True, 60, True), (True, None, True), (False, 40, True)],
)
def test_when_late_graphs_that_change_little_stand_for_their_compiler(
    tmp_path, is_late, graphed_ms, compiles_again
):
    def step(choice):
        if "model_graphs" in ids(choice) and not graphed_ms:
            raise RunFailed("crashed.")
        return graphed_ms if "model_graphs" in ids(choice) else 40, 0

    machine = fed(Machine(tmp_path, step, {"compile"}))
    machine.is_late, machine.ceiling = is_late, 50
    search = tuned(machine, ["compile"])
    assert "model_graphs" in search.tried and ("compile" in search.tried) == compiles_again
    assert ("CUDA graphs of the model" in search.obstacles.get("compile", "")) != compiles_again


@pytest.mark.parametrize(
    ("fix", "is_late", "gain", "is_kept"),
    [
        ("compile", True, 1.06, False),
        ("compile", True, 1.15, True),
        ("compile", False, 1.06, True),
        ("tf32", True, 1.06, True),
    ],
)
def test_when_late_a_compiler_gets_more_turns_only_for_a_tenth(
    tmp_path, fix, is_late, gain, is_kept
):
    machine = fed(Machine(tmp_path, lambda c: (40 / gain if fix in ids(c) else 40, 0), set()))
    machine.is_late, machine.ceiling = is_late, 25
    search = tuned(machine, [fix])
    assert ids(search.best) == ({fix} if is_kept else set())
    assert is_kept or sum(each.starts_slowly for each in machine.timed) == 1


def test_a_job_that_its_host_holds_back_gets_graphs_with_faster_kernels(tmp_path):
    def step(choice):
        kernels = 1 if "mixed_precision" in ids(choice) else 2
        return kernels if "model_graphs" in ids(choice) else 10, 0

    machine = Machine(tmp_path, step, named=set())
    machine.ceiling = 500
    search = tuned(machine, ["all"])
    assert ids(search.best) == {"model_graphs", "mixed_precision"}
    assert search.rate(search.best) == pytest.approx(1000)


def test_faster_kernels_get_a_second_trial_once_the_host_keeps_up(tmp_path):
    def step(choice):
        kernels = 6 if "mixed_precision" in ids(choice) else 12
        return kernels if "model_graphs" in ids(choice) else 19, 0

    machine = Machine(tmp_path, step, named=set())  # A profile cannot see into graphs.
    machine.ceiling = 1000 / 12
    search = tuned(fed(machine), ["mixed_precision", "compile"])
    assert ids(search.attempts[1].added) == {"mixed_precision"} and not search.attempts[1].kept
    assert kept(search) == [[], ["mixed_precision", "model_graphs"]]


def test_one_unlucky_run_does_not_drop_a_planned_fix(tmp_path):
    def unlucky(run):
        return (
            1.15
            if sum("copy_stream" in ids(each) for each in machine.timed)
            == 1
            == len(ids(machine.timed[-1]) & {"copy_stream"})
            else 1
        )

    def step(choice):
        return {0: 200, 1: 115, 2: 100}[len(ids(choice))], 0

    machine = Machine(tmp_path, step, noise=unlucky)
    assert "copy_stream" in ids(tuned(machine).best)


def test_a_choice_that_was_only_glanced_at_gets_a_trial_of_its_own(tmp_path):
    search = Search(Machine(tmp_path, ladder), allowed_fixes([]))
    search._order.append(Choice().plus({"loader_workers": 11, "pinned_async_copy": 1}))
    finishing.climb(search)
    assert search.best.values == {"loader_workers": 11, "pinned_async_copy": 1, "copy_stream": 1}


def test_a_rung_that_fails_the_rehearsal_goes_and_the_others_stay(tmp_path):
    def step(choice):
        return 100 / 1.5 ** len(ids(choice)), 0

    machine = fed(Machine(tmp_path, step, named=set()))
    machine.rehearse = lambda choice: "It crashed." if "channels_last" in ids(choice) else None
    finishing.rehearse(search := tuned(machine, ["mixed_precision,channels_last,compile"]))
    assert kept(search) == [[], ["mixed_precision"], ["compile"]]
    assert outcome.rungs(search)[1].reason == "It fails when run to the end. It crashed."


def test_a_fix_whose_option_fails_the_rehearsal_takes_its_next_route(tmp_path):
    machine = fed(Machine(tmp_path, lambda choice: (50 if ids(choice) else 100, 0), named=set()))
    rerouted = []
    machine.rehearse = lambda choice: None if rerouted else "What it saves has other types."
    machine.reroute = lambda choice, fix: not rerouted.append(fix)
    timed = len((search := tuned(machine, ["mixed_precision"])).trials.timed)
    finishing.rehearse(search)
    assert kept(search) == [[], rerouted] == [[], ["mixed_precision"]]
    assert len(machine.timed) > timed


def test_gains_too_small_to_keep_are_tried_together(tmp_path):
    def step(choice):
        return 100 / 1.025 ** len(ids(choice)), 0

    search = tuned(fed(Machine(tmp_path, step, named=set())), ["tf32", "compile"])
    assert kept(search) == [[], ["tf32", "compile"]]


def test_a_failed_trial_is_dropped_and_the_rest_go_on(tmp_path):
    def step(choice):
        if "channels_last" in ids(choice):
            raise RunFailed("ran out of memory.")
        return 50 if "mixed_precision" in ids(choice) else 100, 0

    search = tuned(Machine(tmp_path, step, named=set()), ["mixed_precision,channels_last"])
    failed = outcome.rungs(search)[1]
    assert (failed.reason, failed.steps_per_s) == ("It ran out of memory.", None)
    assert ids(search.best) == {"mixed_precision"}


def test_the_fix_that_an_error_points_to_fails_once_and_takes_the_blame(tmp_path):
    def step(choice):
        if "channels_last" in ids(choice):
            raise RunFailed("crashed: RuntimeError: view size is not compatible with its stride")
        return 100 / 1.5 ** len(ids(choice)), 0

    search = tuned(machine := Machine(tmp_path, step, set()), ["all"])
    assert sum("channels_last" in ids(each) for each in machine.timed) == 1
    assert [each.added.title() for each in search.attempts if each.failed] == ["channels_last"]


def test_numerics_are_left_alone_unless_allowed(tmp_path):
    machine = Machine(tmp_path, lambda _: (60, 0), named={"tf32", "compile", "cuda_graph"})
    tuned(fed(machine))
    assert set(machine.timed) == {Choice()}


def test_a_search_that_is_cut_short_keeps_only_what_was_decided(tmp_path):
    told = []
    machine = Machine(tmp_path, ladder, budget=3)
    search = Search(machine, allowed_fixes(["compile"]), lambda it: told.append(ids(it.best)))
    with pytest.raises(OutOfBudget):
        finishing.climb(search)
    assert [set(each) for each in kept(search)] == [set(), FEEDING] and told == [FEEDING]
    assert "before it was decided" in outcome.rungs(search)[-1].reason


@pytest.mark.parametrize(
    ("owner", "fact", "refused", "why"),
    [
        ("loader", "iterable", {"loader_workers"}, "IterableDataset"),
        ("facts", "buffer_reused", FEEDING, "share a buffer"),
        ("facts", "changed_after_upload", FEEDING - {"loader_workers"}, "changed in place"),
    ],
)
def test_a_fix_that_would_change_the_data_is_never_run(tmp_path, owner, fact, refused, why):
    machine = Machine(tmp_path, ladder)
    setattr(machine.facts.loader if owner == "loader" else machine.facts, fact, True)
    search = tuned(machine)
    assert {fix for choice in machine.timed for fix in ids(choice)} == FEEDING - refused
    assert all(why in search.obstacles[fix] for fix in refused)


def test_what_is_not_allowed_is_predicted_from_a_real_profile(tmp_path):
    trace = Path(__file__).parents[1] / "data" / "resnet-fp32.sqlite.xz"
    machine = Machine(tmp_path, lambda _: (118, 0))
    machine.profile = lambda choice, _, rate: Profile(trace, choice, rate)
    untried = {each.fix: each for each in outcome.untried(tuned(machine))}
    assert "--allow mixed_precision" in untried["mixed_precision"].reason
    both = max(untried[fix].predicted for fix in ("mixed_precision", "channels_last"))
    assert both == pytest.approx(16.75, rel=0.25)  # as recorded with both


@pytest.mark.parametrize(("bundle_ms", "is_split"), [(96, False), (130, True)])
def test_when_late_only_a_bundle_that_lost_is_tried_in_parts(tmp_path, bundle_ms, is_split):
    def noise(run):
        return 1.04 if run % 4 < 2 else 0.96

    machine = fed(Machine(tmp_path, lambda c: (bundle_ms if c.items else 100, 0), set(), noise))
    machine.is_late = True
    machine.profile = lambda *_: SimpleNamespace(
        named=set(), planned=set(), ceiling=None, predict=lambda _: None
    )
    assert not tuned(machine, ["tf32", "channels_last"]).best.items
    assert ({"tf32"} in map(ids, machine.timed)) == is_split


@pytest.mark.parametrize(("is_overdue", "runs"), [(False, 2), (True, 1)])
def test_a_plain_gain_is_timed_again_only_while_there_is_time(tmp_path, is_overdue, runs):
    machine = fed(Machine(tmp_path, lambda choice: (40 if choice.items else 100, 0), set()))
    machine.is_late, machine.is_overdue = True, is_overdue
    search = tuned(machine, ["tf32"])
    assert ids(search.best) == {"tf32"} and len(search.runs[search.best]) == runs
    assert len(search.runs[Choice()]) == 2


@pytest.mark.parametrize(
    ("is_late", "most", "is_raised"), [(False, 16, True), (True, 16, False), (True, 32, True)]
)
def test_when_late_a_few_more_workers_wait_for_the_profile(tmp_path, is_late, most, is_raised):
    def step(choice):
        return (100, 60) if choice.count else (100, 1400 / 2 / WORKER_SLOWDOWN[1] - 1)

    machine = fed(Machine(tmp_path, step, {"loader_workers"}))
    machine.is_late, machine.most_workers = is_late, lambda: most
    Search(machine, allowed_fixes([])).begin()
    counts = [each.count for each in machine.timed if each.count]
    assert counts[0] == 14 and (max(counts) > 14) == is_raised
