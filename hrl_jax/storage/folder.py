"""Paths, atomic writes and locks of a run folder."""

import contextlib
import os
import shutil
import tempfile
import weakref
from collections.abc import Iterator
from pathlib import Path

import filelock

from hrl_jax.core.errors import InputError, StorageError
from hrl_jax.core.files import replacing


@contextlib.contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise StorageError(
            f"cannot write {path}: {error.strerror or error}. What was saved is kept; repeat the call to go on"
        ) from None


class Folder:
    """A run folder. Without a path it is temporary, and lasts as long as this object."""

    def __init__(self, path: str | os.PathLike[str] | None) -> None:
        self.temporary = path is None
        self.path = Path(tempfile.mkdtemp(prefix="hrl-jax-") if path is None else path).expanduser().absolute()
        if self.path.is_file():
            raise InputError(f"{self.path} is a file; name a folder")
        if self.temporary:
            weakref.finalize(self, shutil.rmtree, self.path, ignore_errors=True)

    @property
    def manifest(self) -> Path:
        return self.path / "manifest.json"

    def block(self, name: str) -> Path:
        return self.path / "blocks" / f"{name}.nc"

    def free_bytes(self) -> int:
        return shutil.disk_usage(next(path for path in (self.path, *self.path.parents) if path.exists())).free

    def create(self) -> None:
        with _writing(self.path):
            for name in ("blocks", "locks"):
                (self.path / name).mkdir(parents=True, exist_ok=True)

    def write(self, path: Path, data: bytes | memoryview) -> None:
        """Replaces a file in one step. The caller holds its lock, so one draft name is enough."""
        with _writing(path), replacing(path) as draft, draft.open("wb") as file:
            file.write(data)
            file.flush()
            if not self.temporary:
                os.fsync(file.fileno())

    @contextlib.contextmanager
    def claim(self, name: str, wait: bool = False) -> Iterator[bool]:
        """Whether this thread now holds the lock. The system frees the locks of a process that dies."""
        lock = filelock.FileLock(self.path / "locks" / name)
        with _writing(self.path / "locks" / name), contextlib.suppress(filelock.Timeout):
            lock.acquire(blocking=wait)
        try:
            yield lock.is_locked
        finally:
            lock.release()
