"""What isolation costs a step whose loader reads small files. Uses a GPU if there is one.

    python benchmarks/tune/isolation.py [PAIRS]
    python tests/support/machine.py docker python benchmarks/tune/isolation.py    # under Landlock

An isolated run and a plain one start together and take short turns, so that the host's drift falls
on both. Each file is read once, as its first look-up is what costs most in an overlay. Exits with 1
if a cost is over the goal.
"""

import math
import os
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

GOAL, TURNS, STEPS, BATCH, WARMUP = 0.02, 60, 4, 64, 4
JOBS = {"in the loop": 0, "by 1 worker": 1}
FILES = (TURNS + WARMUP + 2) * STEPS * BATCH
# As in `tune`, a run that is not timed has read a few samples.
FIRST_LOOK = "[open(f'data/{job}/{n}/{n}.png').close() for job in (0, 1) for n in range(64)]"


def job(orders: str, answers: str) -> None:
    import torch
    from PIL import Image
    from torchvision.transforms.functional import to_tensor

    class Pictures(torch.utils.data.Dataset):
        def __init__(self, folder: int) -> None:
            self.folder = folder

        def __len__(self) -> int:
            return FILES

        def __getitem__(self, n: int) -> tuple[torch.Tensor, int]:
            with open(f"data/{self.folder}/{n % 100}/{n}.png", "rb") as file:
                return to_tensor(Image.open(file).convert("RGB")), n % 10

    torch.set_num_threads(1)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    model = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(3072, 10)).to(device)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    Path("log.txt").write_text("From here on, a redirected run has a shadow to look in.")
    with open(orders) as go, open(answers, "w", buffering=1) as done:
        for workers in JOBS.values():
            batches = iter(
                torch.utils.data.DataLoader(Pictures(workers), BATCH, num_workers=workers)
            )
            for _ in range(WARMUP + TURNS):
                go.readline()
                began = time.perf_counter()
                for _ in range(STEPS):
                    x, y = next(batches)
                    loss = torch.nn.functional.cross_entropy(model(x.to(device)), y.to(device))
                    optimizer.zero_grad()
                    loss.backward()
                    optimizer.step()
                loss.item()
                took = (time.perf_counter() - began) / STEPS
                time.sleep(2 * took * workers)  # The worker fills its queue in its own turn.
                print(took, file=done)


def pair() -> tuple[str | None, dict[str, list[tuple[float, float]]]]:
    """For each job, the seconds of a step in each turn: plain, and isolated."""
    from nsysan._capture.hook.messages import Order
    from nsysan._capture.launch import Permissions, Sandbox
    from nsysan._tune.runs import Runner

    with Sandbox(Permissions()) as sandbox, ThreadPoolExecutor() as pool:
        pipes = [[sandbox.folder / f"{side}-{way}" for way in "ab"] for side in range(2)]
        for pipe in (*pipes[0], *pipes[1]):
            os.mkfifo(pipe)
        plain, isolated = ([sys.executable, __file__, "--job", *map(str, each)] for each in pipes)
        runner = Runner(sandbox)
        runner.complete(Order(timed=False, command=[sys.executable, "-c", FIRST_LOOK]), 60)
        runs = [
            pool.submit(subprocess.run, plain, check=True),
            pool.submit(runner.complete, Order(timed=False, command=isolated), 600),
        ]
        ends = [(go.open("w", buffering=1), done.open()) for go, done in pipes]

        def turn(number: int) -> tuple[float, float]:
            took = {}
            for side in (number % 2, 1 - number % 2):
                print(file=ends[side][0])
                took[side] = float(ends[side][1].readline())
            return took[0], took[1]

        turns = {name: list(map(turn, range(WARMUP + TURNS)))[WARMUP:] for name in JOBS}
        for run in runs:
            run.result()
        return sandbox.isolation, turns


def main(pairs: int) -> int:
    from PIL import Image

    from nsysan._analysis.compare.gate import student_t

    with tempfile.TemporaryDirectory() as project:
        os.chdir(project)
        Image.frombytes("RGB", (32, 32), os.urandom(3072)).save("one.png")
        picture = Path("one.png").read_bytes()
        for folder in JOBS.values():
            for n in range(FILES):
                (file := Path(f"data/{folder}/{n % 100}/{n}.png")).parent.mkdir(0o755, True, True)
                file.write_bytes(picture)
        os.sync()
        results = [pair() for _ in range(pairs)]
    missed = False
    for name in JOBS:
        costs = [statistics.median(b / a - 1 for a, b in turns[name]) for _, turns in results]
        step = statistics.median(a for _, turns in results for a, _ in turns[name])
        cost = statistics.fmean(costs)
        half = student_t(pairs - 1) * statistics.stdev(costs) / math.sqrt(pairs)
        print(
            f"{results[0][0]}, read {name}: {cost:.1%} ({cost - half:.1%} to {cost + half:.1%}) "
            f"of a step of {step * 1e3:.1f} ms, {pairs} pairs"
        )
        missed |= cost > GOAL
    return int(missed)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--job"]:
        job(*sys.argv[2:])
    else:
        sys.exit(main(int(sys.argv[1]) if sys.argv[1:] else 6))
