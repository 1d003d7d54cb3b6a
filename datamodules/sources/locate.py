"""Find a data set's file in what the user points at: the file itself, a folder, or a zip archive."""

import zipfile
from pathlib import Path
from typing import Any

from datamodules.errors import InputError
from datamodules.files.storage import cached, digest


def locate(path: Any, name: str, how_to_get: str = "") -> Any:
    """The file or folder called `name`, unpacked into the cache if it is zipped. Any other table stands for itself."""
    if not isinstance(path, Path) or (path.is_file() and path.suffix.lower() != ".zip"):
        return path
    if found := _search(path, name):
        return found
    raise InputError(f"Found no {name} in {path}. {how_to_get}".strip())


def _search(path: Path, name: str) -> Path | None:
    stem = Path(name).stem
    if path.is_file():
        path = unpack(path, stem)
    for pattern in (name, f"*/{name}"):
        if found := sorted(path.glob(pattern)):
            return found[0]
    for archive in sorted(path.glob("*.zip"), key=lambda archive: archive.stem != stem):
        if match := _search(archive, name):
            return match
    return None


def unpack(archive: Path, wanted: str) -> Path:
    """Only the members whose path holds `wanted`: Kaggle's archive is mostly test images."""

    def extract(target: Path) -> None:
        target.mkdir()
        try:
            with zipfile.ZipFile(archive) as file:
                file.extractall(target, [member for member in file.namelist() if wanted in member])
        except zipfile.BadZipFile as error:
            raise InputError(f"{archive} is not a whole zip archive ({error}).") from error

    status = archive.stat()
    return cached(
        f"unpacked/{digest(f'{archive.resolve()} {status.st_size} {status.st_mtime_ns}', wanted)}", extract, Path
    )
