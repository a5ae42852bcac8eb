import hashlib
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from data_pipelines import public, public_credit, public_data
from jaxchild import InputError

FILES = {"a.txt": b"one\n", "b.txt": b"two\n"}
FOLDER = "/phueb/Zorro/687ba433e91a3815e8204a8fc0cf0577303b1660/sentences/babyberta/"


@pytest.fixture
def server(monkeypatch, tmp_path):
    """A loopback stand-in for the public host, with a Zorro of two files."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            host.asked.append(self.path.removeprefix(FOLDER))
            content = host.files.get(host.asked[-1])
            self.send_response(404 if content is None else 200)
            self.end_headers()
            self.wfile.write(content or b"")

        def log_message(self, *_):
            pass

    host = HTTPServer(("127.0.0.1", 0), Handler)
    host.files, host.asked = dict(FILES), []
    checksums = {name: hashlib.sha256(content).hexdigest() for name, content in FILES.items()}
    monkeypatch.setattr(public, "_HOST", f"http://127.0.0.1:{host.server_port}")
    monkeypatch.setattr(public, "_checksums", lambda name: checksums)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.delenv("JAXCHILD_DATA", raising=False)
    threading.Thread(target=host.serve_forever, args=(0.01,), daemon=True).start()
    yield host
    host.shutdown()
    host.server_close()


def test_files_are_downloaded_once_and_mended_when_damaged(server):
    assert public_data("zorro", download=False) is None and server.asked == []
    folder = public_data("zorro")
    assert {path.name: path.read_bytes() for path in folder.iterdir()} == FILES
    assert public_data("zorro") == public_data("zorro", download=False) == folder
    (folder / "b.txt").write_text("cut")
    assert public_data("zorro", download=False) is None
    assert (public_data("zorro") / "b.txt").read_bytes() == FILES["b.txt"]
    assert server.asked == ["a.txt", "b.txt", "b.txt"]


@pytest.mark.parametrize(("content", "message"), [(b"other", "wrong checksum"), (None, "Could not download")])
def test_a_bad_download_is_never_kept(server, tmp_path, content, message):
    server.files["b.txt"] = content
    with pytest.raises(InputError, match=f"{message}.*JAXCHILD_DATA"):
        public_data("zorro")
    assert [path.name for path in (tmp_path / "jaxchild/zorro").iterdir()] == ["a.txt"]


def test_a_local_copy_that_differs_is_pointed_out(server, monkeypatch, write, tmp_path):
    write("data/zorro/a.txt", FILES["a.txt"])
    monkeypatch.setenv("JAXCHILD_DATA", str(tmp_path / "data"))
    with pytest.warns(UserWarning, match=r"b\.txt"):
        assert public_data("zorro") == tmp_path / "data/zorro"
    assert server.asked == []


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("name", "files"), [("ud-childes", 11), ("zorro", 23), ("blimp", 67), ("posh", 9)])
def test_the_checksums_are_those_of_the_published_files(shared, monkeypatch, name, files):
    monkeypatch.setenv("JAXCHILD_DATA", str(shared / "data"))
    assert public_data(name, download=False) == shared / "data" / name
    assert len(public._checksums(name)) == files


def test_names():
    assert "Warstadt" in public_credit("blimp")
    with pytest.raises(InputError, match="Did you mean 'zorro'"):
        public_data("zoro")
