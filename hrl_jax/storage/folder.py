"""Paths, atomic writes and locks of a run folder."""

import contextlib
import errno
import io
import os
import shutil
import tempfile
import weakref
from collections.abc import Iterator
from pathlib import Path
from typing import Any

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


class Draft(io.FileIO):
    """Keeps a failure to itself until it is asked, because HDF5 does not recover from one, such as a full disk."""

    failure: OSError | None = None

    @contextlib.contextmanager
    def _noting_failure(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self.failure = self.failure or error

    def check(self) -> None:
        if self.failure:
            raise self.failure

    def write(self, data: Any) -> int:
        rest = whole = memoryview(data).cast("B")
        with self._noting_failure():
            while rest and not self.failure:
                rest = rest[super().write(rest) :]
        return len(whole)

    def truncate(self, size: Any = None) -> int:
        with self._noting_failure():
            super().truncate(size)
        return size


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

    @contextlib.contextmanager
    def replacing(self, path: Path) -> Iterator[Draft]:
        """A file to write, which then takes the place of `path`. The caller holds its lock, so one draft is enough."""
        with _writing(path), replacing(path) as draft, Draft(draft, "w+") as file:
            try:
                yield file
            finally:
                file.check()
            if not self.temporary:
                os.fsync(file.fileno())

    def write(self, path: Path, data: bytes) -> None:
        with self.replacing(path) as file:
            file.write(data)

    @contextlib.contextmanager
    def claim(self, name: str, wait: bool = False) -> Iterator[bool]:
        """Whether this thread now holds the lock. The system frees the locks of a process that dies."""
        lock = filelock.FileLock(self.path / "locks" / name, fallback_to_soft=False)
        with _writing(self.path / "locks" / name), contextlib.suppress(filelock.Timeout):
            try:
                lock.acquire(blocking=wait)
            except OSError as error:
                if error.errno not in (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP):
                    raise
                raise InputError(
                    f"the file system of {self.path} has no flock, without which a killed process would hold its "
                    "blocks for ever; choose another out, or have it mounted with flock"
                ) from None
        try:
            yield lock.is_locked
        finally:
            lock.release()
