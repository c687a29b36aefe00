"""Names stay text, and what is private stays out."""

import gzip

from report.jobs import MS, unmapping
from report.viewer import everything_in

import nsysan

KERNEL = "</script><script>window.ran=1"  # between two slashes, it would pass for a folder
PHASE = '<a href="x">a</a><br>&amp;%{x}$1$'
STEP = "\"'><img src=x onerror='window.ran=1'>{{7*7}} step"
GPU = "<b id=bold>GPU</b>\x1b[31m\u202e"


def test_markup_in_names_is_shown_as_typed(new_trace, view, tmp_path):
    paths = [tmp_path / "<i id=slanted>.sqlite", tmp_path / "plain.sqlite"]
    for path in paths:
        unmapping(trace := new_trace().gpu_name(GPU), kernel=KERNEL, phase=PHASE, step=STEP)
        trace.write(path)
    nsysan.report(*paths, output=tmp_path / "page.html")
    page = view(tmp_path / "page.html", 1920, 1080)

    labels = page.texts(".lanes .textpoint")
    assert any(label.startswith(PHASE) for label in labels)
    assert any(label.startswith(f"{STEP} 3") for label in labels)
    assert KERNEL in page.hover("Kernels, stream 7", 46 * MS)
    assert PHASE in page.texts(".ranges td") and PHASE in page.texts(".gaps td")
    assert "<i id=slanted>" in page.texts(".tabs button")
    assert "GPU 0 · <b id=bold>GPU</b>\\x1b[31m\\u202e" in page.texts(".lane-labels span")
    page.search(KERNEL)
    assert page.text(".matches") == "5 matches"
    assert page.page.locator("#bold, #slanted, main img, main a, main script").count() == 0
    assert page.page.evaluate("window.ran") is None
    assert page.problems == []


def test_environment_arguments_and_output_stay_out(trace, cli, tmp_path, monkeypatch):
    monkeypatch.setenv("API_TOKEN", "SECRET of the reader")
    unmapping(trace, kernel="a_public_kernel")
    trace.row("TARGET_INFO_SYSTEM_ENV", name="DeviceEnvironment", value="TOKEN=SECRET")
    trace.row("TARGET_INFO_SYSTEM_ENV", name="Hostname", value="SECRET")
    trace.row("META_DATA_CAPTURE", name="PROCESS_0:ENVIRONMENT_VARIABLE", value="TOKEN=SECRET")
    trace.row("META_DATA_CAPTURE", name="PROCESS_0:ARGUMENT_0", value="--key=SECRET")
    trace.process_name(100, "python train.py --key=SECRET")
    trace.diagnostic("Process 100 was launched: python train.py --key=SECRET")
    trace.sql(
        "INSERT INTO StringIds VALUES (9000, 'printed SECRET'), (9001, '/home/SECRET/out');"
        "CREATE TABLE ProcessStreams (globalPid, filenameId, contentId);"
        "INSERT INTO ProcessStreams VALUES (1, 9001, 9000)"
    )
    path = trace.write(tmp_path / "SECRET" / "run.sqlite")
    assert cli("report", path, "-o", tmp_path / "page.html").code == 0
    assert cli("export", path, "--to", "perfetto", "-o", tmp_path / "all.json.gz").code == 0

    exported = gzip.decompress((tmp_path / "all.json.gz").read_bytes()).decode()
    for text in (everything_in(tmp_path / "page.html"), exported):
        found = {word for word in ("a_public_kernel", "SECRET") if word in text}
        assert found == {"a_public_kernel"}
