"""What every fix consists of."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Literal, NamedTuple

from nsysan._analysis.fixes import routes as ways
from nsysan._analysis.fixes.routes import Edits, Flag, Option, Route, Words
from nsysan._analysis.fixes.standing import Standing
from nsysan._analysis.ledger.program import ProgramKind
from nsysan._analysis.replay.edits import Modelled
from nsysan._capture.hook.facts import Facts
from nsysan._model.events import Notice
from nsysan._results.advice import Advice

_LONGEST_READING_S = 20


class Unfit(Exception):
    """The fix cannot be made, or not safely. The message says why."""


class Obstacle(NamedTuple):
    holds: Callable[[Facts], object]
    reason: str  # `{}` stands for what `holds` gives


def why_not(obstacles: Iterable[Obstacle], facts: Facts | None) -> str | None:
    found = ((each.reason, facts and each.holds(facts)) for each in obstacles)
    return next((reason.format(what) for reason, what in found if what), None)


def refuse_long_reading(job: Standing, threads: int = 1) -> None:
    loader, run = job.facts.loader, job.run
    step_s = job.workers / run.supply if run.supply else run.waiting / run.rate
    if not (loader and loader.samples and loader.batch_size):
        raise Unfit("The size of its data set is unknown.")
    if (seconds := step_s * loader.samples / loader.batch_size / threads) > _LONGEST_READING_S:
        raise Unfit(f"To read the whole data set would add some {seconds:.0f} s to each start.")


NO_GPU = Obstacle(lambda facts: not facts.cuda, "The job uses no GPU.")
OLD_GPU = Obstacle(lambda facts: facts.cuda and not facts.ampere, "The GPU is older than Ampere.")
ONE_RANK = Obstacle(lambda facts: facts.ranks > 1, "The job has several ranks.")
NO_DDP = Obstacle(lambda facts: facts.ranks == 1, "The job has a single rank.")
TRAINS = Obstacle(lambda facts: facts.trains, "The job trains.")
READ_ONCE = Obstacle(lambda facts: not facts.trains, "Each sample is read only once.")
REUSED = Obstacle(
    lambda facts: facts.buffer_reused,
    "Batches share a buffer, so one that is made ahead would overwrite the one in use.",
)
CHANGED = Obstacle(
    lambda facts: facts.changed_after_upload,
    "A batch is changed in place after its upload, which an unfinished copy would see.",
)


@dataclass(frozen=True)
class Remedy:
    """One thing to change, in words for one job. The finding and the plan both use its title."""

    title: str
    detail: str = ""
    code: str | None = None  # tests/workloads/test_snippets.py runs each
    fix: Modelled | None = None  # what the replay makes of it
    needs: tuple[Modelled, ...] = ()  # it is possible, or pays, only after these
    blocked: str | None = None  # said in its place, while those are not made
    assumes: str | None = None  # what decides its prediction
    background_ns: float = 0.0  # of the window: work that leaves the loop, but must keep up with it

    @property
    def advice(self) -> Advice:
        return Advice(
            self.fix.id if self.fix else None, f"{self.title}. {self.detail}".strip(), self.code
        )


@dataclass(frozen=True, eq=False, kw_only=True)
class Fix(Modelled):
    title: str  # what to do
    label: str  # what the job then has
    #: What it does to results. None: nothing, so that it needs no --allow.
    numerics: str | None = None
    #: The first that fits gives the advice, and the first that tune can follow gives the trial.
    routes: tuple[Route, ...] = ()
    #: Which amounts of `compare/seen.py` show, by falling, that it was made.
    seen: tuple[str, ...] = ("idle",)
    #: What makes it unsafe in a program. tune then leaves it, and advice says so and has no code.
    #: Under an option of the program's own, its author has seen to that.
    hazards: tuple[Obstacle, ...] = ()

    # The rest is for tune.
    obstacles: tuple[Obstacle, ...] = ()
    #: Whether to try it now; if it is `counted`, with what number. It may raise Unfit.
    wanted: Callable[[Standing], int] = lambda _: True
    counted: bool = False
    relieves: Literal["loader", "kernels"] | None = None
    needs: tuple[str, ...] = ()
    #: Two that name each other are first tried together. Else they are added if it gains nothing.
    partners: tuple[str, ...] = ()
    #: A fix that this one does too, and under whose name it is allowed.
    includes: str | None = None
    #: Those that it makes needless, or cannot go with.
    replaces: tuple[str, ...] = ()
    #: A bundle that fails with such words is tried without it first.
    fails_with: str = "(?!)"
    #: It seldom loses, so the first bundle has it though no profile names it.
    likely: Callable[[Facts], bool] = lambda _: False
    #: It is in no bundle, so that it is kept only for a gain of its own.
    alone: bool = False
    #: It slows some jobs, so a bundle is timed without it before the others.
    may_lose: bool = False
    #: It only rewrites the arithmetic, so alone and without dropout it must give the same losses.
    is_exact: bool = False
    #: It trades memory for speed, and so must leave room for larger batches than a trial's.
    takes_memory: bool = False
    slow_start: bool = False
    #: It fills memory before the GPU is in use, so no other run may start up beside it.
    loads_first: bool = False
    #: PyTorch 2.11 caches compiled graphs without their autocast type, so trials keep them apart.
    changes_graphs: bool = False
    #: For whoever applies the patch.
    warning: Callable[[Facts], Notice | None] = lambda _: None

    @property
    def is_tunable(self) -> bool:
        return not all(isinstance(route, Words) for route in self.routes)

    @property
    def reshapes(self) -> bool:
        edits = (edit for route in self.routes if isinstance(route, Edits) for edit in route.edits)
        return any(isinstance(edit, ways.Reshape) for edit in edits)

    @property
    def permit(self) -> str | None:
        """What --allow must name."""
        return (self.includes or self.id) if self.numerics else None

    def fitting(self, program: ProgramKind) -> list[Route]:
        traits = program.traits.union(program.facts.uses if program.facts else ())
        return [route for route in self.routes if traits.issuperset(route.only)]

    def edits(self, program: ProgramKind) -> tuple[ways.Edit, ...]:
        return next((each.edits for each in self.fitting(program) if isinstance(each, Edits)), ())

    def beyond_flag(self, program: ProgramKind) -> tuple[ways.Edit, ...]:
        """A flag for the loader leaves the loop as it is."""
        edits = self.edits(program)
        rest = tuple(each for each in edits if not ways.is_of_loader(each))
        return rest if rest != edits else ()

    def advise(self, program: ProgramKind, count: int | None = None) -> Remedy:
        """It has neither detail nor code if no route fits."""
        detail, code, hazards = "", None, self.hazards
        for route in self.fitting(program):
            match route:
                case Flag() if arguments := route.arguments(program.facts, count):
                    detail = f"Run it with its own `{' '.join(arguments)}`."
                    code = "\n".join(map(ways.example, self.beyond_flag(program))) or None
                    hazards = ()
                case Option():
                    given = ways.spelled(ways.with_count(route.values, count))
                    detail = f"Give {route.call[0]} `{given}`."
                case Edits(advised=True):
                    examples = (ways.example(edit, count, program.facts) for edit in route.edits)
                    detail, code = route.text, "\n".join(filter(None, examples)) or None
                case Words():
                    detail, code = route.text, route.code
                case _:
                    continue
            break
        if hazard := why_not(hazards, program.facts):
            detail, code = hazard, None
        return Remedy(self.title, detail, code, self if self.edit else None)
