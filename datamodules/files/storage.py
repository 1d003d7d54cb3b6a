"""Writing that survives a crash, and the cache of downloads, decoded images and embeddings."""

import hashlib
import os
import shutil
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock
from platformdirs import user_cache_path

from datamodules.errors import InputError

_UNREADABLE = (FileNotFoundError, ValueError, EOFError)


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a scratch path, for a file or a folder, that becomes `path` only if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.partial")
    try:
        yield scratch
        if scratch.is_file():
            with scratch.open("rb+") as file:
                os.fsync(file.fileno())
        scratch.replace(path)
    finally:
        if scratch.is_dir():
            shutil.rmtree(scratch)
        scratch.unlink(missing_ok=True)


def cache_folder() -> Path:
    return Path(os.environ.get("TRIAGE_CACHE") or user_cache_path("lightning-triage"))


def cached[T](name: str, build: Callable[[Path], object], read: Callable[[Path], T]) -> T:
    """Read the cache entry `name`. If it is missing or damaged, one process runs `build` while the others wait."""
    path = cache_folder() / name
    with suppress(*_UNREADABLE):
        return read(path.resolve(strict=True))
    cache_folder().mkdir(mode=0o700, parents=True, exist_ok=True)  # it holds users' images
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{path}.lock"):
        with suppress(*_UNREADABLE):
            return read(path.resolve(strict=True))
        with atomic(path) as scratch:
            build(scratch)
    return read(path)


def digest(*parts: str | bytes | memoryview) -> str:
    """A short key that changes whenever any part does."""
    combined = hashlib.sha256()
    for part in parts:
        combined.update(hashlib.sha256(part.encode() if isinstance(part, str) else part).digest())
    return combined.hexdigest()[:32]


def file_sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def download(url: str, sha256: str | None, check: Callable[[Path], object] = Path.stat) -> Path:
    """Fetch `url` once. A file with another checksum, or one that `check` raises on, is not kept."""

    def verified(path: Path) -> Path:
        if sha256 and (found := file_sha256(path)) != sha256:
            raise InputError(f"{url} has the checksum {found}, not {sha256}. The download was discarded.")
        check(path)
        return path

    def fetch(target: Path) -> None:
        from pooch import HTTPDownloader

        try:
            HTTPDownloader(timeout=60)(url, str(target), None)
        except OSError as error:
            raise InputError(f"Could not download {url} ({error}). Fetch it elsewhere and pass --data.path.") from error
        verified(target)

    return cached(f"downloads/{digest(url)}/{url.rsplit('/', 1)[-1]}", fetch, verified)
