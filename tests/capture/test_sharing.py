"""Whatever is meant for sharing loses the same things."""

import base64
import gzip
import re

import pytest

PRIVATE = ("hf_0a1b2c3d4e5f", "maria", "secret project", "hunter2", "node17")
LABELS = (
    "upload hf_0a1b2c3d4e5f",
    "save /home/maria/my secret project/a.pt",
    "get https://maria:hunter2@files.example/shards/7.tar on node17",
)


@pytest.fixture
def telling(trace, tmp_path):
    """Two copies of a trace whose GPU idles in ranges with telling names."""
    for name, value in (("HF_TOKEN", PRIVATE[0]), ("USER", "maria"), ("Hostname", "node17")):
        trace.row("TARGET_INFO_SYSTEM_ENV", name=name, value=value)
    for n in range(12):
        at = [(n * 100 + ms) * 10**6 for ms in (0, 5, 75, 80, 81, 85, 95, 100)]
        trace.range(f"step {n}", at[0], at[7])
        for label, start, end in zip(LABELS, at, at[1:], strict=False):
            trace.range(label, start, end)
        trace.kernel(at[5], at[6], launch=(at[3], at[4]))
    paths = [tmp_path / "maria" / side / "job.sqlite" for side in "ab"]
    for path in paths:
        path.parent.mkdir(parents=True)
        trace.write(path)
    return paths


def leaks(text):
    return [word for word in PRIVATE if word in text]


def test_markdown_keeps_only_the_end_of_a_path(cli, telling):
    assert "/home/maria" in cli("diagnose", telling[0]).out
    out = cli("diagnose", telling[0], "--markdown").out
    assert ("save a.pt" in out, leaks(out)) == (True, [])
    out = cli("compare", *telling, "--markdown").out
    assert ("a/job" in out, leaks(out)) == (True, [])


@pytest.mark.parametrize("sides", [1, 2])
def test_page_and_its_packed_timeline_keep_only_the_end_of_a_path(cli, telling, tmp_path, sides):
    assert cli("report", *telling[:sides], "-o", tmp_path / "page.html").code == 0
    page = (tmp_path / "page.html").read_text()
    packed = [gzip.decompress(base64.b64decode(p)) for p in re.findall(r"H4sI[\w+/=]+", page)]
    assert any(b"save a.pt" in part for part in packed)
    assert leaks(re.sub(r"(?s)<script>.*?</script>|H4sI[\w+/=]+", "", page) + str(packed)) == []


def test_scrubbed_export_keeps_only_the_end_of_a_path(cli, telling, tmp_path):
    assert cli("export", "--scrub", telling[0], "-o", tmp_path / "copy.sqlite").code == 0
    text = (tmp_path / "copy.sqlite").read_text("latin-1")
    assert ("save a.pt" in text, leaks(text)) == (True, [])
