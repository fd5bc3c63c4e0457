"""A model as one .npz file, which `numpy.load` opens without pickle.

`factor_N` and `ids_N` are for other programs. tensortide reads back the state that is stored
beside them, and so goes on exactly where it stopped.
"""

import json
import os
import zlib
from collections.abc import Iterator
from zipfile import ZIP_DEFLATED, BadZipFile, ZipFile, ZipInfo

import msgspec
import numpy as np
from numpy.lib import format as npy

from tensortide.core.whole_file import replacing
from tensortide.errors import InputError
from tensortide.state import State, Table
from tensortide.state.factor import Factor
from tensortide.state.id_rows import vacant_rows
from tensortide.state.migrations import FORMAT, migrate
from tensortide.state.schema.events import WINDOWS, calendar_of
from tensortide.state.schema.model import ORDER
from tensortide.store.layout import encode_meta

_IDS_AT_ONCE = 2**14
_UNREADABLE = (BadZipFile, EOFError, KeyError, RuntimeError, TypeError, ValueError, zlib.error)


def save_model(state: State, path: str | os.PathLike[str]) -> None:
    """Write the file whole, or leave what was there."""
    with replacing(path) as file, ZipFile(file, "w") as archive:
        for name, array in _members(state):
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                npy.write_array(member, array, allow_pickle=False)
        for mode, ids in enumerate(state.ids):
            _write_ids(archive, f"ids_{mode}", list(filter(None, ids)))


def load_model(path: str | os.PathLike[str]) -> State:
    try:
        with ZipFile(path) as archive:
            return _read_state(archive)
    except InputError:
        raise
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except _UNREADABLE as error:
        raise InputError(f"{path} is damaged, or is not a tensortide model: {error}") from None


def _members(state: State) -> Iterator[tuple[str, np.ndarray]]:
    yield "format_version", np.array(FORMAT)
    order = ORDER.get(state, 0)
    for mode in range(order):
        factor = Factor(state, mode)
        rows, vacant = factor.dense(), vacant_rows(state, mode)
        yield f"factor_{mode}", np.delete(rows, vacant, axis=0) if len(vacant) else rows
        if mode >= len(state.ids):
            rows = np.arange(factor.table.first, factor.table.size)
            if mode == order - 1 and (windows := WINDOWS.find(state)):
                rows = windows.read(rows)[:, 0]
                if not calendar_of(state).counts_steps:
                    rows = rows.astype("datetime64[us]")
            yield f"ids_{mode}", rows

    contents = {
        "meta": state.meta,
        "arrays": list(state.arrays),
        "tables": {name: table.first for name, table in state.tables.items()},
    }
    yield "state/contents", np.frombuffer(encode_meta(contents), np.uint8)
    yield "state/ids", np.frombuffer(msgspec.json.encode(state.ids), np.uint8)
    yield from ((f"state/arrays/{name}", array) for name, array in state.arrays.items())
    yield from ((f"state/tables/{name}", table.data) for name, table in state.tables.items())


def _write_ids(archive: ZipFile, name: str, ids: list[str]) -> None:
    """numpy pads every id to the longest, so convert them in pieces and compress long padding."""
    width = max(map(len, ids), default=1) or 1
    info = ZipInfo(f"{name}.npy")
    if width > 64:
        info.compress_type = ZIP_DEFLATED
    with archive.open(info, "w", force_zip64=True) as member:
        header = {"descr": f"<U{width}", "fortran_order": False, "shape": (len(ids),)}
        npy.write_array_header_1_0(member, header)
        for start in range(0, len(ids), _IDS_AT_ONCE):
            member.write(np.array(ids[start : start + _IDS_AT_ONCE], f"<U{width}").tobytes())


def _read_state(archive: ZipFile) -> State:
    def read(name: str) -> np.ndarray:
        with archive.open(f"{name}.npy") as member:
            array = npy.read_array(member, allow_pickle=False)
            # The checksum is only compared once the member has been read to its end.
            if member.read(1):
                raise ValueError(f"{name} is longer than its header says")
        return array

    version = int(read("format_version"))
    if not 1 <= version <= FORMAT:
        raise InputError(
            f"{archive.filename} has format {version}; this release reads 1 to {FORMAT}"
        )
    contents = json.loads(read("state/contents").tobytes())
    state = State(
        contents["meta"],
        {name: read(f"state/arrays/{name}") for name in contents["arrays"]},
        {
            name: Table.of(np.ascontiguousarray(read(f"state/tables/{name}")), first)
            for name, first in contents["tables"].items()
        },
        msgspec.json.decode(read("state/ids").data, type=list[list[str]]),
    )
    migrate(state, version)
    return state
