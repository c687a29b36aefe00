"""A report as its reader meets it: in a browser, or as the text that the file holds."""

import base64
import gzip
import html
import re

_PAINTED = "new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))"
_IN_SIGHT = """part => {
  const { x, y } = part.getBoundingClientRect();
  return part.contains(document.elementFromPoint(x + 5, y + 5));
}"""
_DRAWN_TO_FIT = """() => [...document.querySelectorAll(".run:not([hidden]) .lanes")]
  .every((plot) => plot.layout.width === plot.clientWidth)"""
# Each pixel counts by how far it lies from the lane's backdrop towards the tone's colour.
_INK = """async ([png, tone]) => {
  const image = Object.assign(new Image(), { src: `data:image/png;base64,${png}` });
  await image.decode();
  const canvas = new OffscreenCanvas(image.width, image.height).getContext("2d");
  canvas.drawImage(image, 0, 0);
  const { data } = canvas.getImageData(0, 0, image.width, image.height);
  const red = (name) => parseInt(color(name).slice(1, 3), 16);
  const [blank, full] = [red("sunken"), red(tone)];
  let sum = 0;
  for (let i = 0; i < data.length; i += 4) sum += Math.max((data[i] - blank) / (full - blank), 0);
  return sum / (data.length / 4);
}"""


def everything_in(file):
    """The file's text, with its packed data spelled out."""
    text = file.read_text("utf-8")
    packed = re.findall(r'data-(?:timeline|heat)="([^"]+)"', text)
    return html.unescape(text) + "".join(
        gzip.decompress(base64.b64decode(p)).decode() for p in packed
    )


def frames(span, start, end, slack):
    """Whether the view holds the stretch, and is at most `slack` times as long."""
    return span[0] <= start and end <= span[1] and span[1] - span[0] <= slack * (end - start) + 1


class Viewer:
    def __init__(self, page, file):
        self.page, self.problems = page, []
        page.set_default_timeout(60_000)
        page.on("console", lambda m: m.type == "error" and self.problems.append(m.text))
        page.on("pageerror", lambda error: self.problems.append(str(error)))
        page.on("request", lambda r: r.url.startswith(own) or self.problems.append(r.url))
        url = file if isinstance(file, str) else file.as_uri()
        own = (url.partition("#")[0], "data:", "blob:")
        page.goto(url)
        assert self.problems == []
        self.wait()

    def wait(self):
        self.page.wait_for_selector("html[data-ready]")
        self.settle()

    def copied(self, selector):
        self.page.context.grant_permissions(["clipboard-read", "clipboard-write"])
        self.click(f"{selector} .copy")
        self.shown(f"{selector} .copy:text-is('Copied')").first.wait_for()
        return self.page.evaluate("navigator.clipboard.readText()")

    def resize(self, width):
        """Returns once the charts are drawn for that width."""
        self.page.set_viewport_size({"width": width, "height": 720})
        self.page.wait_for_function(_DRAWN_TO_FIT)
        self.settle()

    def fits(self, width):
        """Whether, in so narrow a window, nothing sticks out and each speed has a bar to see."""
        self.page.set_viewport_size({"width": width, "height": 800})
        self.page.wait_for_function("w => document.documentElement.scrollWidth <= w", arg=width)
        bars = [track.bounding_box() for track in self.shown(".track").all()]
        return bool(bars) and all(bar["width"] > width / 3 for bar in bars)

    def shown(self, selector):
        return self.page.locator(f"{selector} >> visible=true")

    def text(self, selector):
        """An element with no text has no size, so it is looked for in the run that is shown."""
        if selector == ".matches":
            return self.shown(".timeline").locator(selector).inner_text()
        return self.shown(selector).first.inner_text()

    def texts(self, selector):
        return self.shown(selector).all_text_contents()

    def click(self, selector):
        self.shown(selector).first.click()
        self.settle()

    def press(self, key):
        self.page.keyboard.press(key)
        self.settle()

    def follow(self, place):
        """As a link pasted into the open page."""
        self.page.evaluate("place => { location.hash = place; }", place)
        self.settle()

    def back(self):
        self.page.go_back()
        self.settle()

    def click_bar(self, index):
        bar = self.shown(".step-chart .barlayer .point").nth(index)
        bar.scroll_into_view_if_needed()
        self.settle()
        box = bar.bounding_box()
        self.page.mouse.click(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)
        self.settle()

    def click_cell(self, row, column):
        """Of the heat map."""
        self.shown(".heat-map").scroll_into_view_if_needed()
        self.settle()  # a click in the frame of a scroll can be lost
        box = self.shown(".heat-map image").bounding_box()
        cells = self.shown(".heat-map").evaluate("plot => plot.data[0].z")
        x = box["x"] + box["width"] * (column + 0.5) / len(cells[0])
        self.page.mouse.click(x, box["y"] + box["height"] * (row + 0.5) / len(cells))
        self.settle()

    def in_sight(self, selector):
        """On the screen, and under nothing else."""
        return self.shown(selector).first.evaluate(_IN_SIGHT)

    @property
    def outline(self):
        """Its start, end, top and bottom, or None."""
        shapes = self.shown(".lanes").evaluate("plot => plot.layout.shapes")
        boxes = [(s["x0"], s["x1"], s["y0"], s["y1"]) for s in shapes if s["type"] == "rect"]
        return boxes[0] if boxes else None

    def search(self, text):
        self.shown("input[type=search]").fill(text)
        self.settle()

    def settle(self):
        self.page.evaluate(_PAINTED)

    @property
    def span(self):
        """The time in view, in nanoseconds from the window's start."""
        return tuple(self.shown(".lanes").evaluate("plot => plot.layout.xaxis.range"))

    def lane(self, label):
        """The box of the first lane of that name, on the screen."""
        self.shown(".lanes").scroll_into_view_if_needed()
        plot = self.shown(".lanes").bounding_box()
        row = self.shown(f".lane-labels span:text-is('{label}')").first.bounding_box()
        return plot | {"y": row["y"], "height": row["height"]}

    def point(self, label, time):
        box, (start, end) = self.lane(label), self.span
        share = (time - start) / (end - start)
        return box["x"] + share * box["width"], box["y"] + box["height"] / 2

    def hover(self, label, time):
        self.point(label, time)
        self.settle()  # scrolling hides the tip
        self.page.mouse.move(*self.point(label, time))
        return self.text("#tip")

    def ink(self, box, tone):
        """The share of a box that is painted in a tone, from a screenshot."""
        self.page.mouse.move(0, 0)
        png = base64.b64encode(self.page.screenshot(clip=box)).decode()
        return self.page.evaluate(_INK, [png, tone])
