"""Comparisons."""

import pytest
from report.jobs import MS, unmapping
from report.viewer import everything_in

import nsysan
from nsysan._demo import unpack
from nsysan._render.html.names import labels_of


def test_comparison_shows_each_run_on_one_scale(new_trace, view, tmp_path):
    for name, stall in (("slow", 12), ("quick", 2)):
        unmapping(trace := new_trace(), [stall] * 4)
        trace.write(tmp_path / f"{name}.sqlite")
    nsysan.report(tmp_path / "slow.sqlite", tmp_path / "quick.sqlite", output=tmp_path / "c.html")
    page = view(tmp_path / "c.html", 1920, 1080, "dark")

    assert page.texts(".ladder .name") == ["slow", "quick"]
    assert page.texts(".ladder b.rate") == ["50.0", "100"]
    slow, quick = (bar.bounding_box()["width"] for bar in page.shown(".ladder .measured").all())
    assert quick / slow == pytest.approx(2, abs=0.02)
    ends = page.shown(".strips").evaluate("plot => plot.layout.annotations.map(a => a.x)")
    assert ends == [20 * MS, 10 * MS]

    assert page.text(".run .speed b") == "50.0"
    page.click(".tabs button:has-text('quick')")
    assert page.text(".run .speed b") == "100"
    assert page.text(".showing").endswith("10.0 ms")


def test_the_ladder_tells_long_names_apart_and_each_gain_and_loss(new_trace, view, tmp_path):
    name = "sweep_resnet50_imagenet_batch256_lr0.1_warmup5_{}_seed1234_node07.sqlite"
    paths = [tmp_path / name.format(each) for each in ("first", "second", "third")]
    for path, stall in zip(paths, (32, 2, 12), strict=True):
        unmapping(trace := new_trace(), [stall] * 4)
        trace.write(path)
    nsysan.report(*paths, output=tmp_path / "c.html")
    page = view(tmp_path / "c.html")
    assert (
        page.texts(".ladder .name")
        == page.texts(".tabs button")
        == ["…first…", "…second…", "…third…"]
    )
    assert page.texts(".ladder .change.gain") == ["4.00×"]
    assert page.texts(".ladder .change.loss") == ["−50.0%"]
    colour = "bar => getComputedStyle(bar).backgroundColor"
    first, second, third = (bar.evaluate(colour) for bar in page.shown(".ladder .measured").all())
    assert first == second != third
    assert page.fits(480)


@pytest.mark.parametrize(
    ("names", "labels"),
    [
        (["a.sqlite", "a.nsys-rep"], ["a.sqlite", "a.nsys-rep"]),
        (["/home/alice/old/run.sqlite", "/home/alice/new/run.sqlite"], ["old/run", "new/run"]),
        (["/home/alice/x.sqlite", "/home/bob/x.sqlite"], ["<removed>/x (1)", "<removed>/x (2)"]),
        (["resnet50-imagenet-base", "resnet50-imagenet-base-amp"], ["…base", "…base-amp"]),
        (["resnet50-imagenet-lr100", "resnet50-imagenet-lr101"], ["…lr100", "…lr101"]),
    ],
)
def test_labels_are_distinct_and_name_no_home(names, labels):
    assert labels_of(names) == labels


def test_a_wait_that_brief_calls_cut_into_pieces_is_labelled_once(view, tmp_path):
    baseline, workers, *_ = unpack(tmp_path)
    nsysan.report(baseline, workers, output=tmp_path / "c.html")
    labels = view(tmp_path / "c.html").shown(".strips").evaluate("plot => plot.data.at(-1).text")
    (wait,) = [label for label in labels if label.startswith("Wait")]
    assert float(wait.removesuffix(" ms").split()[-1]) == pytest.approx(500, rel=0.05)


def test_comparison_sets_the_prediction_beside_the_measurement(recorded, tmp_path):
    paths = recorded("long-workers"), recorded("streams")
    nsysan.report(*paths, output=tmp_path / "c.html")
    run = nsysan.compare(*paths).runs[1]
    table = everything_in(tmp_path / "c.html").split("Predicted against measured")[1]
    table = table.split("</table>")[0]
    assert f">{run.predicted.expected:.3g} <" in table and f">{run.steps_per_s:.3g}<" in table
    assert run.predicted.low < run.steps_per_s < run.predicted.high
    assert "✓ held" in everything_in(tmp_path / "c.html")


def test_pytorch_profiler_trace_loads_and_says_what_it_lacks(recorded, view, tmp_path):
    nsysan.report(recorded("workers.pt.trace"), output=tmp_path / "page.html")
    page = view(tmp_path / "page.html")
    assert "Ranges, operators" in page.texts(".lane-labels span")
    assert "OS calls\nnot recorded" in page.text(".facts dl")
