import bz2
import gzip
import io
import json
import lzma
import zipfile
from datetime import datetime

import polars as pl
import pyarrow as pa
import pytest

from support.events import VALUED, configure, listed, message
from tensortide.errors import InputError

CLEAN = "u,i,t,v\n0104257,True,1970-01-02,1.5\nNA,é,1970-01-01,2\n"
EVENTS = [("0104257", "True", 86_400, 1.5), ("NA", "é", 0, 2)]
BODY = CLEAN.partition("\n")[2]
JSON = b"\n".join(message(u=u, I=i, t=t, v=v) for u, i, t, v in EVENTS)


def zipped(members):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return file.getvalue()


def parquet(write="write_parquet"):
    frame = pl.DataFrame(EVENTS, ["U", "i", "t", "v"], orient="row")
    file = io.BytesIO()
    frame = frame.with_columns(t=pl.Series([datetime(1970, 1, day) for day in (2, 1)]))
    getattr(frame, write)(file)
    return file.getvalue()


SAME = {
    "clean": (CLEAN, {}),
    "tabs": (CLEAN.replace(",", "\t"), {}),
    "spaces": (CLEAN.replace(",", "   "), {}),
    "semicolons": (CLEAN.replace(",", ";").replace(".", ","), {}),
    "separator line": ("sep=;\n" + CLEAN.replace(",", ";"), {}),
    "padded": (CLEAN.replace(",", " , "), {}),
    "quoted": ('"' + CLEAN.strip().replace(",", '","').replace("\n", '"\n"') + '"', {}),
    "bom and crlf": ("\ufeff" + CLEAN.replace("\n", "\r\n"), {}),
    "cr": (CLEAN.replace("\n", "\r"), {}),
    "blank rows": ("\n" + CLEAN.replace("\n", "\n\n,,,\n  \n"), {}),
    "title": ('The "t and v by u and i report\n,,,\n' + CLEAN, {}),
    "header case": ("U, I,T ,V\n" + BODY, {}),
    "trailing separator": ("u,i,t,v\n" + BODY.replace("\n", ",\n"), {}),
    "other columns": ("u,i,t,v,note\n" + BODY.replace("\n", ',"a,\nb"\n'), {}),
    "no header": ("\ufeff" + BODY, {"columns": tuple("uitv")}),
    "double colons": (BODY.replace(",", "::"), {"columns": tuple("uitv")}),
    "chosen separator": (CLEAN.replace(",", "§"), {"separator": "§"}),
    "plain quotes": ("u,i,t,v,x\n" + BODY.replace("\n", ',5" disk\n'), {"quotes": False}),
    "utf-16": (CLEAN.encode("utf-16"), {"encoding": "utf-16"}),
    "gzip": (gzip.compress(CLEAN.encode(), mtime=0), {}),
    "json lines": (b"\xef\xbb\xbf" + JSON + b"\r\n\r\n", {}),
    "parquet": (parquet(), {}),
    "gzipped parquet": (gzip.compress(parquet(), mtime=0), {}),
    "feather": (parquet("write_ipc"), {}),
    "arrow stream": (parquet("write_ipc_stream"), {}),
    "bzip2": (bz2.compress(CLEAN.encode()), {}),
    "xz": (lzma.compress(CLEAN.encode()), {}),
    "zstd": (pa.compress(CLEAN.encode(), "zstd", asbytes=True), {}),
    "zip": (zipped({"data/events.csv": CLEAN, "__MACOSX/._events.csv": "\0"}), {}),
    "json array": (json.dumps(list(map(json.loads, JSON.splitlines())), indent=2), {}),
    "json array by lines": (b"[" + JSON.replace(b"\n", b",\n") + b"]", {}),
    "arrays on lines": (b"[" + JSON.replace(b"\n", b"]\n[").replace(b"I", b"i") + b"]", {}),
    "long header": (CLEAN.replace("v\n", "v," + "x," * 9 + "y" * 300_000 + "\n", 1), {}),
    "w3c log": ("#Version: 1.0\n#Fields: " + CLEAN.replace(",", " ") + "#Date: x\n", {}),
}


@pytest.mark.parametrize("form", SAME)
def test_a_file_as_people_save_it_gives_the_clean_events(read, form):
    content, options = SAME[form]
    found = read(content, **options)
    assert (listed(found.events.whole()), found.skipped) == (EVENTS, [])


REFUSED = {
    "empty": ("", "empty"),
    "only a header": ("u,i,t,v\n", "no events"),
    "no header": (BODY, "--columns"),
    "absent column": (CLEAN.replace("u,", "user,", 1), "no column 'u', only 'user', 'i'"),
    "column twice": (CLEAN.replace("v\n", "v,v\n", 1), "columns 4 and 5"),
    "latin-1": (CLEAN.encode("latin-1"), "--encoding"),
    "latin-1 far down": ((CLEAN.replace("é", "e") * 9000 + BODY).encode("latin-1"), "--encoding"),
    "utf-16": (CLEAN.encode("utf-16-le"), "--encoding"),
    "open quote": (CLEAN + '"a,b,1,1\n' + BODY, "--no-quotes"),
    "stray quotes": ("u,i,t,v,x\n" + BODY.replace("\n", ',5" disk\n'), "--no-quotes"),
    "spreadsheet": (zipped({"[Content_Types].xml": ""}), "save it as CSV"),
    "cut gzip": (gzip.compress(CLEAN.encode())[:-9], "ended"),
    "cut parquet": (parquet()[:-20], "damaged"),
    "cut json array": (b'[\n  {\n    "u": 1\n', "neither one JSON document"),
    "all skipped": ("u,i,t,v\na,b,soon,1\n", "field 't' is not .* line 2"),
    "cut zstd": (pa.compress(CLEAN.encode(), "zstd", asbytes=True)[:-9], "Truncated"),
    "cut zip": (zipped({"a.csv": CLEAN})[:-30], "not a zip"),
    "cut feather": (parquet("write_ipc")[:-20], "damaged"),
    "ktensor": ("ktensor\n3\n4 5 3\n2\n", "a model"),
    "cut sptensor": ("sptensor\n2\n2 2\n3\n1 1 1.0\n", "announces 3 entries, but 1"),
}


@pytest.mark.parametrize("form", REFUSED)
def test_a_refusal_names_the_cause(read, form):
    content, cause = REFUSED[form]
    with pytest.raises(InputError, match=cause.replace(" line", ".line")):
        read(content)


def test_skipped_rows_are_counted_by_reason_with_an_example(read):
    config = configure({"loss": "poisson"}, **VALUED)
    rows = ",b,1970-01-01,1,\n,c,1970-01-01,1,\na,b,1970-01-01,-1,\na,b,c,1970-01-01,1,x\n,,,,x\n"
    found = read("Title\nu,i,t,v,note\n" + BODY + rows, config)
    assert (listed(found.events.whole()), found.rejected) == (EVENTS, 5)
    assert [str(skipped).partition(" (")[0] for skipped in found.skipped] == [
        "skipped 1 row: it has more than 5 cells",
        "skipped 1 row: field 't' is missing",
        "skipped 2 rows: field 'u' is missing",
        "skipped 1 row: field 'v' is out of range: the poisson loss takes a count from 0 to 1e+15",
    ]
    assert found.skipped[2].example == "line 5: '', 'b', '1970-01-01', '1'"


def test_an_expression_sees_no_padding(read):
    config = configure(where="i = 'x'", fields={"u": "coalesce(u, 'nobody')"})
    found = read("u, i, t\n , x, 1970-01-01\na, y, 1970-01-01\n", config)
    assert (listed(found.events.whole()), found.filtered) == ([("nobody", "x", 0, 1)], 1)


def test_a_broken_json_line_costs_only_itself(read):
    found = read(b'{"u": \n' + JSON)
    assert listed(found.events.whole()) == EVENTS
    assert found.skipped == [("not JSON", 1, "line 1")]


@pytest.mark.parametrize(
    "header", ["", "# a tensor\n", "sptensor indices-start-at-zero\n// by hand\n3 \n2 3 5\n2\n"]
)
def test_tensor_text_needs_no_options(read, header):
    found = read(header + "0 2 4 1.5e+000\n\n1\t0  0 -2 \n")
    assert [ids.tolist() for ids in found.events.whole().ids] == [["0", "1"], ["2", "0"]]
    assert (found.events.whole().starts.tolist(), found.events.whole().values.tolist()) == (
        [4, 0],
        [1.5, -2],
    )
    assert not found.skipped
