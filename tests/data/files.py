"""Small data sets in each format."""

import contextlib
import io
import json
import sqlite3
import struct
import tarfile
import zipfile
from pathlib import Path
from xml.sax.saxutils import escape

import h5py
import numpy as np
import PIL.Image

from tests.support import FIXTURES

TINY = FIXTURES / "tiny_tff.sqlite"
IMAGES = np.arange(12 * 4 * 4, dtype=np.uint8).reshape(12, 4, 4)
LABELS = np.arange(12, dtype=np.uint8) % 3


def write(path, content):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def leaf(clients, **others):
    data = {client: {"x": x, "y": y} for client, (x, y) in clients.items()}
    return json.dumps({"user_data": data, **(others or {"users": list(clients)})})


def idx(values, code=0x08):
    return struct.pack(f">2xBB{values.ndim}I", code, values.ndim, *values.shape) + values.tobytes()


def npz(**arrays):
    np.savez(content := io.BytesIO(), **arrays)
    return content.getvalue()


def hdf5(clients):
    with h5py.File(content := io.BytesIO(), "w") as file:
        for client, records in clients.items():
            for name, values in records.items():
                file[f"examples/{client}/{name}"] = values
    return content.getvalue()


def tar(members, mode="w"):
    with tarfile.open(fileobj=(content := io.BytesIO()), mode=mode) as archive:
        for name, data in members.items():
            entry = tarfile.TarInfo(name)
            if isinstance(data, Path):
                entry.type, entry.linkname, data = tarfile.SYMTYPE, str(data), b""
            entry.size = len(data)
            archive.addfile(entry, io.BytesIO(data))
    return content.getvalue()


def zipped(members):
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return content.getvalue()


def workbook(sheets):
    """An OpenDocument spreadsheet, from each sheet's rows of texts and numbers."""

    def cell(value):
        if isinstance(value, str) and value:
            text = f"<text:p>{escape(value)}</text:p>"
            return f'<table:table-cell office:value-type="string">{text}</table:table-cell>'
        number = "" if value == "" else f' office:value-type="float" office:value="{value}"'
        return f"<table:table-cell{number}/>"

    tables = "".join(
        f'<table:table table:name="{name}">'
        + "".join(f"<table:table-row>{''.join(map(cell, row))}</table:table-row>" for row in rows)
        + "</table:table>"
        for name, rows in sheets.items()
    )
    return zipped(
        {
            "mimetype": "application/vnd.oasis.opendocument.spreadsheet",
            "META-INF/manifest.xml": "<manifest:manifest/>",
            "content.xml": f"<office:spreadsheet>{tables}</office:spreadsheet>",
        }
    )


def altered_database(path, script):
    write(path, TINY.read_bytes())
    with contextlib.closing(sqlite3.connect(path)) as database:
        database.executescript(script)
    return Path(path)


def labels_of(clients, name="label"):
    return {client: clients[i][name].tolist() for i, client in enumerate(clients.ids)}


def xlsx(sheets, hidden=(), is_due=False):
    """An Excel workbook. A cell is a text, a number, or a formula and its stored result."""
    space = "http://schemas.openxmlformats.org"
    main = f'xmlns="{space}/spreadsheetml/2006/main"'
    relations = f"{space}/officeDocument/2006/relationships"

    def cell(place, value):
        if isinstance(value, str):
            return f'<c r="{place}" t="inlineStr"><is><t>{escape(value)}</t></is></c>'
        if isinstance(value, tuple):
            return f'<c r="{place}"><f>{value[0]}</f><v>{value[1]}</v></c>'
        return f'<c r="{place}"><v>{value}</v></c>'

    def row(number, values):
        cells = (cell(f"{chr(65 + column)}{number}", value) for column, value in enumerate(values))
        return f'<row r="{number}">{"".join(cells)}</row>'

    members, listed, links = {}, "", ""
    for n, (name, rows) in enumerate(sheets.items(), 1):
        data = "".join(row(*numbered) for numbered in enumerate(rows, 1))
        members[f"xl/worksheets/sheet{n}.xml"] = (
            f"<worksheet {main}><sheetData>{data}</sheetData></worksheet>"
        )
        state = "hidden" if name in hidden else "visible"
        listed += f'<sheet name="{name}" sheetId="{n}" state="{state}" r:id="r{n}"/>'
        target = f'Target="worksheets/sheet{n}.xml"'
        links += f'<Relationship Id="r{n}" Type="{relations}/worksheet" {target}/>'
    book = f'<sheets>{listed}</sheets><calcPr fullCalcOnLoad="{int(is_due)}"/>'
    top = f'<Relationship Id="r" Type="{relations}/officeDocument" Target="xl/workbook.xml"/>'
    return zipped(
        {
            "[Content_Types].xml": "<Types/>",
            "_rels/.rels": f"<Relationships>{top}</Relationships>",
            "xl/workbook.xml": f'<workbook {main} xmlns:r="{relations}">{book}</workbook>',
            "xl/_rels/workbook.xml.rels": f"<Relationships>{links}</Relationships>",
            **members,
        }
    )


def picture(values, form="PNG", **options):
    PIL.Image.fromarray(np.asarray(values)).save(content := io.BytesIO(), form, **options)
    return content.getvalue()
