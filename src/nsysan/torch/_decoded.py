"""Keep the images of an ImageFolder in memory, as they are before its first random transform."""

from __future__ import annotations

import copy
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any
from weakref import WeakKeyDictionary

from torch.utils.data import Dataset, Subset

_FIXED = ("Resize", "CenterCrop", "Pad", "Grayscale")  # from one image to another, by no chance
_MOST_PIXELS, _AT_ONCE = 1 << 30, 32  # A pixel takes 4 bytes.
_IMAGES: WeakKeyDictionary[Any, dict[tuple[str, Any], Any]] = WeakKeyDictionary()


def decoded(dataset: Any) -> Any:
    """The same samples, from up to 4 GiB of images that are decoded and resized once, now.

    Gives back any `dataset` that is not torchvision's ImageFolder, or a Subset of one.
    """
    folder, _ = _under_subsets(dataset, [])
    read = getattr(type(folder), "__getitem__", None), getattr(folder, "loader", None)
    if not all(_is_stock(each) for each in read) or not hasattr(folder, "samples"):
        return dataset
    images, (fixed, _) = _IMAGES.setdefault(folder, {}), _steps(folder)
    key = repr(fixed)
    for stale in [each for each in images if each[0] != key]:
        del images[stale]

    def keep(path: Any) -> int:
        with suppress(Exception):  # It is raised when the sample's turn comes, as it was before.
            if (key, path) not in images:
                images[key, path] = _through(fixed, folder.loader(path))
            return int(images[key, path].width * images[key, path].height)
        return 0

    _, indices = _under_subsets(dataset, [*range(len(dataset))])
    paths, pixels = [folder.samples[n][0] for n in indices], 0
    with ThreadPoolExecutor() as pool:
        for start in range(0, len(paths), _AT_ONCE):
            if pixels < _MOST_PIXELS:
                pixels += sum(pool.map(keep, paths[start : start + _AT_ONCE]))
    return _Decoded(dataset, folder.loader)


class _Decoded(Dataset[Any]):
    """A view, which follows whatever the program does to the data set."""

    def __init__(self, dataset: Any, loader: Any) -> None:
        vars(self).update(_viewed=dataset, _loader=loader)

    def __len__(self) -> int:
        return len(self._viewed)

    def __getitem__(self, index: Any) -> Any:
        folder, (index,) = _under_subsets(self._viewed, [index])
        images = _IMAGES.get(folder)
        if images and folder.loader is self._loader:
            (path, target), (fixed, rest) = folder.samples[index], _steps(folder)
            if image := images.get((repr(fixed), path)):
                sample, relabel = _through(rest, image.copy()), folder.target_transform
                return sample, target if relabel is None else relabel(target)
        return folder[index]

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):  # A DataLoader would prefer a Subset's `__getitems__`.
            raise AttributeError(name)
        return getattr(self._viewed, name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._viewed, name, value)

    def __reduce__(self) -> Any:
        """Else each worker that is not forked would get all the images for itself."""
        return copy.copy, (self._viewed,)


def _steps(folder: Any) -> tuple[list[Any], list[Any]]:
    """The first transforms, which give the same each time; and the rest."""
    whole = folder.transform
    steps = [*whole.transforms] if _is_one_of(whole, "Compose") else [whole] * (whole is not None)
    cut = next((n for n, each in enumerate(steps) if not _is_one_of(each, *_FIXED)), len(steps))
    return steps[:cut], steps[cut:]


def _through(steps: list[Any], image: Any) -> Any:
    for step in steps:
        image = step(image)
    return image


def _is_one_of(transform: Any, *names: str) -> bool:
    kind = type(transform)
    return kind.__name__ in names and kind.__module__.startswith("torchvision.")


def _under_subsets(dataset: Any, indices: list[Any]) -> tuple[Any, list[Any]]:
    """The data set that holds these samples, and their places in it."""
    if type(dataset) is not Subset:  # A subclass may read in its own way.
        return dataset, indices
    return _under_subsets(dataset.dataset, [dataset.indices[n] for n in indices])


def _is_stock(function: Any) -> bool:
    return getattr(function, "__module__", None) == "torchvision.datasets.folder"
