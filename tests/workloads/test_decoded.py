"""`decoded` gives what the data set would, whatever the program does to it."""

import pickle

import pytest
import torch
from torch.utils.data import DataLoader, Subset, random_split
from torchvision import transforms as v1
from torchvision.datasets import ImageFolder
from torchvision.transforms import v2

from nsysan.torch import _decoded, decoded


@pytest.fixture
def photos(tmp_path):
    for n in range(40):
        (folder := tmp_path / f"c{n % 2}").mkdir(exist_ok=True)
        v1.ToPILImage()(torch.rand(3, 30, 40)).save(folder / f"{n}.jpg")
    return ImageFolder(tmp_path, v1.Compose([v1.Resize(20), v1.RandomCrop(16), v1.ToTensor()]))


def read(dataset, **options):
    torch.manual_seed(0)
    batches = [batch for _ in range(2) for batch in DataLoader(dataset, 8, True, **options)]
    return [[part.tolist() for part in batch] for batch in batches]


def delete(photos):
    for file in photos.root.glob("*/*.jpg"):
        file.unlink()


def darken(image):
    image.paste(image.point(lambda value: value // 2))
    return image


@pytest.mark.parametrize(
    "transform",
    [
        v1.Compose([v1.Resize(20), v1.RandomCrop(16), v1.CenterCrop(8), v1.ToTensor()]),
        v2.Compose([v2.Grayscale(), v2.Pad(2), v2.RandomHorizontalFlip(), v2.ToImage()]),
        v1.Compose([v1.RandomResizedCrop(8), v1.ToTensor()]),
        v1.Compose([v1.Resize(20), darken, v1.ToTensor()]),
        v1.ToTensor(),
    ],
)
@pytest.mark.parametrize("workers", [0, 2])
def test_the_batches_are_the_same_and_no_file_is_read_again(photos, transform, workers):
    photos.transform, photos.target_transform = transform, lambda label: label + 5
    part = Subset(random_split(photos, [30, 10])[0], range(3, 27))
    options = {"num_workers": workers, "multiprocessing_context": "fork" if workers else None}
    before, held = read(part, **options), decoded(part)
    delete(photos)
    assert read(held, **options) == before


def test_it_follows_the_data_set_and_hands_changes_on(photos):
    held = decoded(photos)
    photos.samples[0] = photos.samples[0][0], 7
    assert (held[0][1], held.classes) == (7, ["c0", "c1"])
    photos.transform.transforms[0].size = 24
    assert read(held) == read(photos)
    held.transform = v1.ToTensor()
    assert held[1][0].shape == photos[1][0].shape == (3, 30, 40)


def test_what_does_not_fit_is_read_from_its_file(photos, monkeypatch):
    monkeypatch.setattr(_decoded, "_MOST_PIXELS", 1)
    held = decoded(photos)
    assert read(held) == read(photos)
    delete(photos)
    assert held[0][0].shape == (3, 16, 16)
    with pytest.raises(FileNotFoundError):
        held[39]


def test_a_broken_file_fails_when_its_turn_comes(photos):
    with open(photos.samples[3][0], "wb") as file:
        file.write(b"no image")
    held = decoded(photos)
    with pytest.raises(OSError, match="cannot identify"):
        held[3]


def test_a_data_set_that_reads_in_its_own_way_is_given_back(photos):
    class Own(ImageFolder):
        def __getitem__(self, index):
            return super().__getitem__(index)

    for each in (Own(photos.root), ImageFolder(photos.root, loader=open), [1, 2]):
        assert decoded(each) is each


def test_the_images_are_not_pickled(photos):
    assert type(pickle.loads(pickle.dumps(decoded(photos)))) is ImageFolder
