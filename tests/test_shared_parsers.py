"""The parsers that several packages share."""

import io
import subprocess
import sys
import zipfile

import numpy as np
import pytest

from pilake.pipeline.base import parse_duration
from pilake.privacy.peek import columns_of, head_of
from pilake.sources.packing import zip_members
from pilake.tax_ids import has_check_digits, is_valid_cpf
from pilake.text import EncodingError, to_text
from pilake.units import parse_seconds


@pytest.mark.parametrize(
    ("text", "seconds"), [("90s", 90), (" 1.5 m ", 90), ("5min", 300), ("2 hours", 7200), ("1d", 86400), ("1w", 604800)]
)
def test_a_duration_is_the_same_in_a_pipeline_and_in_a_setting(text, seconds):
    assert parse_seconds(text) == parse_duration(text).total_seconds() == seconds


def test_check_digits_of_one_number_and_of_a_column():
    cpfs = {52998224725: True, 191: True, 52998224726: False, 52998224735: False, 11111111111: False, 0: False}
    assert [is_valid_cpf(number) for number in cpfs] == list(cpfs.values())
    assert is_valid_cpf(np.array(list(cpfs))).tolist() == list(cpfs.values())
    assert [has_check_digits(n, 14) for n in (11222333000181, 191, 11222333000182)] == [True, True, False]


@pytest.mark.parametrize("encoding", ["utf-8", "cp850"])
def test_the_names_in_a_zip_that_does_not_state_their_encoding(encoding):
    name = "ações\\São.csv".encode(encoding)
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
        for member in ("x" * len(name), "folder/", "__MACOSX/._a.csv"):
            archive.writestr(member, "")
    archive = zipfile.ZipFile(io.BytesIO(packed.getvalue().replace(b"x" * len(name), name)))
    assert [found for found, _ in zip_members(archive)] == ["ações/São.csv"]
    assert len(list(zip_members(archive, everything=True))) == 3


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-32", "cp1252"])
def test_a_look_into_a_file_finds_the_columns_that_a_load_would(tmp_path, encoding):
    text = 'Clientes, 2024\n\nendereço;cpf\n"Rua A, 1, fundos";529.982.247-25\n"Rua B, 2, casa";\n'
    (tmp_path / "a.csv").write_bytes(text.encode(encoding))
    found = columns_of(head_of(tmp_path / "a.csv"))
    assert found == {"endereço": ["Rua A, 1, fundos", "Rua B, 2, casa"], "cpf": ["529.982.247-25"]}


def test_a_whole_text_is_decoded_strictly():
    assert to_text("SELECT 'José'".encode("cp1252")) == "SELECT 'José'"
    assert to_text(b"x" * 5000 + b" Jos\xe9").endswith("José")
    mixed = "-- São Paulo\n".encode("cp1252") + "SELECT 'ação'".encode()
    with pytest.raises(EncodingError, match="mixes UTF-8") as raised:
        to_text(mixed)
    assert raised.value.line_in(mixed) == 2


def test_the_shared_parsers_import_no_large_library():
    modules = "pilake.units, pilake.text, pilake.notices, pilake.privacy.peek, pilake.cluster.client"
    code = f"import sys, {modules}; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], check=True, capture_output=True, text=True).stdout.split()
    assert not {"pydantic", "pyarrow", "numpy", "requests", "chardet"} & set(loaded)
