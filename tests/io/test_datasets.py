import functools
import gzip
import hashlib
import http.server
import re
import threading
import zipfile

import pooch
import pytest
import requests

from mcfast import fetch_movielens
from mcfast.io import datasets


@pytest.fixture
def server(tmp_path, monkeypatch):
    """A loopback server for a folder, with `fetch` bound to it and a list of the paths
    asked for.
    """
    folder, asked = tmp_path / "served", []
    folder.mkdir()
    monkeypatch.setenv("MCFAST_DATA", str(tmp_path / "home"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")

    class Handler(http.server.SimpleHTTPRequestHandler):
        def log_request(self, *args):
            asked.append(self.path)

    with http.server.HTTPServer(
        ("127.0.0.1", 0), functools.partial(Handler, directory=folder)
    ) as httpd:
        threading.Thread(target=httpd.serve_forever, args=(0.01,)).start()
        httpd.folder, httpd.asked = folder, asked
        httpd.fetch = functools.partial(
            fetch_movielens, base_url=f"http://127.0.0.1:{httpd.server_port}"
        )
        yield httpd
        httpd.shutdown()


def serve(server, name, member, text):
    path = server.folder / f"ml-{name}.zip"
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr(member, text)
        archive.writestr("other/movies.dat", "1::A film")
    return "md5:" + hashlib.md5(path.read_bytes()).hexdigest()


@pytest.mark.parametrize(
    ("name", "member", "text"),
    [
        ("100k", "ml-100k/u.data", "1\t2\t4\t900000000\n"),
        ("1m", "ml-1m/ratings.dat", "1::2::4::900000000\n"),
        ("10m", "ml-10M100K/ratings.dat", "1::2::4::900000000\n"),
        (
            "latest-small",
            "ml-latest-small/ratings.csv",
            "userId,movieId,rating,timestamp\r\n1,2,4.0,900000000\r\n",
        ),
    ],
)
def test_downloads_once(server, monkeypatch, name, member, text):
    checksum = serve(server, name, member, text)
    monkeypatch.setitem(
        datasets._MOVIELENS, name, datasets._MOVIELENS[name]._replace(checksum=checksum)
    )
    for _ in range(2):
        assert server.fetch(name).to_frame().to_numpy().tolist() == [
            [1, 2, 4, 900000000]
        ]
    assert server.asked == [f"/ml-{name}.zip"]


def test_a_bad_download_is_not_kept(server, tmp_path):
    serve(server, "100k", "ml-100k/u.data", "1\t2\t4\n")
    with pytest.raises(ValueError, match=r"(?s)hash.*local copy"):
        server.fetch("100k")
    (server.folder / "ml-latest-small.zip").write_text("<html>Please sign in</html>")
    with pytest.raises(OSError, match="not a zip archive"):
        server.fetch("latest-small")
    with pytest.raises(OSError, match="MCFAST_DATA"):
        server.fetch("1m")
    assert not list((tmp_path / "home").iterdir())


def test_a_lapsed_certificate_gets_advice_that_works(server, monkeypatch):
    def refuse(*args):
        raise requests.exceptions.SSLError("certificate has expired")

    monkeypatch.setattr(pooch.HTTPDownloader, "__call__", refuse)
    with pytest.raises(
        OSError, match=r"(?s)certificate has expired.*data_home=.*base_url="
    ) as failure:
        server.fetch("100k")
    serve(server, "100k", "ml-100k/u.data", "1\t2\t4\n")
    (server.folder / "ml-100k.zip").rename(
        re.search(r" as (.*), or unpack", str(failure.value))[1]
    )
    assert len(server.fetch("100k")) == 1


def test_a_local_copy_needs_no_download(server, tmp_path):
    with pytest.raises(FileNotFoundError, match=r"ml-1m\.zip"):
        server.fetch("1m", download=False)
    (tmp_path / "home/ml-1m").mkdir(parents=True)
    (tmp_path / "home/ml-1m/ratings.dat.gz").write_bytes(gzip.compress(b"1::2::4\n"))
    assert len(server.fetch("ML-1M")) == 1
    with pytest.raises(ValueError, match="latest-small"):
        server.fetch("2m")
    assert not server.asked
