"""Public data sets, read from the folder that MCFAST_DATA names, or downloaded once
into the user's cache.
"""

import os
from pathlib import Path
from typing import NamedTuple

from mcfast._checks import check_choice
from mcfast.data.ratings import Ratings
from mcfast.io import read_ratings

MOVIELENS_URL = "https://files.grouplens.org/datasets/movielens/"


class _Release(NamedTuple):
    folder: str  # inside the archive
    file: str
    checksum: str | None


_MOVIELENS = {
    "100k": _Release("ml-100k", "u.data", "md5:0e33842e24a9c977be4e0107933c0723"),
    "1m": _Release("ml-1m", "ratings.dat", "md5:c4d9eecfca2ab87c1945afe126590906"),
    "10m": _Release(
        "ml-10M100K", "ratings.dat", "md5:ce571fd55effeba0271552578f2648bd"
    ),
    # GroupLens replaces it from time to time.
    "latest-small": _Release("ml-latest-small", "ratings.csv", None),
}


def fetch_movielens(
    name: str = "100k",
    *,
    data_home: str | os.PathLike[str] | None = None,
    download: bool = True,
    base_url: str = MOVIELENS_URL,
) -> Ratings:
    """The ratings of a MovieLens data set (GroupLens; Harper and Konstan 2015).

    GroupLens allows use in research, and asks for its permission for anything else: see
    the README in each archive.

    Parameters
    ----------
    name : {"100k", "1m", "10m", "latest-small"}, default="100k"
        Which release.
    data_home : str or path-like, default=None
        The folder that holds the archive (ml-100k.zip) or its unpacked folder, and that
        takes the download. By default it is MCFAST_DATA, or else the user's cache.
    download : bool, default=True
        Whether to download a data set that is not there.
    base_url : str, default="https://files.grouplens.org/datasets/movielens/"
        The address of GroupLens's folder, or of a mirror.

    Returns
    -------
    Ratings

    Raises
    ------
    OSError
        If the download fails. The message says where to put a local copy.

    References
    ----------
    Harper and Konstan (2015). The MovieLens datasets: history and context. ACM TiiS
    5(4).

    Examples
    --------
    >>> import mcfast
    >>> mcfast.fetch_movielens("100k")  # doctest: +SKIP
    Ratings(100,000 ratings, 943 users, 1,682 items)
    """
    import pooch

    name = str(name).lower().removeprefix("ml-")
    check_choice("name", name, _MOVIELENS)
    release, archive = _MOVIELENS[name], f"ml-{name}.zip"
    home = Path(
        data_home or os.environ.get("MCFAST_DATA") or pooch.os_cache("mcfast")
    ).expanduser()
    for folder in (release.folder, f"ml-{name}"):
        for file in (release.file, f"{release.file}.gz"):
            if (home / folder / file).is_file():
                return read_ratings(home / folder / file)

    if not (home / archive).is_file():
        advice = _local_copy_advice(home / archive, release)
        if not download:
            raise FileNotFoundError(
                f"neither {archive} nor {release.folder}/{release.file} is in {home}\n"
                f"{advice}"
            )
        url = f"{base_url.rstrip('/')}/{archive}"
        try:
            pooch.retrieve(
                url, release.checksum, archive, home, downloader=_download_archive
            )
        except OSError as error:
            raise OSError(f"cannot download {url}: {error}\n{advice}") from error
        except ValueError as error:
            raise ValueError(
                f"{url} is not GroupLens's archive: {error}\n{advice}"
            ) from error
    return read_ratings(home / archive, member=release.file)


def _local_copy_advice(archive: Path, release: _Release) -> str:
    """What to do when the server is out of reach, or its certificate has lapsed, as
    GroupLens's has several times.
    """
    checked = f" ({release.checksum})" if release.checksum else ""
    return (
        f"To use a local copy, save the archive{checked} as {archive}, or unpack it "
        "beside that path. To read it from "
        "another folder, pass data_home= or set MCFAST_DATA. To download from a "
        "mirror, pass base_url=."
    )


def _download_archive(url: str, draft: str, registry: object) -> None:
    """Download, and keep out of the cache a proxy's error page, which no checksum stops
    for "latest-small".
    """
    import zipfile

    import pooch

    pooch.HTTPDownloader(timeout=60)(url, draft, registry)
    if not zipfile.is_zipfile(draft):
        raise OSError("the server's answer is not a zip archive")
