"""Fetching the picture that a Label Studio task names, from the one folder or host that was allowed at start-up."""

import json
import os
from dataclasses import dataclass, field
from http.client import HTTPConnection, HTTPException, HTTPSConnection
from pathlib import Path
from urllib.parse import SplitResult, parse_qs, quote, unquote, urlsplit

from finegrain._util.errors import InputError
from finegrain.data.decode import PictureError

KEY = "LABEL_STUDIO_API_KEY"
_LOCAL_FILES, _UPLOADS = "/data/local-files", "/data/"
_REFRESH, _LONGEST_ANSWER = "/api/token/refresh/", 100_000
_SECONDS = 20


@dataclass(frozen=True)
class TaskPictures:
    folder: Path | None = None
    host: str | None = None
    """Such as https://labels.example.org."""
    _access: dict[str, str] = field(default_factory=dict, repr=False)

    def __post_init__(self) -> None:
        if self.folder and not self.folder.is_dir():
            raise InputError(f"--label-studio-folder {self.folder}: there is no such folder. Check the path.")
        if self.host and not _origin(self.host):
            raise InputError(f"--label-studio-host {self.host}: write an address such as http://localhost:8080.")

    def fetch(self, name: str, max_bytes: int) -> bytes:
        """One byte more than `max_bytes`, at most. An InputError refuses it, and a PictureError says that it failed."""
        try:
            address = urlsplit(name)
            is_relative = not (address.scheme or address.netloc)
            # Label Studio puts its own address before a local file's. That file is read here, and no host is called.
            is_local_file = address.scheme in ("http", "https") and address.path.rstrip("/").endswith(_LOCAL_FILES)
            file = self._file(address) if is_relative or is_local_file else None
        except ValueError as error:
            raise InputError(f"'{name}' is no address ({error}).") from error
        if file and (os.path.isfile(file) or not self.host):
            if not os.path.isfile(file):
                raise PictureError("there is no such file")
            with file.open("rb") as stream:
                return stream.read(max_bytes + 1)
        is_theirs = self.host and (is_relative or _origin(name) == _origin(self.host))
        # With the key, any other route of theirs would be open to whoever calls us.
        uploads = urlsplit(self.host or "").path.rstrip("/") + _UPLOADS
        if is_theirs and address.path.startswith(uploads) and ".." not in unquote(address.path).split("/"):
            return self._download(address, max_bytes)
        raise InputError(
            f"'{name}' is not opened: it lies under neither --label-studio-folder nor the /data/ of "
            "--label-studio-host, as given when this server was started."
        )

    def _file(self, address: SplitResult) -> Path | None:
        if self.folder is None:
            return None
        if address.path.rstrip("/").endswith(_LOCAL_FILES):
            relative = "".join(parse_qs(address.query).get("d", [])[:1])
        else:
            relative = unquote(address.path).removeprefix(_UPLOADS)
        file = Path(os.path.realpath(self.folder / relative))
        return file if file.is_relative_to(self.folder.resolve()) else None

    def _download(self, address: SplitResult, max_bytes: int) -> bytes:
        target = quote(address.path + (f"?{address.query}" if address.query else ""), safe="/%?=&+")
        status, content = self._call("GET", target, self._authorisation(), None, max_bytes)
        if status == 401 and self._access.pop("token", ""):  # It lasts five minutes.
            status, content = self._call("GET", target, self._authorisation(), None, max_bytes)
        if status != 200:
            raise PictureError(f"Label Studio answered {status}. Its token belongs in ${KEY}")
        return content

    def _authorisation(self) -> dict[str, str]:
        """A personal access token is a JWT, and is traded for a short-lived one. A legacy token is sent as it is."""
        if (key := os.environ.get(KEY, "").strip()).count(".") != 2:
            return {"Authorization": f"Token {key}"} if key else {}
        if "token" not in self._access:
            route, body = urlsplit(self.host or "").path.rstrip("/") + _REFRESH, json.dumps({"refresh": key})
            status, content = self._call("POST", route, {"Content-Type": "application/json"}, body, _LONGEST_ANSWER)
            try:
                self._access["token"] = str(json.loads(content)["access"])
            except (ValueError, KeyError, TypeError) as error:
                raise PictureError(f"Label Studio refused the token in ${KEY} ({status}). Make a new one") from error
        return {"Authorization": f"Bearer {self._access.get('token')}"}

    def _call(
        self, method: str, target: str, headers: dict[str, str], body: str | None, max_bytes: int
    ) -> tuple[int, bytes]:
        """http.client follows no redirect and asks no proxy, so nothing but that host is ever called."""
        origin = _origin(self.host or "")
        assert origin
        connection = (HTTPSConnection if origin[0] == "https" else HTTPConnection)(*origin[1:], timeout=_SECONDS)
        try:
            connection.request(method, target, body, headers)
            return (response := connection.getresponse()).status, response.read(max_bytes + 1)
        except (OSError, HTTPException) as error:
            raise PictureError(f"Label Studio cannot be reached ({error})") from error
        finally:
            connection.close()


def _origin(url: str) -> tuple[str, str, int] | None:
    try:
        address = urlsplit(url)
        port = address.port or {"http": 80, "https": 443}[address.scheme]
    except (ValueError, KeyError):
        return None
    return (
        (address.scheme, address.hostname, port) if address.hostname and address.scheme in ("http", "https") else None
    )
