"""The field's benchmark datasets, in the form that their papers use. None is redistributed."""

import hashlib
from dataclasses import replace
from pathlib import Path
from typing import ClassVar

import numpy as np

from recbench import Dataset, InputError, Loaded
from recbench_builtin.datasets.movielens import MovieLens, MovieLens1M
from recbench_builtin.datasets.sources import download_file, get_data_root

_S3REC_URL = (
    "https://raw.githubusercontent.com/RUCAIBox/CIKM2020-S3Rec/2a81540ae18615d88ef88227b0c066e5b74781e5/data"
)
_S3REC_CITATION = "as prepared by Zhou et al., S3-Rec, CIKM 2020"


class BenchmarkDataset(Dataset):
    """The base class of public datasets whose local copy is a directory with the dataset's name.

    Attributes:
        file_names: The files that the directory must hold.
        url: Where a user obtains these files.
        content_sha256: `compute_content_checksum` of the reference copy, which published results use.
        columns: The `columns` option of the reader.
        layout: The `layout` option of the reader.
    """

    file_names: ClassVar[tuple[str, ...]]
    url: ClassVar[str]
    content_sha256: ClassVar[str]
    columns: ClassVar[str | None] = None
    layout: ClassVar[str] = "auto"

    @classmethod
    def has_public_ids(cls) -> bool:
        """Return False for a subclass from another module, which may read private data."""
        return cls.__module__ == __name__

    def load(self) -> Loaded:
        """Read a local copy in the working directory or `RECBENCH_DATA`, or else download the data."""
        directories = (root / self.name for root in (Path(), get_data_root()) if root)
        local_copies = (
            path for path in directories if all((path / name).is_file() for name in self.file_names)
        )
        directory = next(local_copies, None)
        if directory is None:
            loaded = self._download()
        else:
            loaded = self._read_path(directory if self.file_names[1:] else directory / self.file_names[0])
        if compute_content_checksum(loaded) == self.content_sha256:
            return loaded
        note = (
            f"The data in {directory or 'the download'} does not match the checksum of {self.name}, so its "
            f"results are not comparable with published ones. The source is {self.url}"
        )
        return replace(loaded, notes=(*loaded.notes, note))

    def _read_path(self, path: Path) -> Loaded:
        from recbench.data.reading import read_path

        return read_path(path, columns=self.columns, layout=self.layout)

    def _download(self) -> Loaded:
        """Raise InputError, unless a subclass has a source whose checksum is known."""
        raise InputError(f"{self.name} has no automatic download. {self._format_manual_steps()}")

    def _format_manual_steps(self) -> str:
        data_root = get_data_root()
        destination = (
            f"{data_root / self.name}"
            if data_root
            else f"a directory {self.name}, and set RECBENCH_DATA to its parent"
        )
        return f"Get {', '.join(self.file_names)} from {self.url} and save in {destination}."


def compute_content_checksum(loaded: Loaded) -> str:
    """Return the SHA-256 of the entries and any predefined split. Row order and line endings do not count."""
    data = loaded.interactions
    checksum = hashlib.sha256()
    for array in (data.indptr, data.items, data.ratings, data.timestamps, loaded.given_test):
        if array is not None:
            checksum.update(np.asarray(array, "<f8").tobytes())
    return checksum.hexdigest()


class SequenceDataset(BenchmarkDataset):
    """The base class of datasets that are one downloadable file of sequence lines.

    Attributes:
        sha256: The checksum of the file at `url`.
    """

    sha256: ClassVar[str]
    layout = "sequences"

    def _download(self) -> Loaded:
        path = download_file([self.url], self.sha256, f"{self.name}.txt", self._format_manual_steps())
        return self._read_path(path)


class LastFMSequences(SequenceDataset):
    """Last.fm in time order: 52,551 interactions of 1,090 users with 3,646 artists."""

    name = "lastfm-seq"
    revision = 1
    citation = f"HetRec 2011, {_S3REC_CITATION}"
    file_names = ("LastFM.txt",)
    url = f"{_S3REC_URL}/LastFM.txt"
    sha256 = "9ded486adb5b0fe9dc761950afa0a9a05e93ff018992e0c52bf11afec529f802"
    content_sha256 = "2a3da609a9d67d52f32345964483cb55bb1ff878491023ffbd9ebc17ffd47224"


class AmazonBeauty(SequenceDataset):
    """Amazon Beauty, 5-core, in time order: 198,502 reviews by 22,363 users of 12,101 products."""

    name = "amazon-beauty"
    revision = 1
    citation = f"McAuley et al., 2015, {_S3REC_CITATION}"
    file_names = ("Beauty.txt",)
    url = f"{_S3REC_URL}/Beauty.txt"
    sha256 = "226cce9c3105299ca0db9615d7d3fb32b3175e90da43100ae352599f0f0107b8"
    content_sha256 = "527a34fac130b8f878a3cc9bd98ce7e8079529aa6cea41b0621f0e564f112fd7"


class FilmTrust(BenchmarkDataset):
    """FilmTrust: 35,494 ratings by 1,508 users of 2,071 films."""

    name = "filmtrust"
    revision = 1
    citation = (
        "Guo, Zhang and Yorke-Smith, A Novel Bayesian Similarity Measure for Recommender Systems, IJCAI 2013"
    )
    file_names = ("ratings.txt",)
    url = "https://static.preferred.ai/cornac/datasets/filmtrust/filmtrust.zip"
    content_sha256 = "8f5abad590fa762b22c3bab405ae4669f26948c072077f8d8dc3c2c68a2cd566"
    columns = "1+2+3"


class Gowalla(BenchmarkDataset):
    """Gowalla with LightGCN's split: 1,027,370 check-ins by 29,858 users at 40,981 locations."""

    name = "gowalla"
    revision = 1
    citation = "SNAP, as split by He et al., LightGCN, SIGIR 2020"
    file_names = ("train.txt", "test.txt")
    url = "https://github.com/gusye1234/LightGCN-PyTorch/tree/master/data/gowalla"
    content_sha256 = "5fcaff896220d2712df69dde100545dbd211477726eacf8ed1244240415a6c7d"


class MovieLens1MNCF(BenchmarkDataset):
    """MovieLens 1M with NCF's leave-one-out split and its 99 negatives for each user."""

    name = "ml-1m-ncf"
    revision = 1
    citation = f"{MovieLens.citation}, as split by He et al., Neural Collaborative Filtering, WWW 2017"
    file_names = ("ml-1m.train.rating", "ml-1m.test.rating", "ml-1m.test.negative")
    url = "https://github.com/hexiangnan/neural_collaborative_filtering/tree/master/Data"
    content_sha256 = "acf8509148f04a441168f1143315da6a14ccf937ce98c12dfee9b6dd48bee697"
    # The source has timestamps in a fourth column, and the reference copy has none.
    columns = "1+2+3"


class MovieLens1MCSV(BenchmarkDataset):
    """MovieLens 1M without timestamps or attributes, so that its default split is random."""

    name = "ml-1m-csv"
    revision = 1
    citation = MovieLens.citation
    file_names = ("ratings.csv",)
    url = MovieLens1M.urls[0]
    content_sha256 = "52d5f105a8cd1772762e2e718aba605bee2cf43b9b2ba2a8a069b297e72e27df"
    columns = "1+2+3"

    def _download(self) -> Loaded:
        data = MovieLens1M().load().interactions
        return Loaded(replace(data, timestamps=None, user_attributes={}, item_attributes={}))
