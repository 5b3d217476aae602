"""Encodings, delimiters, quotes, and where the table starts and ends."""

import codecs
import gzip
import subprocess
import sys
from decimal import Decimal

import pytest

from pilake.errors import DataError
from tests.files.reading import read

PEOPLE = "nome;cidade\nJoão;São Paulo\nConceição;Belém\nAndré;Niterói\n"
ROWS = [("João", "São Paulo"), ("Conceição", "Belém"), ("André", "Niterói")]
ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252", "cp850", "mac-roman"]


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_encodings_are_detected(encoding):
    result = read(PEOPLE.encode(encoding))
    assert (result.names, result.rows) == (["nome", "cidade"], ROWS)


def test_latin_1_whose_first_accent_comes_late():
    content = "id;nome\n" + "1;Ana\n" * 400_000 + "2;João – €\n"
    assert read(content.encode("cp1252"))["nome"][-1] == "João – €"


def test_a_declared_encoding_keeps_accents_and_a_wrong_one_names_the_file_and_a_better_one():
    assert read(PEOPLE.encode("latin-1"), encoding="latin-1").rows == ROWS
    with pytest.raises(DataError, match=r"data\.csv, line 2: .*encoding: windows-1252"):
        read(PEOPLE.encode("latin-1"), encoding="utf-8")
    with pytest.raises(DataError, match=r"data\.csv: .*encoding: utf-8"):
        read(PEOPLE, encoding="latin-1")
    with pytest.raises(DataError, match="encoding: utf-16"):
        read(PEOPLE.encode("utf-16"), encoding="utf-8")


@pytest.mark.parametrize(("first", "added"), [("utf-8", "cp1252"), ("cp1252", "utf-8"), ("utf-8-sig", "cp1252")])
@pytest.mark.parametrize("between", [0, 1000])
def test_lines_added_in_another_encoding_are_refused(small_blocks, first, added, between):
    content = PEOPLE.encode(first) + b"Ana;Natal\n" * between + "Inês;Maceió\n".encode(added)
    with pytest.raises(DataError, match=rf"data\.csv, line (2|{5 + between}): .*Set `encoding`"):
        read(content)
    with pytest.raises(DataError, match=r"at byte \d.*Set `encoding`"):
        read(gzip.compress(content))


def test_a_declared_encoding_is_kept_to_where_the_file_holds_utf_8_as_well():
    result = read(PEOPLE.encode("cp1252") + "Inês;Natal\n".encode(), encoding="windows-1252")
    assert result.rows == [*ROWS, ("InÃªs", "Natal")]


LONE_ACCENTS = ["José", "Café", "Chá", "JOSÉ", "É", "Ônibus", "à vista", "d’água", "a – b", "€ x", "25°C", "µg", "“x”"]


@pytest.mark.parametrize("word", LONE_ACCENTS)
@pytest.mark.parametrize("around", ["id,nome\n1,{}\n2,Ana\n", "nome;id\r\n{};1\r\n", "id,nome\n1,{}"])
def test_a_tiny_windows_file_with_one_accent(word, around):
    assert read(around.format(word).encode("cp1252"))["nome"][0] == word


@pytest.mark.parametrize(("encoding", "warns"), [("utf-16", False), ("cp1252", False), ("cp850", True)])
def test_an_unusual_encoding_comes_with_a_warning(encoding, warns):
    assert ("set `encoding`" in read(PEOPLE.encode(encoding)).warnings) == warns


@pytest.mark.parametrize("shift", range(8))
def test_no_character_is_cut_between_two_pieces(small_blocks, shift):
    names = [f"{'x' * shift}Jose\u0301 €😀"] * 200
    assert set(read("nome\n" + "\n".join(names))["nome"]) == {f"{'x' * shift}José €😀"}


def test_the_detector_is_not_loaded_for_utf_8():
    code = (
        "import sys; from tests.files.reading import read; "
        f"assert read({PEOPLE!r}).rows; assert 'chardet.models' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_another_script_needs_its_encoding():
    content = "id,name\n1,Москва\n2,Казань\n".encode("cp1251")
    with pytest.raises(DataError, match="Set `encoding`"):
        read(content)
    assert read(content, encoding="cp1251")["name"] == ["Москва", "Казань"]


TABLE = [("Ana", 1, Decimal("10.5")), ("Bia", 2, Decimal("20.25"))]
SAVED = {
    "titles": "Relatório de vendas, 2024\nPeríodo: janeiro\n\nnome;n;valor\nAna;1;10,5\nBia;2;20,25\n",
    "padded titles": "Relatório;;\n;;\nnome;n;valor\nAna;1;10,5\nBia;2;20,25\n;;\nFonte: IBGE;;\n;;\n",
    "labels": "UF:;DF\nAltitude:;1160,96\nA:;1\nB:;2\nC:;3\nD:;4\nnome;n;valor\nAna;1;10,5\nBia;2;20,25\n",
    "padded labels": "Empresa;Acme;\nAno;2024;\n;;\nnome;n;valor\nAna;1;10,5\nBia;2;20,25\n",
    "bare labels": "Empresa;Acme;\nMês;Janeiro;\nnome;n;valor\nAna;1;10,5\nBia;2;20,25\n",
    "far down": "\n" * 300 + "nome;n;valor\nAna;1;10,5\nBia;2;20,25\n",
    "comments": "# made on Monday, by hand, twice\nnome,n,valor\nAna,1,10.5\nBia,2,20.25\n",
    "notes": "nome;n;valor\nAna;1;10,5\nBia;2;20,25\nFonte: SUS; IBGE\nNotas:\n\nDados sujeitos a revisão, ainda\n",
    "free notes": "nome,n,valor\nAna,1,10.5\nBia,2,20.25\n\nValores em reais\n",
    "row count": "nome|n|valor\nAna|1|10.5\nBia|2|20.25\n(2 rows)\n",
    "sep line": "sep=;\r\nnome;n;valor\r\nAna;1;10.5\r\nBia;2;20.25\r\n",
    "blank rows": "\n\nnome,n,valor\n\nAna,1,10.5\n,,\n   \nBia,2,20.25\n\n",
    "old Mac": "nome\tn\tvalor\rAna\t1\t10,5\rBia\t2\t20,25",
    "twice CR": "nome,n,valor\r\r\nAna,1,10.5\r\r\nBia,2,20.25\r\r\n",
    "DOS end": "nome,n,valor\r\nAna,1,10.5\r\nBia,2,20.25\r\n\x1a",
    "trailing delimiter": "nome;n;valor;\nAna;1;10,5;\nBia;2;20,25;\n",
    "trailing in rows only": "nome;n;valor\nAna;1;10,5;\nBia;2;20,25;\n",
    "trailing in header only": "nome;n;valor;\nAna;1;10,5\nBia;2;20,25\n",
    "bars all round": "|nome|n|valor|\n|Ana|1|10,5|\n|Bia|2|20,25|\n",
    "spaces": 'nome , n , valor\n Ana , 1, "10,5"\n"Bia" , 2 , "20,25"\n',
    "single quotes": "'nome','n','valor'\n'Ana','1','10,5'\n'Bia','2','20,25'\n",
    "joined files": "\ufeffnome,n,valor\nAna,1,10.5\n\ufeffnome,n,valor\nBia,2,20.25\n",
    "groups": "Cliente;Compras;\nnome;n;valor\nAna;1;10,5\nBia;2;20,25\n",
    "units": "nome;n;valor\n;un;R$\nAna;1;10,5\nBia;2;20,25\n",
    "units and dashes": "nome;n;valor\n-;-;R$\nAna;1;10,5\nBia;2;20,25\n",
    "no units": "nome;n;valor\n;-;-\nAna;1;10,5\nBia;2;20,25\n",
    "a source for each column": "nome;n;valor\nAna;1;10,5\nBia;2;20,25\nFonte;IBGE;Sisbacen PTAX800\n",
    "ruled": "nome,n,valor\n----,-,-----\nAna,1,10.5\nBia,2,20.25\n\n(2 rows affected)\n",
    "whole lines quoted": '"nome,n,valor"\n"Ana,1,""10,5"""\n"Bia,2,""20,25"""\n',
}


@pytest.mark.parametrize("content", SAVED.values(), ids=SAVED)
def test_one_table_saved_in_many_ways(content):
    result = read(content)
    assert (result.names, result.rows, result.rejects, result.rescued) == (["nome", "n", "valor"], TABLE, [], [])


@pytest.mark.parametrize(
    ("content", "names", "rows"),
    [
        ("a,,a,a_2\n1,2,3,4\n", ["a", "column_2", "a_3", "a_2"], 1),
        (",a\n0,x\n1,y\n", ["column_1", "a"], 2),
        ("a,,\n1,2,3\n4,5,9\n", ["a", "column_2", "column_3"], 2),
        ("uf;2020;2021\nSP;5;7\nRJ;1;9\n", ["uf", "2020", "2021"], 2),
        ("uf,1,2,3\nSP,5,7,1\nRJ,1,9,0\n", ["uf", "1", "2", "3"], 2),
        ("uf,10,25\nSP,5.5,7.1\nRJ,1.2,9.3\n", ["uf", "10", "25"], 2),
        ("uf,1/22/20,1/23/20\nSP,5,7\n", ["uf", "1/22/20", "1/23/20"], 1),
        ('"Preço\nunitário",b\n1,2\n', ["Preço unitário", "b"], 1),
        ("uf;2020;;2021;\n;H;M;H;M\nSP;1;2;3;5\n", ["uf", "2020 H", "2020 M", "2021 H", "2021 M"], 1),
        ("Ana,1990\nBia,1985\n", ["column_1", "column_2"], 2),
        ("valor\n1,5\n2,25\n", ["valor"], 2),
        ("nome\nSilva, Ana\nBia\nCaio\n", ["nome"], 3),
        ("nome,obs,n\nAna,,\nBia,,\nCaio,x,1\n", ["nome", "obs", "n"], 3),
        ("nome,,n\nAna,a,n/d\nBia,b,2\nCaio,c,1\n", ["nome", "column_2", "n"], 3),
        ("#,nome\n1,Ana\n", ["#", "nome"], 1),
        ("cor,n\n#fff,1\n# 2,2\n", ["cor", "n"], 2),
        ("a,\n1,\n2,note\n3,\n", ["a", "column_2"], 3),
        ("x,y\nfar,away\n1,2\n3,4\n", ["x", "y"], 3),
        ("uf,2020\nAC,unknown\nSP,5\nRJ,6\n", ["uf", "2020"], 3),
        ("Empresa;Acme\nMês;Janeiro\n;\nuf;v\nSP;1\nRJ;2\n", ["uf", "v"], 2),
        ("Empresa;Acme;\n;;\nnome;cidade;uf\nAna;Natal;RN\n", ["nome", "cidade", "uf"], 1),
        ("a,b\n", ["a", "b"], 0),
    ],
)
def test_odd_headers(content, names, rows):
    result = read(content)
    assert (result.names, len(result.rows), result.rejects) == (names, rows, [])


@pytest.mark.parametrize("content", ["a;b\n-;-\n1;2\n3;4\n", "obs;n\n;-\n;2\nok;3\n", "uf;n\nAC;-\nSP;2\nRJ;3\n"])
def test_a_first_row_of_dashes_may_be_data(content):
    assert len(read(content).rows) == 3


def test_units_in_a_table_of_dates_and_numbers():
    assert read("data;chuva\n-;mm\n2024-01-31;1\n2024-02-01;2\n")["chuva"] == [1, 2]


def test_names_that_may_be_under_a_row_of_groups_are_kept_and_reported():
    content = "Cliente;Compras\nnome;valor\nAna;1\nBia;2\n"
    result = read(content)
    assert (len(result.rows), "set `header: 2`" in result.warnings) == (3, True)
    assert read(content, header=2)["valor"] == [1, 2]


def test_in_a_table_of_text_only_a_repeated_name_shows_that_the_header_may_be_a_row_of_groups():
    rows = "nome;cidade\nAna;Recife\nBia;Natal\n"
    result = read(f"Pessoa;Pessoa\n{rows}")
    assert (len(result.rows), "set `header: 2`" in result.warnings) == (3, True)
    assert not read(f"Pessoa;Lugar\n{rows}").warnings
    assert not read(f"Pessoa;Pessoa\n{rows}", header=1).warnings


def test_header_and_columns_settings():
    assert read("a,b\nc,d\n1,2\n", header=2).names == ["c", "d"]
    result = read("x\t7\ny\t8\n", header=False, columns={"Name": "text", "n": "decimal(5,1)"})
    assert (result.names, str(result.table["n"].type)) == (["Name", "n"], "decimal128(5, 1)")
    assert read("x,y\nz,w\n", header=False, columns=["a", "b"]).rows == [("x", "y"), ("z", "w")]
    assert read("Preço,b\n7,8\n", columns={"preco": "text"}).rows == [("7", 8)]
    assert "Did you mean 'preco'" in read("Preço,b\n7,8\n", columns={"prco": "text"}).warnings
    with pytest.raises(DataError, match="3 fields, and `columns` names 2"):
        read("1,2,3\n", header=False, columns=["a", "b"])
    with pytest.raises(DataError, match="line 9"):
        read("a,b\n1,2\n", header=9)


def test_a_total_row_stays_with_a_warning():
    result = read("id;valor\n1;10\n2;20\nTotal;30\nFonte: loja\n")
    assert (result.rows, result.rescued) == ([(1, 10), (2, 20), (None, 30)], [{"id": "Total"}])
    assert "Total row" in result.warnings


@pytest.mark.parametrize("last", ["Fonte Boa;;", "Maria da Silva Souza;;", "Nota;3;", "Obs: nova;4;5"])
def test_a_last_row_that_is_nearly_empty_is_not_a_note(last):
    assert len(read(f"nome;a;b\nAna;1;2\nBia;3;4\n{last}\n").rows) == 3


def test_rows_after_one_that_reads_as_a_note_are_not_left_out():
    assert read("id;nome;cidade\n1;Ana;Natal\n2;Bia;Rio\n* 3;;\n4;Caio;\n5;Davi;\n")["nome"][-2:] == ["Caio", "Davi"]


def test_a_last_line_that_only_starts_like_a_note_is_reported():
    assert "from line 4 on" in read("item;n;valor\nMouse;1;2\nCabo;3;4\nNotebook Dell de 15 polegadas\n").warnings


def test_what_may_be_data_under_the_table_is_rejected_or_reported():
    result = read("a;b;c\n1;2;3\n4;5;7\n\nOutra tabela\nx;y\n1;2\n")
    assert [reject.line for reject in result.rejects] == [7]
    assert "from line 5 on" in result.warnings
    assert "may be a total" in read("a;v\nx;1\ny;2\n;3\n").warnings


def test_unreadable_rows_are_rejected_with_their_line():
    result = read('a,b,c\n1,"x\ny",3\n4,5\n6,7,8,9\n10,"open,12\n13,z,15\n16,w')
    assert result["a"] == [1, 13]
    assert [(reject.line, reject.raw) for reject in result.rejects] == [
        (4, b"4,5"),
        (5, b"6,7,8,9"),
        (6, b'10,"open,12'),
        (8, b"16,w"),
    ]


def test_rows_that_habitually_stop_at_their_last_value_are_filled_out():
    result = read("a,b,c\n1,x,y\n2,x\n3,x\n4,x,y\n5,x\n")
    assert (result["c"], result.rejects) == (["y", None, None, "y", None], [])


@pytest.mark.parametrize(
    ("written", "value"),
    [
        ('TV 32" LED', 'TV 32" LED'),
        ('"Bar" do Zé', '"Bar" do Zé'),
        ('"disse "oi" e saiu"', 'disse "oi" e saiu'),
        (r'"disse \"oi\", e saiu"', 'disse "oi", e saiu'),
        ('"C:\\"', "C:\\"),
        ('="00123"', "00123"),
        ('" kept "', " kept "),
        ("e\u0301", "é"),
    ],
)
def test_quotes_as_programs_really_write_them(written, value):
    assert read(f'id,text,end\n1,{written},"x"\n2,b,y\n').rows == [(1, value, "x"), (2, "b", "y")]


def test_tidying_and_quoting_can_be_turned_off():
    assert read("a,b\n x ,e\u0301\n", tidy=False).rows == [(" x ", "e\u0301")]
    assert read('a\tb\n"x\t"y"\n', quote=False).rows == [('"x', '"y"')]


def test_a_mark_alone_is_an_empty_file():
    assert read(codecs.BOM_UTF8).rows == []
