"""Does to its files what training scripts do, and prints all that it then sees."""

import glob
import mmap
import os
import pickle
import shutil
import sqlite3
import subprocess
import sys
import tempfile
from pathlib import Path

outside = Path(sys.argv[1])

Path("best.pt").write_text("new weights")
with open("log.csv", "a") as log:
    print("row 2", file=log)
    print(log.name)
with open("weights.bin", "r+b") as file, mmap.mmap(file.fileno(), 0) as mapped:
    mapped[:3] = b"NEW"
shutil.rmtree("out")
print(os.path.exists("out/run/final.pt"))
os.makedirs("out/run")
with tempfile.NamedTemporaryFile("w", dir="out/run", delete=False) as draft:
    draft.write("saved whole")
os.replace(draft.name, "out/run/last.pt")
os.rename("runs", "runs.old")
Path("runs").mkdir()
os.symlink("out/run", "latest")
print(Path("latest/last.pt").read_text())
Path("linked.pt").write_text("through a link")
Path("data/cache.bin").write_text("half a cache")
(outside / "elsewhere.txt").unlink()
shutil.copy2("log.csv", outside / "copy.csv")
Path.home().joinpath(".cache/thing").mkdir(parents=True)
os.chmod("log.csv", 0o600)
os.utime("weights.bin", (5, 5))
os.link("log.csv", "hard.csv")
with tempfile.TemporaryDirectory() as temp:
    Path(temp, "made").write_text("in TMPDIR")
    shutil.move(Path(temp, "made"), "moved")
with sqlite3.connect("losses.db") as database:
    database.execute("insert into losses values (2)")
    print(database.execute("select * from losses").fetchall())
child = "import os; print(open('best.pt').read()); os.remove('old.txt'); open('child', 'w')"
print(subprocess.check_output([sys.executable, "-c", child]))
if not (pid := os.fork()):
    os.mkdir("forked")
    os._exit(0)
os.waitpid(pid, 0)
for wrong in (
    lambda: os.rmdir("data"),
    lambda: os.rmdir("runs.old"),
    lambda: os.mkdir("data"),
    lambda: Path("no/file").write_text(""),
):
    try:
        wrong()
    except OSError as error:
        print(error.strerror)
print(pickle.loads(pickle.dumps(open)) is open, sorted(glob.glob("*/*")))
print(oct(os.stat("log.csv").st_mode), os.stat("weights.bin").st_mtime)
os.chdir("out/run")
Path("../../here").write_text(os.path.relpath(os.getcwd(), outside))
os.chdir("../..")
for top in (".", outside):
    for folder, _, names in sorted(os.walk(top)):
        shown = (name for name in sorted(names) if name != "losses.db")
        print(os.path.relpath(folder), [(name, Path(folder, name).read_text()) for name in shown])
